import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.fold_transposes import FoldTransposes


@pytest.mark.parametrize(("perm", "shape"), [("", (4, 3, 2)), ("<perm=[1,2,0]>", (3, 4, 2))])
def test_stores_only_the_transposed_constant(perm, shape):
    model = build(f"(float x) => (y) {{t = Transpose{perm}(w) y = Mul(x, t)}}", w=(2, 3, 4))
    check(FoldTransposes(), model, "Mul")
    assert [value.shape for value in model.graph.initializers.values()] == [shape]


def test_folds_a_chain():
    text = "(float x) => (y) {s = Transpose(w) t = Transpose<perm=[1,0,2]>(s) y = Mul(x, t)}"
    check(FoldTransposes(), build(text, w=(2, 3, 4)), "Mul")


def test_a_shared_weight_stays_shared_and_its_plain_reader_keeps_it():
    text = """(float[2,4] x) => (y) {
        s = Transpose(w) t = Transpose(w) h = MatMul(x, s) i = MatMul(h, t) y = MatMul(i, w)}"""
    model = build(text, w=(4, 4))
    check(FoldTransposes(), model, "MatMul MatMul MatMul")
    first, second, third = (node.inputs[1] for node in model.graph)
    assert first is second is not third


def test_sibling_subgraphs_each_get_a_constant_that_they_can_see():
    choice = branch("p = Transpose(w) t = MatMul(x, p)", "q = Transpose(w) e = Gemm(x, q)")
    model = build(f"(float[2,4] x, bool c) => (y) {{y = {choice}}}", w=(3, 4))
    check(FoldTransposes(), model, "If MatMul Gemm")


@pytest.mark.parametrize("nodes", ["y = Transpose(w)", "t = Transpose(x) y = Add(t, w)"])
def test_leaves_outputs_and_computed_tensors(nodes):
    check_untouched(FoldTransposes(), build(f"(float[4,4] x) => (y) {{{nodes}}}", w=(4, 4)))
