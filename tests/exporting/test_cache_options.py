"""What `export --cache` refuses before it needs torch."""

import pytest
from click.testing import CliRunner

import onnxq
from onnxq.cli.main import cli


@pytest.mark.parametrize(
    "option", [{"mean": 0.5}, {"size": 32}, {"layout": "nhwc"}, {"fit": "crop"}, {"bgr": True}]
)
def test_image_options_are_refused(option):
    with pytest.raises(onnxq.OnnxqError, match=f"Leave out --{next(iter(option))}"):
        onnxq.export("hf:some/model", cache=True, **option)


@pytest.mark.parametrize("source", ["timm:resnet18", "model.onnx"])
def test_other_sources_are_refused(source):
    with pytest.raises(onnxq.OnnxqError, match="--cache needs a model of transformers"):
        onnxq.export(source, cache=True)


@pytest.mark.parametrize(
    ("output", "message"),
    [("lm.onnx", "names a file"), ("saved/lm", "overlaps the input"), ("mine", "lose notes.txt")],
)
def test_the_output_is_checked_first(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    for file in ("saved/config.json", "mine/notes.txt"):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).touch()
    result = CliRunner().invoke(cli, ["export", "hf:saved", "--cache", "-o", output])
    assert result.exit_code != 0
    assert message in result.output
