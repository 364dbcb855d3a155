import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from onnxq import OnnxqError
from onnxq.finetuning.checkpoints import Checkpoint, Header, parse_checkpoint, write_checkpoint

HEADER = {
    "fingerprint": "ab",
    "run": {"steps": 4},
    "stage": "float",
    "layout": "cd",
    "version": 1,
    "steps_done": 2,
    "best_step": 2,
    "best_loss": 0.5,
}
TENSORS = {"../ü/=1\n": np.arange(600, dtype=np.float32), "file": np.array(2, np.float32)}


def version_one(version=1, save=np.savez, **replaced):
    """Return a file as the first release wrote it, which must open in every later one."""
    texts = {"index": {"version": version, "names": {"network": list(TENSORS)}}, "header": HEADER}
    members = {key: np.frombuffer(json.dumps(x).encode(), np.uint8) for key, x in texts.items()}
    members |= {f"network_{number}": x for number, x in enumerate(TENSORS.values())}
    save(stream := io.BytesIO(), **members | replaced)
    return stream.getvalue()


def test_what_is_written_and_what_version_one_wrote_read_alike(tmp_path):
    write_checkpoint(Checkpoint(Header(**HEADER), {"network": TENSORS}), tmp_path / "last.npz")
    assert [file.name for file in tmp_path.iterdir()] == ["last.npz"]
    for content in ((tmp_path / "last.npz").read_bytes(), version_one()):
        checkpoint = parse_checkpoint(content, "last.npz")
        assert checkpoint.header == Header(**HEADER)
        np.testing.assert_equal(checkpoint.group("network", TENSORS), TENSORS)


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "last.npz").write_bytes(b"earlier")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OnnxqError, match="No space"):
        write_checkpoint(Checkpoint(Header(**HEADER), {"network": TENSORS}), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_damage_is_refused_or_harmless():
    whole, rng = version_one(), np.random.default_rng(0)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
        for at in rng.integers(len(whole), size=300)
    ]
    refused = 0
    for content in [*flipped, *(whole[:end] for end in range(0, len(whole), 97))]:
        try:
            checkpoint = parse_checkpoint(content, "last.npz")
        except OnnxqError as error:
            refused += "last.npz is damaged" in str(error)
        else:
            np.testing.assert_equal(checkpoint.groups["network"], TENSORS)
    assert refused > 250


def test_no_code_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content in (pickle.dumps(Trap()), version_one(network_0=np.array([Trap()], object))):
        with pytest.raises(OnnxqError, match="is no checkpoint"):
            parse_checkpoint(content, "last.npz")
    assert not (tmp_path / "ran").exists()


def test_other_versions_models_and_runs_are_named():
    with pytest.raises(OnnxqError, match=r"version 3.*Upgrade"):
        parse_checkpoint(version_one(version=3), "last.npz")
    with pytest.raises(OnnxqError, match="is no checkpoint"):
        parse_checkpoint(version_one(save=np.savez_compressed), "last.npz")
    checkpoint = parse_checkpoint(version_one(), "last.npz")
    with pytest.raises(OnnxqError, match="another model"):
        checkpoint.require_model("ef", "model.onnx")
    with pytest.raises(OnnxqError, match="--steps 4, and this run has 5"):
        checkpoint.require_run({"steps": 5})
    with pytest.raises(OnnxqError, match="do not fit"):
        checkpoint.group("network", {"file": np.zeros(2, np.float32)})
    other = TENSORS | {"file": np.zeros(2, np.float32), "new": np.ones(1)}
    np.testing.assert_equal(checkpoint.group("network", other), other)
