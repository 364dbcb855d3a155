"""Why onnxq has code of its own beside onnxsim. A test that fails here frees some of it."""

import onnx
import onnx_ir as ir
import onnxsim
import pytest
from fixtures.passes import branch, build, ops


@pytest.fixture(autouse=True)
def _drop_its_executor():
    """Or its bindings report a leak at exit."""
    yield
    onnxsim.onnx_simplifier._model_executor = None


def by_onnxsim(model):
    return ir.from_proto(onnxsim.simplify(ir.to_proto(model), certify=False)[0])


def test_it_folds_nothing_in_a_subgraph():
    """Hence `fold_constants`."""
    choice = branch("v = Neg(w) t = MatMul(x, v)", "e = Sin(x)")
    model = build(f"(float[2,4] x, bool c) => (float[2,4] y) {{y = {choice}}}", w=(4, 4))
    assert ops(by_onnxsim(model)) == "If Neg MatMul Sin"


def test_it_folds_a_weight_only_if_it_holds_it(tmp_path):
    """Hence `fold_constants` and `FoldTransposes`, which leave a large model on the disk."""
    text = "(float[2,32] x) => (float[2,32] y) {v = Neg(w) y = MatMul(x, v)}"
    path = tmp_path / "model.onnx"
    onnx.save(ir.to_proto(build(text, w=(32, 32))), path, save_as_external_data=True)
    result, _ = onnxsim.simplify(str(path), certify=False)
    assert [len(tensor.raw_data) for tensor in result.graph.initializer] == [4 * 32 * 32]


def test_it_merges_layers_by_default():
    """Hence the list of optimizers: no alias, plan or comparison would find these layers."""
    text = """(float[1,3,4] x) => (float[1,3,4] y) {
        [layer] h = MatMul(x, w)  y = Add(h, b) }"""
    result = by_onnxsim(build(text, w=(4, 4), b=(4,)))
    assert "MatMul" not in ops(result)
    assert "layer" not in [node.name for node in result.graph]


@pytest.mark.parametrize(
    "readers", ['y = Conv<auto_pad="VALID">(p, w)', "a = Conv(p, w) b = Conv(p, v) y = Mul(a, b)"]
)
def test_it_keeps_a_pad_before_a_valid_conv_or_before_two(readers):
    """Hence `FoldPadding`."""
    text = f"(float[1,2,5] x) => (float[?,?,?] y) {{p = Pad(x, pads) {readers}}}"
    model = build(text, w=(2, 2, 3), v=(2, 2, 3), pads=[0, 0, 1, 0, 0, 2])
    assert ops(by_onnxsim(model)).startswith("Pad")


def test_it_keeps_a_dropout_that_is_switched_off():
    """Hence `RemoveNoOps`."""
    text = "(float[8] x) => (float[8] y) {h = Dropout(x, ratio, no) y = Sin(h)}"
    assert ops(by_onnxsim(build(text, ratio=0.5, no=False))) == "Dropout Sin"


def test_it_keeps_a_target_with_a_batch_and_a_rest():
    """Hence `StoreTargets`."""
    text = """(float[N,4,6] x) => (float[?,?,?] y) { s = Shape(x)  n = Gather(s, first)
        to = Concat<axis=0>(n, rest)  y = Reshape(x, to) }"""
    model = build(text, first=[0], rest=[-1, 2])
    assert "Shape" in ops(by_onnxsim(model)).split()


def test_it_finds_no_sizes_through_a_while_loop():
    """Hence the shape solver of `inspect`."""
    body = "b (int64 i, bool go, float[?,?] s) => (bool on, float[?,?] t) {on = Not(go) t = Sin(s)}"
    text = (
        f'(float[2,4] x, bool c) => (float[?,?] y) {{h = Loop("", c, x) <body={body}> y = Cos(h)}}'
    )
    assert not by_onnxsim(build(text)).graph.outputs[0].shape.is_static()
