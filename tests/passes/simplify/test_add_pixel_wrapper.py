import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from onnxq.passes.simplify.add_pixel_wrapper import AddPixelWrapperPass

MEAN, STD = [120.0, 110.0, 100.0], [60.0, 50.0, 40.0]
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 5), np.uint8)
NORMALizED = (PIXELS - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
AXES = {"nchw": (0, 1, 2, 3), "nhwc": (0, 2, 3, 1)}
SHAPES = {"nchw": "[N,3,4,5]", "nhwc": "[N,4,5,3]"}


def parse(graph, opset=17):
    text = f'<ir_version: 8, opset_import: ["": {opset}]> {graph}'
    return ir.from_proto(onnx.parser.parse_model(text))


def wrap(model, image="x", **layouts):
    result = AddPixelWrapperPass(image, MEAN, STD, **layouts)(model)
    assert result.modified
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    return [node.op_type for node in model.graph]


def run(model, **feed):
    return ort.InferenceSession(ir.to_proto(model).SerializeToString()).run(None, feed)


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("layout", AXES)
@pytest.mark.parametrize("network_layout", AXES)
def test_network_sees_normalized_pixels_in_its_own_layout(network_layout, layout):
    shape = SHAPES[network_layout]
    model = parse(f"g (float{shape} x) => (float{shape} y) {{ y = Neg(x) }}")
    ops = wrap(model, network_layout=network_layout, layout=layout)

    assert ops == ["Cast", "Sub", "Mul", *["Transpose"] * (layout != network_layout), "Neg"]
    (pixels,) = model.graph.inputs
    assert (pixels.name, pixels.dtype) == ("input", ir.DataType.UINT8)
    assert str(pixels.shape) == SHAPES[layout]
    assert names(model.graph.outputs) == ["output"]
    (output,) = run(model, input=PIXELS.transpose(AXES[layout]))
    np.testing.assert_allclose(output, -NORMALizED.transpose(AXES[network_layout]), rtol=1e-6)


def test_float16_network_is_normalized_in_float32():
    model = parse("g (float16[N,3,4,5] x) => (float16[N,3,4,5] y) { y = Neg(x) }")
    assert wrap(model) == ["Cast", "Sub", "Mul", "Cast", "Neg"]
    (output,) = run(model, input=PIXELS)
    assert output.dtype == np.float16
    np.testing.assert_allclose(output, -NORMALizED, rtol=1e-3)


def test_tensors_that_held_the_new_names_are_renamed():
    model = parse("""g (float[N,3,4,5] x, float input) => (float[N,3,4,5] y) {
        output = Mul(x, input)
        y = Neg(output)
    }""")
    wrap(model)
    assert names(model.graph.inputs) == ["input", "input_1"]
    assert names(model.graph.outputs) == ["output"]
    (output,) = run(model, input=PIXELS, input_1=np.array(2, np.float32))
    np.testing.assert_allclose(output, -2 * NORMALizED, rtol=1e-6)


def test_several_outputs_keep_their_names():
    model = parse("""g (float[N,3,4,5] x) => (float[N,3,4,5] a, float[N,3,4,5] b) {
        a = Neg(x)
        b = Abs(x)
    }""")
    wrap(model)
    assert names(model.graph.outputs) == ["a", "b"]
    np.testing.assert_allclose(run(model, input=PIXELS), [-NORMALizED, abs(NORMALizED)], rtol=1e-6)


def test_subgraph_reads_the_normalized_image():
    model = parse("""g (float[N,3,4,5] input, bool flag) => (float[N,3,4,5] y) {
        y = If(flag) <
            then_branch = yes () => (float[N,3,4,5] a) { a = Neg(input) },
            else_branch = no () => (float[N,3,4,5] b) { b = Abs(input) }
        >
    }""")
    assert wrap(model, "input") == ["Cast", "Sub", "Mul", "If"]
    (output,) = run(model, input=PIXELS, flag=np.array(True))
    np.testing.assert_allclose(output, -NORMALizED, rtol=1e-6)


@pytest.mark.parametrize(
    ("tensor", "opset", "reason"),
    [
        ("int32[N,3,4,5]", 17, "not a float input"),
        ("float[N,3]", 17, "four axes"),
        ("float[N,3,4,5]", 6, "opset"),
    ],
)
def test_refuses_what_it_cannot_wrap(tensor, opset, reason):
    model = parse(f"g ({tensor} x) => ({tensor} y) {{ y = Neg(x) }}", opset)
    with pytest.raises(ir.passes.PreconditionError, match=reason):
        wrap(model)
    assert len(model.graph) == 1
