"""A real Dask scheduler and two workers, on the loopback address."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from fixtures.batch import WAITING_PASS, has_ended, wait_until
from fixtures.remote import LOOPBACK, free_ports

import onnxq
from onnxq.batching import cluster

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")

TELLS_THREADS = """
import os, pathlib, onnxq.runtime.cores as cores
pathlib.Path("threads").write_text(f"{cores.share.get()} {os.environ.get('OMP_NUM_THREADS')}")
"""


@contextmanager
def running(folder, workers):
    """Yield the scheduler's address and the processes, of which it is the first."""
    port, *pages = free_ports(2 + workers)
    address = f"tcp://{LOOPBACK}:{port}"
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * workers,
    ]
    with (folder / "dask.log").open("w") as log:
        processes = [
            subprocess.Popen(
                [
                    *(sys.executable, "-m", "dask", *command, "--host", LOOPBACK),
                    *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:{page}"),
                ],
                cwd=folder,
                stderr=log,
            )
            for command, page in zip(commands, pages, strict=True)
        ]
    try:
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == workers)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_job_outlives_its_worker_and_a_worker_its_job(project, tmp_path_factory, monkeypatch):
    (project.folder / "die.py").write_text("import os\ndef transform(_): os.kill(os.getpid(), 9)")
    (project.folder / "wait.py").write_text(TELLS_THREADS + WAITING_PASS)
    project.write(
        {"model": "a.onnx", "pass": "wait.py"},
        {"model": "b.onnx", "loss": ["mse", "mae"]},
        {"model": "b.onnx", "pass": "die.py", "output": "never.onnx"},
        precision="fp8",
        data="calib.npz",
    )
    project.hold()
    with running(tmp_path_factory.mktemp("elsewhere"), workers=2) as (address, processes):
        scheduler, *workers = processes
        batch = project.start("--scheduler", address)
        job = project.held_process()
        share = max(distributed.worker.CPU_COUNT // len(workers), 1)
        assert (project.folder / "threads").read_text() == f"{share} {share}"
        [victim] = [worker for worker in workers if worker.pid == job.ppid()]
        victim.kill()
        wait_until(lambda: has_ended(job))
        project.release()
        report, messages = batch.communicate()
        assert batch.returncode == 1 and "Traceback" not in messages, messages
        *good, bad = json.loads(report)["jobs"]
        assert {job["status"] for job in good} <= {"done", "cached"}
        assert good[0]["status"] == "done" and "killed by signal 9" in bad["error"]
        assert [worker.poll() is None for worker in workers].count(True) == 1

        monkeypatch.setattr(cluster, "onnxq_version", lambda: "9.9")
        *cached, refused = onnxq.batch(project.file, scheduler=address).jobs
        assert [job.status for job in cached] == ["cached"] * 3
        assert "and the batch 9.9. Install the same on both" in refused.error

        (project.folder / "pid").unlink()
        project.hold()
        batch = project.start("--scheduler", address, "--jobs", "1", "--set", "samples=9")
        project.held_process()
        scheduler.kill()
        report, messages = batch.communicate()
        assert batch.returncode == 1 and "Traceback" not in messages, messages
        assert ["is gone" in job["error"] for job in json.loads(report)["jobs"]] == [True] * 4

    folder, options = project.folder, {"precision": "fp8", "data": project.folder / "calib.npz"}
    onnxq.convert(folder / "b.onnx", loss="mae", **options).save(folder / "local.onnx")
    assert (folder / "b.fp8.mae.onnx").read_bytes() == (folder / "local.onnx").read_bytes()


def test_a_scheduler_without_workers_fails_the_jobs(project):
    project.write({"model": "a.onnx", "precision": "fp16"})
    with running(project.folder, workers=0) as (address, _):
        [job] = onnxq.batch(project.file, scheduler=address, timeout=0.1).failed
    assert "has no workers" in job.error


def test_a_scheduler_that_dies_ends_the_wait_for_workers(project):
    project.write({"model": "a.onnx", "precision": "fp16"})
    with running(project.folder, workers=0) as (address, [scheduler]):
        batch = project.start("--scheduler", address)
        assert any("has no workers" in line for line in batch.stderr)
        scheduler.kill()
        [job] = json.loads(batch.communicate(timeout=120)[0])["jobs"]
    assert "is gone" in job["error"]


def test_an_absent_scheduler_or_extra_is_named(project, monkeypatch):
    project.write({"model": "a.onnx", "precision": "fp16"})
    address = f"tcp://{LOOPBACK}:{free_ports(1)[0]}"
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with pytest.raises(onnxq.OnnxqError, match=f"Cannot reach a Dask scheduler at {address}"):
        onnxq.batch(project.file, scheduler=address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(onnxq.OnnxqError, match=r"\[cluster\]"):
        onnxq.batch(project.file, scheduler=address)
