"""The command in real processes: killed and resumed, and two at once."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from finetuning.fixtures import ENVIRONMENT, metrics_in, samples, tensors_in, write_inputs
from fixtures.batch import contents

import onnxq
from onnxq.conversion import sampling
from onnxq.data.draw import Draw

pytestmark = pytest.mark.hub

# Every switch of the schedule is in use.
SCHEDULE = {
    "precision": "int8",
    "lr": 0.02,
    "batch_size": 7,
    "batch_factor": 2,
    "round_from": 8,
    "freeze_bn_from": 10,
    "observe_until": 12,
    "learn_scales_from": 11,
    "eval_every": 4,
}


def flags_of(keywords):
    return [f"--{key.replace('_', '-')}={value}" for key, value in keywords.items()]


def in_this_process(folder, name, **keywords):
    paths = {"data": folder / "data.npz", "checkpoints": folder / f"{name}.checkpoints"}
    return onnxq.finetune(folder / "model.onnx", **paths | keywords)


def test_a_killed_run_resumes_to_the_same_file(tmp_path):
    keywords = SCHEDULE | {"steps": 120}
    command = [sys.executable, "-m", "onnxq", *write_inputs(tmp_path), *flags_of(keywords)]
    command += ["-o", "killed.onnx", "--resume"]
    options = {"cwd": tmp_path, "env": ENVIRONMENT, "text": True, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        next(line for line in process.stderr if line.startswith("Step 20/120"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "killed.onnx").exists()

    resumed = subprocess.run(command, stdout=subprocess.PIPE, **options)
    assert resumed.returncode == 0, resumed.stderr
    assert "Resuming after step" in resumed.stderr
    assert "Step 12/120" not in resumed.stderr
    assert all(word in resumed.stderr for word in ("loss", "top-1", "top-5", "samples/s"))
    assert "120 steps of cross_entropy on 72 samples" in resumed.stdout

    in_this_process(tmp_path, "whole", **keywords).save(tmp_path / "whole.onnx")
    assert (tmp_path / "killed.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    folders = [tmp_path / f"{name}.checkpoints" for name in ("killed", "whole")]
    np.testing.assert_equal(*(tensors_in(folder / "last.npz") for folder in folders))
    np.testing.assert_equal(*([row["loss"] for row in metrics_in(folder)] for folder in folders))


@pytest.mark.parametrize("amp", [False, True])
def test_a_run_that_stops_at_every_write_ends_alike(tmp_path, monkeypatch, amp):
    from onnxq.finetuning import checkpoints

    write_inputs(tmp_path)
    keywords, write, written = (
        SCHEDULE | {"steps": 16, "amp": amp},
        checkpoints.write_checkpoint,
        set(),
    )
    whole = in_this_process(tmp_path, "whole", **keywords)

    def write_and_stop(checkpoint, path):
        write(checkpoint, path)
        if (key := (path.name, checkpoint.header.steps_done)) not in written:
            written.add(key)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "write_checkpoint", write_and_stop)
    resumed = None
    while resumed is None:
        with contextlib.suppress(KeyboardInterrupt):
            resumed = in_this_process(tmp_path, "stopped", resume=True, **keywords)
    assert len(written) > 5
    assert resumed.model == whole.model


def test_a_run_that_calibrated_on_the_first_samples_resumes_on_them(tmp_path, monkeypatch):
    write_inputs(tmp_path)
    keywords = {"precision": "int8", "steps": 2, "samples": 8}
    with monkeypatch.context() as release:
        release.setattr(sampling, "Draw", lambda _: Draw(0))
        first = in_this_process(tmp_path, "run", **keywords)
    assert in_this_process(tmp_path, "run", resume=True, **keywords).model == first.model
    assert in_this_process(tmp_path, "run", force=True, **keywords).model != first.model


def test_no_run_deletes_the_checkpoints_of_another_unasked(tmp_path):
    write_inputs(tmp_path)
    keywords, folder = {"precision": "int8", "steps": 2}, tmp_path / "run.checkpoints"
    in_this_process(tmp_path, "run", **keywords)
    (folder / "last.npz").unlink()
    before = contents(folder)
    with pytest.raises(onnxq.OnnxqError, match=r"best\.npz exists.*--resume.*--force"):
        in_this_process(tmp_path, "run", **keywords)
    with pytest.raises(onnxq.OnnxqError, match="--seed 0, and this run has 1"):
        in_this_process(tmp_path, "run", resume=True, seed=1, **keywords)
    assert contents(folder) == before


def test_resuming_another_run_is_refused(tmp_path):
    write_inputs(tmp_path)
    keywords, edited = {"precision": "int8", "steps": 2}, samples()
    edited["x"][41, 0, 0, 0] += 1
    in_this_process(tmp_path, "run", **keywords)
    for change, message in [
        ({"seed": 1}, "--seed 0, and this run has 1"),
        ({"precision": "fp8"}, "--precision int8"),
        ({"augment": False}, "--augment on"),
        ({"fit": "stretch"}, "--fit None, and this run has stretch"),
        ({"max_length": 8}, "--max-length None"),
        ({"data": samples(97)}, "another --data"),
        ({"data": edited}, "another --data"),
    ]:
        with pytest.raises(onnxq.OnnxqError, match=message):
            in_this_process(tmp_path, "run", resume=True, **keywords | change)
    (tmp_path / "run.checkpoints" / "last.npz").write_bytes(b"PK")
    with pytest.raises(onnxq.OnnxqError, match=r"last\.npz is damaged"):
        in_this_process(tmp_path, "run", resume=True, **keywords)


def test_two_processes_train_as_one_does_with_the_same_total_batch(tmp_path):
    # Each has a folder of its own, as on two machines. A batch of 7 splits unevenly.
    keywords = SCHEDULE | {"steps": 14, "seed": 1}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    in_own_folder = ["--no-python", "sh", "-c", 'cd "rank$RANK" && exec "$@"', "sh"]
    for rank in ("rank0", "rank1"):
        (tmp_path / rank).mkdir()
        command = [*write_inputs(tmp_path / rank), *flags_of(keywords), "-o", "two.onnx", "--json"]
    done = subprocess.run(
        [*torchrun, *in_own_folder, sys.executable, "-m", "onnxq", *command, "--resume"],
        cwd=tmp_path,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["training"]["processes"] == 2
    assert done.stderr.count("Step 14/14") == 1
    assert {file.name for file in (tmp_path / "rank1").iterdir()} == {"model.onnx", "data.npz"}

    folder = tmp_path / "rank0"
    assert (folder / "two.onnx").exists()
    in_this_process(folder, "one", **keywords)
    one, two = (folder / f"{name}.checkpoints" for name in ("one", "two"))
    for group, tolerance in (("float", 1e-3), ("network", 2e-2)):
        alone, together = (tensors_in(run / "last.npz", group) for run in (one, two))
        # An activation scale's gradient is a sum of rounding errors, which a last digit upsets.
        for name in (name for name in alone if not name.startswith("activation/growth")):
            error = np.abs(together[name] - alone[name]).mean()
            assert error <= tolerance * max(np.abs(alone[name]).mean(), 1), name
    for alone, together in zip(metrics_in(one), metrics_in(two), strict=True):
        for key in (key for key in ("batch_size", "loss", "held_out_loss") if alone[key]):
            assert together[key] == pytest.approx(
                alone[key], rel=1e-2 if alone["rounded"] else 1e-4
            )
        assert alone["rounded"] or together["top1"] == alone["top1"]
