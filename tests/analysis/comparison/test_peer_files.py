import numpy as np
import onnx_ir as ir
import pytest
from fixtures.peers import WIDTH, anonymised, attention, chain, convnet, quantized, samples_for
from onnx import helper, numpy_helper

import onnxq
from onnxq.runtime.session import Runtime

PRODUCTS = {"op_types_to_quantize": ["MatMul"]}
PARAMETERS = ("scale", "zero_point")


def compare(origin, converted, **keywords):
    return onnxq.compare(origin, converted, data=samples_for(origin, 4), **keywords)


def figures(result):
    return {x.name: (x.precision, x.cumulative.sqnr_db, x.isolated.sqnr_db) for x in result.layers}


def weight_of(model, name):
    [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    return tensor


def change(tensor, function):
    tensor.CopyFrom(numpy_helper.from_array(function(numpy_helper.to_array(tensor)), tensor.name))


@pytest.mark.parametrize("kind", ["qdq", "qoperator", "dynamic"])
@pytest.mark.parametrize(("build", "options"), [(convnet, {}), (attention, PRODUCTS)])
def test_every_layer_is_found_with_names_and_without(build, options, kind, tmp_path):
    origin = build()
    theirs = quantized(origin, kind, tmp_path, **options)
    result = compare(origin, theirs)
    assert not result.gaps()
    assert "int8" in {layer.precision for layer in result.layers}
    # A layer that was paired with the wrong tensor would be near 0 dB.
    assert all(x.isolated.rank > 25 and x.cumulative.rank > 20 for x in result.layers)
    assert result.roundings and all(x.isolated.rank > 30 for x in result.roundings)
    assert figures(compare(origin, anonymised(theirs))) == figures(result)


def test_layers_that_read_the_same_tensor_are_told_apart_by_their_weights():
    origin = attention()
    shuffled = anonymised(origin)
    nodes = list(shuffled.graph.node)
    del shuffled.graph.node[:]
    shuffled.graph.node.extend([*nodes[2::-1], *nodes[3:]])
    assert set(figures(compare(origin, shuffled)).values()) == {("fp32", None, None)}


def test_packed_weights_are_matched():
    origin, packed = attention(), anonymised(attention())
    packed.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for node in packed.graph.node[:3]:
        tensor = weight_of(packed, node.input[1])
        rows = numpy_helper.to_array(tensor).T
        scales = np.abs(rows).max(1) / 7
        codes = (np.rint(rows / scales[:, None]) + 8).astype(np.uint8)
        change(tensor, lambda _, codes=codes: (codes[:, ::2] | codes[:, 1::2] << 4)[:, None])
        packed.graph.initializer.append(numpy_helper.from_array(scales, f"{tensor.name}_scales"))
        inputs, sizes = [*node.input, f"{tensor.name}_scales"], {"K": WIDTH, "N": WIDTH}
        kernel = helper.make_node(
            "MatMulNBits", inputs, node.output, block_size=16, bits=4, **sizes
        )
        node.CopyFrom(kernel)
        node.domain = "com.microsoft"
    layers = compare(origin, packed).layers[:3]
    assert [layer.precision for layer in layers] == ["int4_weight"] * 3
    assert all(18 < layer.isolated.sqnr_db < 30 for layer in layers)


def test_smoothing_factors_such_as_nncfs_are_no_error(tmp_path):
    origin, smoothed = chain(1), chain(1)
    factors = np.array([4, 1, 0.5, 2], np.float32)
    smoothed.graph.initializer.append(numpy_helper.from_array(factors, "factors"))
    change(weight_of(smoothed, "w0"), lambda weights: weights / factors[:, None])
    smoothed.graph.node[0].input[0] = "smooth"
    smoothed.graph.node.insert(0, helper.make_node("Mul", ["x0", "factors"], ["smooth"]))
    result = compare(origin, quantized(smoothed, "qdq", tmp_path, **PRODUCTS))
    assert not result.gaps()
    assert result.layers[0].isolated.sqnr_db > 20
    [rounding] = [x for x in result.roundings if x.name == "x0"]
    assert rounding.isolated.sqnr_db > 35 and rounding.clipped_percent == 0


@pytest.mark.parametrize("kind", ["qdq", "qoperator"])
def test_a_rounded_attention_mask_is_blamed_though_it_is_no_layers(kind, tmp_path):
    origin = attention()
    result = compare(origin, quantized(origin, kind, tmp_path))
    assert result.sqnr_db < 10
    assert all(layer.isolated.sqnr_db > 25 for layer in result.layers)
    first = result.to_dict()["suspects"][0]
    assert (first["tensor"], first["node"], first["is_layer"]) == ("masked", "/masked/Add", False)
    assert first["sqnr_db"] < 10 and "attention mask" in first["cause"]


def test_a_kernel_that_only_fails_when_fused_is_blamed(monkeypatch):
    """Whether real kernels overflow depends on the CPU, so this runtime spoils one weight."""

    def open_badly(self, model, label, **_):
        if "fragile" in model.graph.initializers:
            model = model.clone()
            model.graph.initializers["fragile"].const_value = ir.tensor(np.ones((4, 4), np.float32))
        return self.open_as_written(model, label)

    for fusing in ("open", "open_part"):
        monkeypatch.setattr(Runtime, fusing, open_badly)
    origin, converted = chain(3), chain(3)
    weight_of(converted, "w1").name = converted.graph.node[2].input[1] = "fragile"
    result = compare(origin, converted)
    assert result.outputs["x3"].rank < 10 and result.unfused_outputs["x3"].rank > 100
    assert [layer.isolated.sqnr_db for layer in result.layers] == [None] * 3
    assert [(x.alias, x.tensor) for x in result.suspects] == [("MatMul_1", "p1")]
    assert "fused kernel" in result.suspects[0].cause


def test_what_has_no_counterpart_is_listed():
    origin, other = chain(2), chain(2)
    einsum = helper.make_node("Einsum", ["x1", "w1"], ["new"], equation="ij,jk->ik")
    other.graph.node[2].CopyFrom(einsum)
    other.graph.node[3].input[1] = "newer"
    other.graph.node.insert(3, helper.make_node("MatMul", ["new", "w0"], ["newer"], "extra"))
    result = compare(origin, other, all=True)
    assert [layer.name for layer in result.layers] == ["/p0/MatMul"]
    assert (result.unmatched, result.unmatched_converted) == (["/p1/MatMul"], ["extra"])
    assert result.unmatched_tensors == ["p1"]


def test_all_finds_a_fault_between_the_layers():
    origin, damaged = attention(), attention()
    [softmax] = [node for node in damaged.graph.node if node.op_type == "Softmax"]
    softmax.attribute.append(helper.make_attribute("axis", 1))
    assert not compare(origin, damaged).tensors
    result = compare(origin, damaged, all=True)
    assert [x.name for x in result.tensors] == [node.output[0] for node in origin.graph.node]
    assert [x.name for x in result.tensors if x.isolated.sqnr_db] == ["shares"]
    inherited = [x.name for x in result.tensors if x.cumulative.sqnr_db]
    assert inherited == ["shares", "mixed", "projected", "y"]
    assert [suspect.alias for suspect in result.suspects] == ["Softmax_0"]


def test_the_clipped_share_is_that_of_the_values_beyond_the_grid(tmp_path):
    origin = chain(1)
    theirs = quantized(origin, "qdq", tmp_path, **PRODUCTS)
    wide = samples_for(origin, 32)["x0"] * 2
    scale, zero = (numpy_helper.to_array(weight_of(theirs, f"x0_{p}")) for p in PARAMETERS)
    steps = np.rint(wide / scale) + zero
    [rounding, _] = onnxq.compare(origin, theirs, data={"x0": wide}).roundings
    assert rounding.clipped_percent == pytest.approx(100 * np.mean((steps < 0) | (steps > 255)))
    assert rounding.clipped_percent > 5
