"""`onnxq.toml` supplies defaults, and flags win."""

from pathlib import Path

import click
import pytest

from onnxq import OnnxqError
from onnxq.cli import options
from onnxq.cli.main import cli


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Return the values that a command gets from a config and from flags."""
    monkeypatch.chdir(tmp_path)

    def parse(config, *flags, name="onnxq.toml", command=cli.commands["eval"]):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(config.encode() if isinstance(config, str) else config)
        group = click.Group(commands=cli.commands | {command.name: command})
        return command.make_context(command.name, ["m.onnx", *flags], click.Context(group)).params

    return parse


def test_eval_reads_eval_data_and_not_data(settings):
    assert settings('data = "calib.npz"')["data"] is None
    assert settings('data = "calib.npz"\neval_data = "val.csv"')["data"] == Path("val.csv")


def test_flags_win(settings):
    got = settings('resize = 256\nshape = "a=1"', "--resize", "none", "--shape", "b=2")
    assert (got["resize"], got["shape"]) == ("none", ("b=2",))


def test_paths_are_relative_to_the_file(settings):
    config = 'eval_data = "~draft é.csv"\ncustom_ops = ["a.so", "b.so"]'
    got = settings(config, "--config", "sub/other.toml", name="sub/other.toml")
    assert got["data"] == Path("sub/~draft é.csv")
    assert got["custom_ops"] == (Path("sub/a.so"), Path("sub/b.so"))


@pytest.mark.parametrize("shape", ['"x=1,3"', '["x=1,3"]', "{x = [1, 3]}"])
def test_spellings_of_a_shape(settings, shape):
    assert settings(f"shape = {shape}")["shape"] == ("x=1,3",)


def test_file_from_a_windows_editor(settings):
    assert settings('\ufeffEval-Data = "val.csv"\r\n')["data"] == Path("val.csv")


def test_key_is_the_flag_where_the_parameter_has_another_name(settings):
    @click.command()
    @click.argument("model")
    @click.option("--pass", "passes", multiple=True)
    @options.config_option
    def convert(**_): ...

    got = settings('pass = ["a.py"]', "--config", "onnxq.toml", command=convert)
    assert got["passes"] == ("a.py",)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('eval_dat = "val.csv"', "unknown key 'eval_dat'. Did you mean 'eval_data'"),
        ('[eval]\ndata = "val.csv"', r"outside any \[table\]"),
        ('eval_data = "a"\neval-data = "b"', "twice"),
        ("eval_data = val.csv", "not valid TOML.*line 1"),
        ('eval_data = "é"'.encode("utf-16"), "UTF-8"),
        ("version = 2", "Upgrade onnxq"),
    ],
)
def test_refusal_names_the_cause(settings, config, message):
    with pytest.raises(OnnxqError, match=message):
        settings(config)


def test_named_config_must_exist(settings):
    with pytest.raises(OnnxqError, match=r"Cannot read the config absent\.toml"):
        settings("", "--config", "absent.toml")


@pytest.mark.parametrize(
    "line",
    ['pass = "a.py"', 'task = "a.py"', 'custom_ops = "a.so"', "force = true", 'html = "a.py"'],
)
def test_a_config_that_was_only_found_can_do_no_harm(settings, line):
    Path("a.py").touch()
    with pytest.raises(OnnxqError, match=r"pass --config onnxq\.toml"):
        settings(line, command=cli.commands["convert"])
    assert settings(line, "--config", "onnxq.toml", command=cli.commands["convert"])
    assert settings(line, command=cli.commands["inspect"])
