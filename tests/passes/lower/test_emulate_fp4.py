"""The stand-in for four-bit floats, against a reference made from the tables of their codes."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.fp4 import E4M3_POINTS, FP4, FP4_POINTS, activation_probes, nvfp4_of
from fixtures.passes import build, check_untouched, ops, run

from onnxq.passes.core.plan import ActivationPlan, LayerPlan, Plan
from onnxq.passes.core.quantization import QuantSpec
from onnxq.passes.lower.emulate_fp4 import EmulateFp4
from onnxq.passes.quantize.quantize_activations import QuantizeActivations
from onnxq.runtime.session import Runtime
from onnxq.runtime.slices import Slice


def quantized_identity(outer):
    model = build("(float[N,T,32] x) => (float[N,T,32] y) {y = MatMul(x, w)}", 23, w=np.eye(32))
    layer = LayerPlan("MatMul_0", "", "MatMul", "nvfp4", quantizes_inputs=True)
    activations = {"x": ActivationPlan("nvfp4", scale=outer)}
    QuantizeActivations(Plan("nvfp4", "fp32", layers={layer.name: layer}, activations=activations))(
        model
    )
    assert ops(model) == "TRT_FP4DynamicQuantize DequantizeLinear DequantizeLinear MatMul"
    return model


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("seed", "outer"), [(0, 0.25), (1, 0.25), (2, 0.0137)])
def test_an_activation_is_quantized_exactly_as_nvfp4_defines(seed, outer, optimize):
    model, x = quantized_identity(outer), activation_probes(seed)
    expected, spec = nvfp4_of(x, outer), QuantSpec.of(model.graph[0])
    np.testing.assert_array_equal(spec.format.fake_quantize(x, *spec.parameters_for(x)), expected)
    assert EmulateFp4()(model).modified and not any(node.domain for node in model.graph)
    check_untouched(EmulateFp4(), model)
    np.testing.assert_array_equal(run(model, {"x": x}, optimize)[0], expected)
    assert run(model, {"x": x[:, :0]}, optimize)[0].shape == (2, 0, 32)


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_slices_run_wherever_the_graph_is_cut(cut):
    model, x = quantized_identity(0.25), activation_probes(0)
    known, nodes = {model.graph.inputs[0]: x}, list(model.graph)
    for part in (nodes[:cut], nodes[cut:]):
        results = [value for node in part for value in node.outputs]
        known |= Slice(model, part, results, lambda m: Runtime().open_part(m, "it")).run(known)
    np.testing.assert_array_equal(known[model.graph.outputs[0]], nvfp4_of(x, 0.25))


@pytest.mark.parametrize("kind", ["nvfp4", "mxfp4", "fed scales"])
def test_a_weight_is_dequantized_exactly(kind):
    rng, size = np.random.default_rng(0), 32 if kind == "mxfp4" else 16
    points = rng.choice(FP4_POINTS, (64, 5)) * rng.choice([-1, 1], (64, 5)).astype("f4")
    codes, outer = rng.choice(E4M3_POINTS, (4, 5)), np.float32(0.0137)
    stored, scales = codes.astype(ir.DataType.FLOAT8E4M3FN.numpy()), codes * outer
    if kind == "mxfp4":
        scales = (2.0 ** rng.integers(-30, 30, (2, 5))).astype("f4")
        stored = scales.astype(ir.DataType.FLOAT8E8M0.numpy())
    operand = {"nvfp4": "s", "mxfp4": "codes", "fed scales": "fed"}[kind]
    text = f"""(float[A,5] fed) => (float[64,5] y) {{
        {"s = DequantizeLinear(codes, outer)" * (kind == "nvfp4")}
        y = DequantizeLinear <axis=0, block_size={size}, output_dtype=1> (q, {operand})
    }}"""
    model = build(text, 24, q=FP4.store(points), codes=stored, outer=outer)
    assert EmulateFp4()(model).modified and "DequantizeLinear" not in ops(model)
    np.testing.assert_array_equal(run(model, {"fed": scales})[0], points * scales.repeat(size, 0))
