"""A folder with small models and data, and ways to watch and disturb the jobs that run in it."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from io_fixtures import linear, random_weight

import onnxq

# A pass that tells its process id, and then waits for as long as the file `hold` exists.
WAITING_PASS = """
import os, pathlib, time
def transform(graph):
    pathlib.Path("pid.part").write_text(str(os.getpid()))
    os.replace("pid.part", "pid")
    while os.path.exists("hold"):
        time.sleep(0.02)
"""
_PATIENCE_S = 120


class Project:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "jobs.toml"
        for seed, name in enumerate("ab"):
            self.save_model(f"{name}.onnx", seed)
        self.save_data("calib.npz", 2)
        (folder / "wait.py").write_text(WAITING_PASS)

    def save_model(self, name, seed):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(linear(random_weight(seed)), self.folder / name)

    def save_data(self, name, seed):
        np.savez(self.folder / name, x=random_weight(seed, (24, 64)))

    def write(self, *jobs, **defaults):
        """Write the jobs file, from a dict for each job."""
        tables = [("[defaults]", defaults), *(("[[job]]", job) for job in jobs)]
        self.file.write_text(
            "".join(
                f"{title}\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())
                for title, table in tables
            )
        )
        return self.file

    def statuses(self, **options):
        """Return each job's status by the name of its output."""
        jobs = onnxq.batch(self.file, **options).jobs
        return {Path(job.output).relative_to(self.folder).as_posix(): job.status for job in jobs}

    def listed(self, **options):
        return list(self.statuses(dry_run=True, **options))

    def start(self, *flags):
        command = [sys.executable, "-m", "onnxq", "batch", self.file, "--json", *flags]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def hold(self):
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink()

    def held_process(self):
        """Return the process of the job that waits in wait.py, once there is one."""
        wait_until((self.folder / "pid").exists)
        return psutil.Process(int((self.folder / "pid").read_text()))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}
