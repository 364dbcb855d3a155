import pytest
from fixtures.passes import assert_same_outputs, branch, build, ops

from onnxq import OnnxqError
from onnxq.conversion.preparation.opsets import decomposed, with_opset
from onnxq.passes.core.protos import flaw_of


def raised(model, opset, expected_ops):
    result = with_opset(model.clone(), opset, "m")
    assert result.opset_imports[""] == opset
    assert [op for op in ops(result).split() if op != "Constant"] == expected_ops.split()
    assert flaw_of(result) is None
    assert_same_outputs(result, model)
    return result


def test_a_newer_opset_stays():
    model = build("(float[2] x) => (y) {y = Sin(x)}", 21)
    assert with_opset(model, 13, "m").opset_imports[""] == 21


def test_operators_that_did_not_change_only_get_the_number_and_its_file_format():
    model = build("(float[2] x) => (y) {y = Tanh(x)}", 13)
    model.ir_version = 7
    assert raised(model, 21, "Tanh").ir_version == 10


@pytest.mark.parametrize(
    ("own", "node", "expected_ops"),
    [
        (9, "Clip<min=-0.5, max=0.5>(x)", "Clip"),
        (9, "Slice<starts=[1], ends=[3], axes=[2]>(x)", "Slice"),
        (11, "Unsqueeze<axes=[1]>(x)", "Unsqueeze"),
        (11, "Softmax<axis=1>(x)", "Shape Flatten Softmax Reshape"),
        (13, "ReduceMean<axes=[2]>(x)", "ReduceMean"),
    ],
)
def test_operators_that_changed_keep_their_meaning(own, node, expected_ops):
    result = raised(build(f"(float[2,3,4] x) => (y) {{y = {node}}}", own), 19, expected_ops)
    names = [node.name for node in result.graph]
    assert all(names)
    assert len(set(names)) == len(names)


def test_converts_a_branch():
    choice = branch("t = Clip<min=0.0, max=0.5>(x)")
    raised(build(f"(float[8] x, bool c) => (float[8] y) {{y = {choice}}}", 10), 13, "If Clip Neg")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [1.5, 0.6])
def test_an_old_resize_samples_where_it_did(mode, scale):
    text = f'(float[1,1,6,6] x) => (y) {{y = Resize<mode="{mode}">(x, scales)}}'
    raised(build(text, 10, scales=[1.0, 1.0, scale, scale]), 13, "Resize")


def test_weights_are_shared_and_descriptions_kept():
    text = "(float[N,32] x) => (float[N,?] y) {h = MatMul(x, w) y = Clip<min=0.0>(h)}"
    model = build(text, 10, w=(32, 32))
    model.metadata_props["a"], model.graph[0].metadata_props["scope"] = "b", "block"
    result = raised(model, 13, "MatMul Clip")
    assert result.graph.initializers["w"].const_value is model.graph.initializers["w"].const_value
    assert result.metadata_props == {"a": "b"}
    assert result.graph.node("MatMul_0").metadata_props == {"scope": "block"}
    assert result.graph.outputs[0].shape == model.graph.outputs[0].shape


@pytest.mark.parametrize(
    ("own", "node", "reason"),
    [
        (10, "Resize(x, mixed)", "the Resize Resize_0 rounds up and down"),
        (18, "GroupNormalization<num_groups=2>(x, two, two)", "a gain for each group"),
    ],
)
def test_a_node_that_would_change_its_meaning_is_refused(own, node, reason):
    text = f"(float[1,4,6,6] x) => (y) {{y = {node}}}"
    model = build(text, own, mixed=[1.0, 1.0, 2.0, 0.5], two=(2,))
    with pytest.raises(OnnxqError, match=f"m has opset {own}, .* needs 21.*{reason}"):
        with_opset(model, 21, "m")


def test_an_operator_is_decomposed_in_subgraphs_too():
    inner = branch("n = Neg(x) t = Selu(n)")
    model = build(f"(float[4] x, bool c) => (float[4] y) {{b = {inner} y = Selu(b)}}")
    result = decomposed(model.clone(), ["Selu"])
    assert "Selu" not in ops(result)
    assert_same_outputs(result, model)
