"""The same inputs give the same file, whatever order sets take in a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import hashlib, onnxq
from graphs.random_graphs import random_case
for seed in range(4):
    model, feeds = random_case(seed)
    for precision, flags in (
        ("fp16", {}),
        ("int8", {"data": feeds, "keep_fp16": seed % 2}),
        ("fp8", {"data": feeds}),
        ("int4_weight", {"data": feeds}),
    ):
        content = onnxq.convert(model, precision=precision, **flags).model.SerializeToString()
        print(seed, precision, hashlib.sha256(content).hexdigest())
"""


def digests(hash_seed):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.sweep
def test_two_processes_write_the_same_bytes():
    assert digests("1") == digests("2") != []
