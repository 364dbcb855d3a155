"""`--task FILE.py`."""

import json

import numpy as np
import onnx
import pytest
from fixtures.judged import judged
from fixtures.models import linear, random_weight

import onnxq

WEIGHT, ROWS = random_weight(), random_weight(1, (40, 64))
SIGNS = """
GOOD, BROKEN = 90, 60

def decode(outputs):
    return list(outputs["y"] > 0)

def agree(expected, actual):
    return int((expected == actual).sum()), len(expected)

def metric(answers, labels):
    return sum(answer[0] == label for answer, label in zip(answers, labels))
"""


def test_it_gives_the_agreement_the_verdict_and_the_metric(tmp_path):
    (file := tmp_path / "signs.py").write_text(SIGNS)
    other = WEIGHT + 0.6 * random_weight(2)
    labels = (ROWS @ WEIGHT)[:, 0] > 0
    score = judged(linear(WEIGHT), linear(other), {"x": ROWS, "label": labels}, task=file)
    same = (ROWS @ WEIGHT > 0) == (ROWS @ other > 0)
    assert (score.task, score.verdict) == ("signs", "degraded")
    assert score.agreement == pytest.approx(100 * same.mean())
    assert score.metrics == {"metric": same[:, 0].sum()}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "has no function agree"),
        (
            "def agree(a, b):\n    return 1 / 0",
            r"agree in .*own\.py failed at line 2: ZeroDivision",
        ),
        ("def agree(a, b): return 'yes'", "returned 'yes'"),
        ("def agree(a, b): return 3, 2", r"returned \(3, 2\)"),
        ("GOOD = 'all'\ndef agree(a, b): return 1", "GOOD and BROKEN are percentages"),
        ("def decode(o): return 1\ndef agree(a, b): return 1", "an answer for each row"),
        ("def agree(", "Cannot load the task"),
    ],
)
def test_a_fault_in_it_is_named(code, message, tmp_path):
    (file := tmp_path / "own.py").write_text(code)
    with pytest.raises(onnxq.OnnxqError, match=message):
        judged(linear(WEIGHT), linear(WEIGHT), ROWS, task=file)


def test_configs_and_jobs_find_it_beside_them_and_notice_a_change(onnxq_cli, tmp_path):
    (folder := tmp_path / "sub").mkdir()
    (folder / "signs.py").write_text(SIGNS)
    onnx.save(linear(WEIGHT), folder / "m.onnx")
    np.save(folder / "x.npy", ROWS)
    keys = 'model = "m.onnx"\nprecision = "fp16"\ndata = "x.npy"\ntask = "signs.py"\n'
    (folder / "c.toml").write_text(keys)
    (folder / "jobs.toml").write_text(f"[[job]]\n{keys}")
    assert (
        json.loads(onnxq_cli("convert", "--config", "sub/c.toml", "--json").stdout)["task"]
        == "signs"
    )

    def job(status=0):
        done = onnxq_cli("batch", "sub/jobs.toml", "--json", status=status)
        [found] = json.loads(done.stdout)["jobs"]
        return found["task"], found["verdict"], found["status"]

    assert job() == ("signs", "good", "done")
    (folder / "signs.py").write_text("def agree(expected, actual): return False")
    assert job(status=1) == ("signs", "broken", "failed")


def test_it_is_never_taken_from_a_url():
    with pytest.raises(onnxq.OnnxqError, match="runs no code from a URL"):
        onnxq.compare(linear(WEIGHT), linear(WEIGHT), task="https://127.0.0.1/own.py")
