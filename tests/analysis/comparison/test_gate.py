import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from fixtures.peers import chain
from onnx import TensorProto, helper

import onnxq
from onnxq.analysis import rubric


def test_results_are_printed_and_written_before_the_gate_fails(files, command):
    done = command("compare", *files, "--min-sqnr", 90, "--html", "r.html", "--all", status=1)
    for expected in ("Conv_0", "rectified", "Most error at", "12 samples", "higher is better"):
        assert expected in done.stdout
    assert done.stdout.count("  Isolated SQNR  ") == 3, "layers, tensors and suspects"
    assert "--min-sqnr 90 is not met: y has" in done.stderr
    assert "Failed</b> your limit <code>--min-sqnr 90<" in Path("r.html").read_text("utf-8")


def test_the_gate_opens_at_the_outputs_own_figure(files, command):
    def gated(db, status):
        done = command("compare", *files, "--json", "--min-sqnr", db, status=status)
        return json.loads(done.stdout)

    reached = gated(0, 0)["outputs"][0]["sqnr_db"]
    assert gated(reached, 0)["passed"] is True
    assert gated(reached + 0.01, 1)["passed"] is False


def test_python_callers_get_an_error_that_holds_the_result(files):
    with pytest.raises(onnxq.OnnxqError, match="--min-sqnr") as failure:
        onnxq.compare("origin.onnx", "fp8.onnx", min_sqnr=90)
    result = pickle.loads(pickle.dumps(failure.value)).comparison
    assert result.passed is False and len(result.layers) == 4
    assert onnxq.compare(chain(1), chain(1), min_sqnr=1000).passed
    assert onnxq.compare(chain(1), chain(1)).passed is None


def test_an_output_that_cannot_be_checked_fails_the_gate():
    origin = chain(2)
    origin.graph.output.append(helper.make_tensor_value_info("x1", TensorProto.FLOAT, None))
    with pytest.raises(onnxq.OnnxqError, match="x1 is not in the converted model"):
        onnxq.compare(origin, chain(2), min_sqnr=10)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), "high", True])
def test_a_threshold_must_be_a_number(value):
    with pytest.raises(onnxq.OnnxqError, match="a number of decibels"):
        onnxq.compare(chain(1), chain(1), min_sqnr=value)


def test_memory_does_not_grow_with_the_samples(monkeypatch):
    # The first batches are held together, to recognize the task by.
    monkeypatch.setattr(rubric, "_PROBED_BATCHES", 2)
    origin, sample = chain(2), np.ones((10_000, 4), np.float32)
    converted = onnxq.convert(origin, precision="fp16").model

    def peak(count):
        feeds = ({"x0": sample * index} for index in range(count))
        tracemalloc.start()
        try:
            onnxq.compare(origin, converted, data=feeds, samples=count, all=True)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(2)
    assert peak(12) < few + 3 * sample.nbytes
