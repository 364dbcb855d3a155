"""A model is written whole, or the earlier output stays as it was."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from fixtures.models import linear, parsed, random_weight, save_split

from onnxq import OnnxqError
from onnxq.generation.graphs import Graphs
from onnxq.io import data_files
from onnxq.io.atomic import check_output, replacing, write_whole
from onnxq.io.ledger import keeping_ledger
from onnxq.io.load import load_model
from onnxq.io.save import save_model, saved_size

NOBODY = 65534

both_layouts = pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(data_files, "_GRACE_S", 0)


def model_of(seed):
    return load_model(linear(random_weight(seed))).model


def assert_holds(path, seed):
    """Check the weights as another program sees them."""
    onnx.checker.check_model(path)
    (weight,) = onnxruntime.InferenceSession(path).run(None, {"x": np.eye(64, dtype=np.float32)})
    np.testing.assert_array_equal(weight, random_weight(seed))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@contextmanager
def room_for(size):
    """Make writes fail part of the way through a file, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def read_only(folder):
    user = os.geteuid()
    folder.chmod(0o555)
    os.seteuid(user or NOBODY)  # Permissions do not bind root.
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o700)


def interrupt_renaming(monkeypatch, suffix, *, after):
    rename = Path.replace

    def interrupted(source, target):
        if target.suffix != suffix or after:
            rename(source, target)
        if target.suffix == suffix:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)


@both_layouts
def test_same_model_gives_the_same_bytes_in_any_folder(tmp_path, external):
    folders = [tmp_path / "new", tmp_path / "autre dossier" / "模型"]
    for folder in folders:
        save_model(model_of(0), folder / "modèle [1].onnx", external=external)
        assert_holds(folder / "modèle [1].onnx", 0)
    files = contents(folders[0])
    assert files == contents(folders[1])
    assert len(files) == 1 + external
    assert sum(map(len, files.values())) == pytest.approx(
        saved_size(model_of(0), external=external), abs=64
    )


@both_layouts
def test_output_does_not_depend_on_the_inputs_data(tmp_path, external):
    source = save_split(linear(random_weight(0)), tmp_path / "origin.onnx")
    save_model(load_model(source).model, tmp_path / "out.onnx", external=external)
    (tmp_path / "weights.bin").unlink()
    assert_holds(tmp_path / "out.onnx", 0)


def test_model_too_large_for_a_protobuf_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxq.io.save._MAX_INLINE_BYTES", 4096)
    save_model(model_of(0), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 4096
    assert_holds(tmp_path / "out.onnx", 0)


@both_layouts
@pytest.mark.parametrize("seed", [0, 1])
def test_earlier_output_goes_with_its_data(tmp_path, external, seed):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    save_model(model_of(seed), tmp_path / "out.onnx", external=external)
    assert_holds(tmp_path / "out.onnx", seed)
    assert len(contents(tmp_path)) == 1 + external


def test_renamed_output_keeps_its_data(tmp_path):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    (tmp_path / "out.onnx").rename(tmp_path / "kept.onnx")
    for seed in (1, 2):
        save_model(model_of(seed), tmp_path / "out.onnx", external=True)
    assert_holds(tmp_path / "kept.onnx", 0)


@both_layouts
@pytest.mark.parametrize("name", ["copy.onnx", "out.onnx.bak", "backup"])
def test_a_copy_keeps_its_data(tmp_path, name, external):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    shutil.copy(tmp_path / "out.onnx", tmp_path / name)
    for seed in (1, 2):
        save_model(model_of(seed), tmp_path / "out.onnx", external=external)
    assert_holds(tmp_path / name, 0)
    assert len(contents(tmp_path)) == 3 + external


def test_a_copy_that_ends_just_after_the_save_keeps_its_data(tmp_path, monkeypatch):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    read = (tmp_path / "out.onnx").read_bytes()
    late = SimpleNamespace(sleep=lambda _: (tmp_path / "copy.onnx").write_bytes(read))
    monkeypatch.setattr(data_files, "time", late)
    save_model(model_of(1), tmp_path / "out.onnx", external=True)
    assert_holds(tmp_path / "copy.onnx", 0)


def test_data_that_is_saved_again_meanwhile_stays(tmp_path, monkeypatch):
    def save_the_first_again(_):
        monkeypatch.setattr(data_files, "time", time)
        save_model(model_of(0), tmp_path / "out.onnx", external=True)

    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    monkeypatch.setattr(data_files, "time", SimpleNamespace(sleep=save_the_first_again))
    save_model(model_of(1), tmp_path / "out.onnx", external=True)
    assert_holds(tmp_path / "out.onnx", 0)
    assert len(contents(tmp_path)) == 2


def test_saves_to_one_name_take_turns(tmp_path):
    models, start, out = [*map(model_of, range(3))], threading.Barrier(3), tmp_path / "out.onnx"

    def race(model):
        start.wait()
        save_model(model, out, external=True)

    with ThreadPoolExecutor(3) as pool:
        for _ in range(5):
            [*pool.map(race, models)]
            onnx.checker.check_model(out)
            assert len(contents(tmp_path)) == 2


def test_every_weight_starts_on_a_page(tmp_path):
    weights = {"a": random_weight(0, (30, 20)), "b": random_weight(1, (20, 70))}
    text = "g (float[1,30] x) => (float[1,70] y) { h = MatMul(x, a) y = MatMul(h, b) }"
    model = load_model(parsed(text, **weights)).model
    save_model(model, tmp_path / "out.onnx", external=True)
    stored = load_model(tmp_path / "out.onnx").model.graph.initializers
    assert [stored[name].const_value.offset for name in weights] == [0, 4096]
    np.testing.assert_array_equal(stored["b"].const_value.numpy(), weights["b"])
    written = sum(map(len, contents(tmp_path).values()))
    assert written == pytest.approx(saved_size(model, external=True), abs=128)


@both_layouts
@pytest.mark.parametrize("mode", [0o600, 0o444], ids=oct)
def test_a_replaced_output_keeps_its_mode(tmp_path, external, mode):
    (tmp_path / "out.onnx").touch(mode)
    save_model(model_of(1), tmp_path / "out.onnx", external=external)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {mode}


def test_the_next_write_removes_what_a_kill_left_and_nothing_in_use(tmp_path):
    code = (
        "import os, pathlib, onnxq.io.scratch as s\n"
        "with s.scratch_in(pathlib.Path()) as file: file.touch(); os.kill(os.getpid(), 9)"
    )
    with replacing(tmp_path / "slow") as in_use:
        in_use.write_bytes(b"1")
        assert (
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
        )
        assert len([*tmp_path.glob("*.part")]) == 2
        write_whole(tmp_path / "next", b"2")
    assert contents(tmp_path) == {"slow": b"1", "next": b"2"}


@both_layouts
def test_a_detour_in_the_path_makes_no_folder(tmp_path, external):
    save_model(model_of(0), tmp_path / "new/../out.onnx", external=external)
    assert_holds(tmp_path / "out.onnx", 0)
    assert not (tmp_path / "new").exists()


@both_layouts
def test_full_disk_changes_nothing(tmp_path, external):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    before, model = contents(tmp_path), model_of(1)
    with pytest.raises(OnnxqError, match=r"Cannot write .*out\.onnx"), room_for(4096):
        save_model(model, tmp_path / "out.onnx", external=external)
    assert contents(tmp_path) == before


@both_layouts
def test_read_only_folder_is_refused(tmp_path, external):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    before, model = contents(tmp_path), model_of(1)
    with pytest.raises(OnnxqError, match="Permission denied"), read_only(tmp_path):
        check_output(tmp_path / "out.onnx")
    with pytest.raises(OnnxqError, match="Permission denied"), read_only(tmp_path):
        save_model(model, tmp_path / "out.onnx", external=external)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("external", "suffix", "after"),
    [
        (False, ".onnx", False),
        (True, ".data", False),
        (True, ".data", True),
        (True, ".onnx", False),
    ],
)
def test_interrupt_changes_nothing(tmp_path, monkeypatch, seed, external, suffix, after):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    before = contents(tmp_path)
    interrupt_renaming(monkeypatch, suffix, after=after)
    with pytest.raises(KeyboardInterrupt):
        save_model(model_of(seed), tmp_path / "out.onnx", external=external)
    assert contents(tmp_path) == before


def test_interrupt_at_the_last_moment_leaves_the_new_model_whole(tmp_path, monkeypatch):
    save_model(model_of(0), tmp_path / "out.onnx", external=True)
    interrupt_renaming(monkeypatch, ".onnx", after=True)
    with pytest.raises(KeyboardInterrupt):
        save_model(model_of(1), tmp_path / "out.onnx", external=True)
    assert_holds(tmp_path / "out.onnx", 1)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("origin.onnx", "also an input"),
        ("folder/../origin.onnx", "also an input"),
        ("new/../origin.onnx", "also an input"),
        ("link.onnx", "also an input"),
        ("hard.onnx", "also an input"),
        ("folder/here/origin.onnx", "also an input"),
        ("folder/here/new/../weights.bin", "also an input"),
        ("new/../folder", "is a folder"),
        ("new/../helper.py", "would replace a file that onnxq did not write"),
        ("tokenizer.json", "also an input"),
        ("loop", "symbolic links"),
        ("weights.bin", "also an input"),
        ("folder", "is a folder"),
        ("origin.onnx/out.onnx", "Not a directory"),
    ],
)
def test_unusable_output_is_refused_beforehand(tmp_path, output, message):
    source = save_split(linear(random_weight()), tmp_path / "origin.onnx")
    (tmp_path / "folder").mkdir()
    (tmp_path / "link.onnx").symlink_to(source)
    (tmp_path / "hard.onnx").hardlink_to(source)
    (tmp_path / "folder/here").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    for name in ("helper.py", "tokenizer.json"):
        (tmp_path / name).write_text("own")
    with pytest.raises(OnnxqError, match=message), keeping_ledger():
        Graphs(source)
        check_output(tmp_path / output)


def test_checking_an_output_leaves_nothing_behind(tmp_path):
    check_output(tmp_path / "new" / "out.onnx")
    assert contents(tmp_path) == {}
