import logging

import numpy as np
import pytest
from fixtures.models import linear, random_weight
from fixtures.passes import assert_same_outputs, branch, build, ops

import onnxq
from onnxq.conversion.preparation import prepare
from onnxq.passes.core.protos import flaw_of
from onnxq.runtime.constants import fold_constants
from onnxq.runtime.session import Runtime


def graph(nodes, outputs="y"):
    text = f"(float[2,8] x, bool c) => ({outputs}) {{{nodes}}}"
    codes = np.arange(64, dtype=np.int8).reshape(8, 8)
    sizes = {"to": [8, 8], "far": [99]}
    return build(text, w=(8, 8), flat=(64,), gain=0.5, codes=codes, **sizes)


def folded(model, expected_ops):
    result = model.clone()
    fold_constants(result, Runtime(), "m")
    assert ops(result) == expected_ops
    assert flaw_of(result) is None
    return result


@pytest.mark.parametrize(
    "weight",
    [
        "v = Mul(w, gain)",
        "u = Reshape(flat, to) v = Neg(u)",
        "u = Cast<to=10>(w) v = Cast<to=1>(u)",
        "v = MatMul(w, w)",
        "a, b = Split<num_outputs=2>(w) v = Concat<axis=0>(b, a)",
    ],
)
def test_a_computed_weight_is_stored_under_its_name(weight, caplog):
    model = graph(f"{weight} y = MatMul(x, v)")
    result = folded(model, "MatMul")
    assert list(result.graph.initializers) == ["v"]
    assert_same_outputs(result, model)
    assert not caplog.records


def test_folds_in_a_branch_what_it_reads_from_outside():
    model = graph(f"u = Neg(w) y = {branch('v = Mul(u, gain) t = MatMul(x, v)')}")
    assert_same_outputs(folded(model, "If MatMul Neg"), model)


@pytest.mark.parametrize(("shape", "expected_ops"), [("few", "Add"), ("vast", "Expand Add")])
def test_a_result_much_larger_than_its_sources_is_not_stored(shape, expected_ops):
    text = f"(float[8] x) => (y) {{v = Expand(row, {shape}) y = Add(x, v)}}"
    model = build(text, row=(8,), few=[4, 8], vast=[1024, 8])
    assert_same_outputs(folded(model, expected_ops), model)


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("v = DequantizeLinear(codes, gain) y = MatMul(x, v)", "y"),
        ("v = RandomUniformLike<seed=1.0>(w) y = MatMul(x, v)", "y"),
        ("v = Neg(w) y = MatMul(x, v)", "y, v"),
    ],
)
def test_leaves_quantized_and_random_tensors_and_outputs(nodes, outputs):
    model = graph(nodes, outputs)
    folded(model, ops(model))


def test_constants_that_cannot_be_computed_stay_with_a_warning(caplog):
    model = graph(f"v = Neg(w) h = MatMul(x, v) y = {branch('k = Gather(w, far) t = Add(h, k)')}")
    folded(model, "MatMul If Gather Add Neg")
    [warning] = caplog.messages
    assert "The constants in the graph 'a' of m are not folded" in warning
    assert "out of data bounds" in warning
    assert "--data" not in warning


def test_the_warning_is_among_the_conversions_own(monkeypatch):
    def give_up(model, *_):
        logging.getLogger("onnxq.preparation").warning("not folded")

    monkeypatch.setattr(prepare, "store_weights", give_up)
    assert "not folded" in onnxq.convert(linear(random_weight()), precision="fp16").warnings
