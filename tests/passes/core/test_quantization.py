"""The quantization spec, against ONNX's reference operators."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.fp4 import FP4
from fixtures.passes import build, ops
from onnx.reference import ReferenceEvaluator

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.quantization import FittedWeight, QuantSpec

SHAPE = (6, 10, 3)


def random_spec(grid, axis, block_size, rng):
    scales = [] if axis is None else [SHAPE[axis]]
    if block_size:
        scales = list(SHAPE)
        scales[axis] = -(-SHAPE[axis] // block_size)
    zero_point = rng.integers(1, 6, scales) * (not grid.is_symmetric)
    scale = np.asarray(rng.uniform(0.5, 2, scales), np.float32)
    return QuantSpec(grid, scale, grid.store(zero_point), axis, block_size)


def written(spec):
    """Return a model that quantizes and dequantizes its input."""
    model = build(f"(float{list(SHAPE)} x) => (y) {{y = Identity(x)}}", 23)
    editor, end = Editor(model), model.graph[0]
    stored = [editor.constant(end, "part", x) for x in (spec.scale, spec.zero_point)]
    points = spec.write_quantize(editor, end, [end.inputs[0], *stored], "points")
    editor.set_input(end, 0, spec.write_dequantize(editor, end, [points, *stored], "floats"))
    return model


@pytest.mark.parametrize(
    "grid", [FORMATS["uint8"], FORMATS["int4"], FORMATS["e4m3fn"], FP4], ids=lambda x: x.name
)
@pytest.mark.parametrize(
    ("axis", "block_size"), [(None, None), (0, None), (-2, None), (0, 3), (1, 4), (1, 16)]
)
def test_a_spec_computes_what_its_nodes_do_and_is_read_back_from_them(grid, axis, block_size):
    rng = np.random.default_rng(0)
    spec = random_spec(grid, axis, block_size, rng)
    x = rng.normal(0, grid.highest / 2, SHAPE).astype(np.float32)
    model = written(spec)
    assert ops(model) == "QuantizeLinear DequantizeLinear Identity"
    points, floats = ReferenceEvaluator(ir.to_proto(model)).run(["points", "y"], {"x": x})
    for own in (spec, *map(QuantSpec.of, list(model.graph)[:2])):
        assert own.format.onnx_type == grid.onnx_type
        assert (own.axis, own.block_size) == (axis, block_size)
        np.testing.assert_array_equal(own.quantize(x), points, strict=True)
        np.testing.assert_array_equal(own.dequantize(points), floats, strict=True)
    np.testing.assert_array_equal(FittedWeight.of(spec, points).dequantize(), floats)


def test_a_dynamic_spec_measures_the_range_as_its_node_does():
    model = build("(float[50] x) => (q, s, z) {q, s, z = DynamicQuantizeLinear(x)}")
    x, spec = np.random.default_rng(0).normal(1, 1, 50).astype("f4"), QuantSpec.of(model.graph[0])
    points, *parameters = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": x})
    np.testing.assert_allclose(spec.parameters_for(x), parameters, 1e-6)
    np.testing.assert_array_equal(spec.quantize(x), points)


@pytest.mark.parametrize("operands", ["s", "step, z"])
def test_a_computed_scale_or_zero_point_has_no_spec(operands):
    text = f"(float[4] x, float s, uint8 z) => (y) {{y = QuantizeLinear(x, {operands})}}"
    assert QuantSpec.of(build(text, step=0.5).graph[0]) is None
