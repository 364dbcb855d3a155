import numpy as np
from fixtures.passes import build

from onnxq.passes.core.graph import values_by_name
from onnxq.passes.core.weights import (
    final_reads,
    find_ties,
    is_computed_weight,
    is_weight,
    shared_weights,
)

W = np.random.default_rng(0).normal(size=(32, 32))


def test_a_weight_is_a_large_float_constant():
    text = "(float[32,32] x) => (y) {h = Gather(w, ids) y = Sum(x, h, small)}"
    model = build(text, w=W, small=(32,), ids=np.zeros((1024, 1), np.int64))
    assert [name for name, value in values_by_name(model).items() if is_weight(value)] == ["w"]


def test_a_weight_is_followed_through_moves_but_not_through_a_look_up():
    text = """(float[32,32] x, int64[32] ids) => (y) {
        t = Transpose(w) joined = Concat<axis=0>(t, x) rows = Gather(t, ids)
        h = MatMul(joined, t) y = MatMul(h, rows)}"""
    values = values_by_name(build(text, w=W))
    reads = {(node.name, index) for node, index in final_reads(values["w"])}
    assert reads == {("Gather_0", 0), ("MatMul_0", 0), ("MatMul_0", 1)}
    assert [name for name, value in values.items() if is_computed_weight(value)] == ["t"]


def test_ties_are_copies_transposes_and_weights_with_several_readers():
    # The decoy has the diagonal by which candidates are found.
    decoy = np.diag(np.diag(W))
    text = "(float[32,32] x) => (y) {y = Sum(x, w, copy, turned, decoy, twice, twice)}"
    model = build(text, w=W, copy=W, turned=W.T, decoy=decoy, twice=-W)

    def named(ties):
        return {value.name: (tie.source.name, tie.is_transposed) for value, tie in ties.items()}

    expected = {"w": ("w", False), "copy": ("w", False), "turned": ("w", True)}
    assert named(find_ties(model)) == expected
    assert named(shared_weights(model)) == expected | {"twice": ("twice", False)}
