"""TensorRT's rules, checked on the file itself. TensorRT is never run."""

import numpy as np
import pytest
from graphs.judging import check_conversion, normal_feeds, parsed
from targets.networks import makers, residual_network, roundings, stored, transformer, wide_layers

import onnxq

DQ = "DequantizeLinear"


def converted(network, precision, **flags):
    return check_conversion(*network, precision, target="tensorrt", **flags)


@pytest.mark.parametrize("network", [residual_network, transformer])
@pytest.mark.parametrize(
    ("precision", "grid", "floats"),
    [("int8", "int8", "float32"), ("fp8", "float8_e4m3fn", "float16")],
)
def test_every_grid_is_symmetric_and_stored(network, precision, grid, floats):
    model = converted(network(), precision).model
    for scale, zero in roundings(model):
        assert (scale.dtype.name, zero.dtype.name) == (floats, grid)
        assert (scale > 0).all() and not zero.astype(np.float32).any()
    arrays = stored(model)
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear":
            assert arrays[node.input[1]].shape == ()
        elif node.op_type == DQ and arrays[node.input[1]].ndim:
            assert [attribute.name for attribute in node.attribute] == ["axis"]
        elif node.op_type == "Gather":
            assert arrays[node.input[0]].dtype.name == floats


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_residual_add_has_only_its_skip_input_rounded(precision):
    result = converted(residual_network(), precision)
    assert makers(result.model, "plain") == ["Conv", DQ]
    assert makers(result.model, "projected") == [DQ, "Conv"]
    assert makers(result.model, "first") == [DQ, DQ, None]
    assert not any(x.is_kernel_output for x in result.plan.activations.values())


@pytest.mark.parametrize("skipped", ["third", "projected"])
def test_a_wide_residual_reads_nothing_rounded(skipped):
    result = converted(residual_network(), "int8", skip=skipped)
    assert makers(result.model, "projected") == ["Conv", "Conv"]
    assert result.plan.steps["skip_rounding"] == ["plain"]


def test_an_add_that_broadcasts_is_no_residual():
    text = """g (float[1,4,5] x) => (float[1,4,5] y) {
        c = Conv(x, w)  m = GlobalAveragePool(x)  [add] y = Add(c, m) }"""
    result = converted((parsed(text, w=(4, 4, 1)), normal_feeds(x=(1, 4, 5))), "int8")
    assert makers(result.model, "add") == ["Conv", "GlobalAveragePool"]


@pytest.mark.parametrize(
    ("precision", "weight", "reason"),
    [
        ("fp8", (17, 17, 4, 8), ""),
        ("fp8", (17, 17, 3, 11), "over 32 kernel taps"),
        ("fp8", (16, 17, 1, 1), "under 17 channels"),
        ("fp8", (17, 16, 1, 1), "under 17 channels"),
        ("int8", (16, 3, 7, 7), ""),
        ("fp8", (16, 16), ""),
        ("fp8", (15, 16), "under 16 channels"),
        ("int8", (16, 15), "under 16 channels"),
        ("fp8_weight", (15, 15), ""),
        ("int4_weight", (64, 3), ""),
        ("int4_weight", (96, 4), "does not divide into blocks"),
        ("int4_weight", (4, 64, 1, 1), "does not divide into blocks"),
    ],
)
def test_a_layer_that_gains_nothing_stays_wide_with_the_reason(precision, weight, reason):
    op, shape = ("MatMul", (2, weight[0])) if len(weight) == 2 else ("Conv", (1, *weight[1:]))
    unknown = ",".join("?" * len(shape))
    model = parsed(
        f"g (float{list(shape)} x) => (float[{unknown}] y) {{ y = {op}(x, w) }}", w=weight
    )
    data = normal_feeds(4, x=shape)
    [layer] = onnxq.convert(
        model, precision=precision, target="tensorrt", data=data
    ).plan.layers.values()
    assert reason in layer.reason
    assert (layer.precision == precision) == (not reason)


def test_int4_is_symmetric_in_blocks_that_tensorrt_has():
    result = converted(transformer(), "int4_weight", block_size=128)
    assert {x.block_size for x in result.plan.layers.values() if x.weight_format} == {64}
    assert set(wide_layers(result)) == {"scores", "mix", "down"}
    assert not any(zero.astype(np.float32).any() for _, zero in roundings(result.model))
