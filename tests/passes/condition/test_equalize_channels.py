import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import branch, build, check, check_untouched, feeds, ops, run, serialized

from onnxq.passes.condition.equalize_channels import EqualizeChannels
from onnxq.passes.core.channel_groups import ChannelGroup
from onnxq.passes.core.graph import values_by_name
from onnxq.passes.core.layers import layers_of

FACTORS = np.array([0.25, 3.0, 1.0, 0.6], np.float32)
# Every axis has the length of the channels, so only the numbers can tell a wrong one.
IMAGE, TOKENS, ROWS = "4,4,4,4", "4,4,4", "4,4"
CONSTANTS = {
    **dict.fromkeys(["k1", "k2", "k3"], (4, 4, 1, 1)),
    **dict.fromkeys(["m1", "m2", "m3"], (4, 4)),
    **dict.fromkeys(["v1", "v2"], (4,)),
    "depthwise": (4, 1, 3, 3),
    "multiplier": (8, 1, 3, 3),
    "grouped": (4, 2, 3, 3),
    "widening": (6, 2, 1, 1),
    "single": (1, 4, 1, 1),
    "tall": (64, 4),
    "column": (4, 1, 1),
    "positive": [0.5, 1.0, 2.0, 4.0],
    "zero": 0.0,
    "one": 1.0,
    "six": 6.0,
    "larger": [1.0, 1.0, 2.0, 2.0],
    "deeper": [1.0, 2.0, 1.0, 1.0],
    "same": [4, 4, 4, 4],
    "outside": [0.0, 0.0, -0.5, 0.0, 1.0, 1.0, 1.5, 1.0],
    "mixing": [0.0, 0.2, 0.0, 0.0, 1.0, 0.9, 1.0, 1.0],
}
CROP = 'Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize"'

# In each graph, the group is that of the tensor `h`.
CLOSED = {
    "relu": (IMAGE, "a = Conv(x, k1, v1) h = Relu(a) y = Conv(h, k2, v1)"),
    "no_activation": (IMAGE, "h = Conv(x, k1) y = Conv(h, k2)"),
    "prelu": (IMAGE, "a = Conv(x, k1) b = LeakyRelu(a) h = PRelu(b, column) y = Conv(h, k2)"),
    "clip_with_no_ceiling": (IMAGE, "a = Conv(x, k1) h = Clip(a, zero) y = Conv(h, k2)"),
    "into_depthwise": (IMAGE, "h = Conv(x, k1) y = Conv<group=4>(h, depthwise, v1)"),
    "into_multiplier": (IMAGE, "h = Conv(x, k1) y = Conv<group=4>(h, multiplier)"),
    "from_depthwise": (IMAGE, "h = Conv<group=4>(x, depthwise, v1) y = Conv(h, k1)"),
    "grouped": (IMAGE, "h = Conv<group=2>(x, grouped, v1) y = Conv<group=2>(h, widening)"),
    "residual": (IMAGE, "h = Conv(x, k1) a = Conv(h, k2, v1) b = Add(h, a) y = Conv(b, k3)"),
    "added_to_itself": (IMAGE, "a = Conv(x, k1, v1) h = Add(a, a) y = Conv(h, k2)"),
    "added_constant": (IMAGE, "a = Conv(x, k1) h = Add(column, a) y = Conv(h, k2)"),
    "broadcast_over_space": (
        IMAGE,
        "a = Conv(x, k1) p = GlobalAveragePool(x) b = Conv(p, k2) h = Add(a, b) y = Conv(h, k3)",
    ),
    "pools": (
        IMAGE,
        "a = Conv(x, k1) b = MaxPool<kernel_shape=[2,2]>(a) p = GlobalAveragePool(b)"
        " h = Flatten(p) y = Gemm<transB=1>(h, m1, v1)",
    ),
    "resize": (IMAGE, 'a = Conv(x, k1) h = Resize<mode="linear">(a, , larger) y = Conv(h, k2)'),
    "batch_norm": (IMAGE, "h = BatchNormalization(x, v1, v2, v2, positive) y = Conv(h, k1)"),
    "instance_norm": (IMAGE, "h = InstanceNormalization(x, v1, v2) y = Conv(h, k1)"),
    "mul": (IMAGE, "h = Mul(column, x) y = Conv(h, k1)"),
    "layer_norm": (
        TOKENS,
        "h = LayerNormalization(x, v1, v2) a = MatMul(h, m1) b = MatMul(h, m2) y = Mul(a, b)",
    ),
    "shared_gain": (TOKENS, "h = LayerNormalization(x, v1, v1) a = MatMul(h, m1) y = Mul(a, v1)"),
    "mlp": (TOKENS, "a = MatMul(x, m1) b = Add(v1, a) h = Relu(b) y = MatMul(h, m2)"),
    "gemm": (ROWS, "h = Gemm(x, m1, v1) y = Gemm<alpha=2.0>(h, m2, v1)"),
    "gemm_trans_b": (ROWS, "h = Gemm<transB=1>(x, m1, v1) y = Gemm<transB=1>(h, m2)"),
}
OPEN = {
    "graph_input": (IMAGE, "h = Relu(x) y = Conv(h, k1)"),
    "graph_output": (IMAGE, "y = Conv(x, k1) h = Relu(y) z = Conv(h, k2)"),
    "sigmoid": (IMAGE, "a = Conv(x, k1) h = Sigmoid(a) y = Conv(h, k2)"),
    "relu6": (IMAGE, "a = Conv(x, k1) h = Clip(a, zero, six) y = Conv(h, k2)"),
    "relu6_beside": (
        IMAGE,
        "h = Conv(x, k1) y = Conv(h, k2) a = Clip(h, zero, six) z = Conv(a, k3)",
    ),
    "clip_from_one": (IMAGE, "a = Conv(x, k1) h = Clip(a, one, six) y = Conv(h, k2)"),
    "other_reader": (IMAGE, "h = Conv(x, k1) a = Conv(h, k2) y = Mul(a, h)"),
    "shared_weight": (IMAGE, "h = Conv(x, k1) y = Conv(h, k1)"),
    "shared_source": (IMAGE, "h = Conv(x, k1) a = Conv(h, k2) y = Conv(a, k1)"),
    "from_conv_transpose": (IMAGE, "h = ConvTranspose(x, k1) y = Conv(h, k2)"),
    "into_conv_transpose": (IMAGE, "h = Conv(x, k1) y = Conv(h, k2) z = ConvTranspose(h, k3)"),
    "added_scalar": (IMAGE, "a = Conv(x, k1) h = Add(a, one) y = Conv(h, k2)"),
    "added_along_width": (IMAGE, "a = Conv(x, k1) h = Add(a, v1) y = Conv(h, k2)"),
    "mul_along_width": (IMAGE, "h = Mul(x, v1) y = Conv(h, k1)"),
    "broadcast_over_channels": (
        IMAGE,
        "a = Conv(x, k1) b = Conv(x, single) h = Add(a, b) y = Conv(h, k2)",
    ),
    "broadcast_matrix": (
        IMAGE,
        "a = Conv(x, k1) f = Flatten(x) b = Gemm(f, tall) h = Add(a, b) y = Conv(h, k2)",
    ),
    "other_axis": (IMAGE, "h = Conv(x, k1) y = MatMul(h, m1)"),
    "norm_along_width": (IMAGE, "h = LayerNormalization(x, v1) y = Conv(h, k1)"),
    "resized_channels": (
        IMAGE,
        "f = Conv(x, k1) h = Relu(f) y = Conv(h, k2) z = Resize(h, , deeper)",
    ),
    "extrapolating_resize": (
        IMAGE,
        f"a = Conv(x, k1) h = {CROP}, extrapolation_value=1.0>(a, outside, , same) y = Conv(h, k2)",
    ),
    "cropped_channels": (IMAGE, f"a = Conv(x, k1) h = {CROP}>(a, mixing, , same) y = Conv(h, k2)"),
    "reshaped": ("2,4,8,4", "a = Conv(x, k1) h = Reshape(a, same) y = Conv(h, k2)"),
    "flattened_space": (IMAGE, "a = Conv(x, k1) h = Flatten(a) y = Gemm(h, tall)"),
    "read_as_bias_too": (ROWS, "h = Gemm(x, m1) y = Gemm(h, m2, h)"),
    "times_itself": (ROWS, "h = Gemm(x, m1) y = Gemm(h, m2) z = MatMul(h, h)"),
    "computed_bias": (ROWS, "h = Gemm(x, m1, x) y = Gemm(h, m2)"),
    "trans_a": (ROWS, "h = Gemm(x, m1) y = Gemm(h, m2) z = Gemm<transA=1>(h, m3)"),
    "read_in_subgraph": (ROWS, f"h = Gemm(x, m1) z = Gemm(h, m2) y = {branch('t = Gemm(h, m3)')}"),
}


def graph(shape, nodes):
    """Return the model, and its first layer that reads `h`."""
    outputs = "y, z" if "z =" in nodes else "y"
    model = build(f"(float[{shape}] x, bool c) => ({outputs}) {{{nodes}}}", **CONSTANTS)
    return model, next(x for x in layers_of(model).values() if x.inputs[0].name == "h")


def value_of_h(model):
    model = model.clone()
    model.graph.outputs.append(values_by_name(model)["h"])
    return run(model, feeds(model)[0])[-1]


@pytest.mark.parametrize("case", CLOSED)
def test_divides_the_channels_and_keeps_the_nodes_and_outputs(case):
    model, layer = graph(*CLOSED[case])
    before = value_of_h(model)
    check(EqualizeChannels({layer.name: FACTORS}), model, ops(model), settles=False)
    restored = np.moveaxis(value_of_h(model), layer.channel_axis, -1) * FACTORS
    np.testing.assert_allclose(restored, np.moveaxis(before, layer.channel_axis, -1), atol=1e-5)


@pytest.mark.parametrize("case", OPEN)
def test_refuses_a_group_that_constants_cannot_rescale(case):
    model, layer = graph(*OPEN[case])
    before = serialized(model)
    assert not ChannelGroup.before(layer).is_closed
    with pytest.raises((AssertionError, ir.passes.PassError), match=layer.name):
        EqualizeChannels({layer.name: FACTORS})(model)
    assert serialized(model) == before


def test_a_residual_group_has_each_layer_once_on_each_side():
    group = ChannelGroup.before(graph(*CLOSED["residual"])[1])
    assert {value.name for value in group.tensors} == {"h", "a", "b"}
    assert sorted(layer.name for layer in group.sources) == ["Conv_0", "Conv_1"]
    assert sorted(layer.name for layer in group.sinks) == ["Conv_1", "Conv_2"]


def test_a_layer_can_be_in_two_groups():
    model, _ = graph(IMAGE, "h = Conv(x, k1) a = Conv<group=4>(h, depthwise, v1) y = Conv(a, k2)")
    rewrite = EqualizeChannels({"Conv_1": FACTORS, "Conv_2": FACTORS[::-1]})
    check(rewrite, model, "Conv Conv Conv", settles=False)


def test_rescales_inside_a_subgraph():
    model, _ = graph(ROWS, f"y = {branch('h = Gemm(x, m1, v1) t = Gemm(h, m2)')}")
    check(EqualizeChannels({"Gemm_1": FACTORS}), model, "If Gemm Gemm Neg", settles=False)


def test_no_factors_change_nothing():
    check_untouched(EqualizeChannels({}), graph(*CLOSED["relu"])[0])
