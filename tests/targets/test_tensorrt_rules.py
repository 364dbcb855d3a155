"""Each of TensorRT's rules, on a graph that breaks it and on its nearest sound twin."""

import numpy as np
import onnx
import pytest
from fixtures import peers
from graphs.judging import parsed
from ml_dtypes import float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, int4

import onnxq

HALF = np.float16
CONSTANTS = {
    "s": np.array(0.5, HALF),
    "wide": np.array(0.5, np.float32),
    "negative": np.array(-0.5, HALF),
    "each": np.ones(32, HALF),
    "z": np.array(0, np.int8),
    "zs": np.zeros(32, np.int8),
    "three": np.array(3, np.int8),
    "z4": np.array(0, int4),
    "unsigned": np.array(0, np.uint8),
    "z8": np.array(0, float8_e4m3fn),
    "e5m2": np.array(0, float8_e5m2),
    "fnuz": np.array(0, float8_e4m3fnuz),
    "bias": np.ones(32, HALF),
    "wide_bias": np.ones(32, np.float32),
    "int32s": np.ones(32, np.int32),
    "floats": np.ones((32, 32), HALF),
    "matrix": np.ones((32, 32), np.int8),
    "thin": np.ones((32, 15), np.int8),
    "kernel": np.ones((32, 32, 1, 1), np.int8),
    "kernel8": np.ones((32, 32, 1, 1), float8_e4m3fn),
    "large8": np.ones((32, 32, 6, 6), float8_e4m3fn),
    "few8": np.ones((16, 32, 1, 1), float8_e4m3fn),
    "twice": np.float32([1, 1, 2, 2]),
    "many": np.int64([4000]),
    **{f"int4_{n}": np.ones((64, n), int4) for n in (3, 4)},
    **{f"blocks_{m}_{n}": np.ones((m, n), HALF) for m, n in ((1, 3), (1, 4), (2, 4))},
}


def graph(nodes, opset=23):
    """`x` has 32 channels, whether as an image or as tokens."""
    inputs = "float16[1,32,32,32] x, float[1,32,32,32] x32, uint8[1,32,32,32] pixels"
    model = parsed(f"g ({inputs}) => (y) {{ {nodes} }}", opset, **CONSTANTS)
    read = {name for node in model.graph.node for name in node.input}
    for values in (model.graph.initializer, model.graph.input):
        for value in [value for value in values if value.name not in read]:
            values.remove(value)
    return model


def rounded(source, result, scale="s", zero="z"):
    both = f"{scale}, {zero})"
    narrow = f"{result}_q = QuantizeLinear({source}, {both}"
    return f"{narrow} {result} = DequantizeLinear({result}_q, {both} "


def layer(op, weight, result="y", source="x", scale="s", zero="z", bias=""):
    return (
        rounded(source, f"{result}_x", scale, zero)
        + f"{result}_w = DequantizeLinear({weight}, {scale}) "
        + f"{result} = {op}({result}_x, {result}_w{bias}) "
    )


def attention(*quantized):
    def product(name, left, right):
        if name not in quantized:
            return f"{name} = MatMul({left}, {right}) "
        operands = rounded(left, f"{name}_a") + rounded(right, f"{name}_b")
        return f"{operands} {name} = MatMul({name}_a, {name}_b) "

    return (
        layer("MatMul", "matrix", "h")
        + "t = Transpose <perm = [0,1,3,2]> (h) "
        + product("scores", "h", "t")
        + "m = Mul(scores, s) p = Softmax(m) "
        + product("y", "p", "h")
    )


def blocks(weight, scales, size):
    return f"y = DequantizeLinear <axis = 0, block_size = {size}> ({weight}, {scales})"


def found(model):
    problems = onnxq.inspect(model, target="tensorrt").problems
    return [f"{problem.severity}: {problem.message}" for problem in problems]


CONV, PRODUCT = layer("Conv", "kernel", "h"), layer("MatMul", "matrix", "h")
SOUND = [
    layer("Conv", "kernel", bias=", bias"),
    layer("Conv", "kernel8", zero="z8"),
    layer("ConvTranspose", "kernel"),
    layer("Conv <group = 2>", "kernel"),
    PRODUCT + "y = Add(h, bias)",
    PRODUCT + "a = Add(h, bias) y = Cast <to = 1> (a)",
    CONV + layer("Conv", "kernel", source="h"),
    CONV + "y = Add(h, h_x)",
    rounded("x", "r") + rounded("floats", "w") + "y = MatMul(r, w)",
    attention("scores", "y"),
    "y = DequantizeLinear <axis = 1> (matrix, each)",
    blocks("int4_4", "blocks_1_4", 64),
    "f = Cast <to = 1> (pixels) y = Cast <to = 2> (f)",
    "y = MaxPool <kernel_shape = [2,2], dilations = [1,1]> (x)",
    'y = Resize <mode = "linear", antialias = 0> (x, , twice)',
]
REFUSED = [
    (rounded("x", "y", zero="unsigned"), "does not quantize to uint8"),
    (rounded("x", "y", zero="e5m2"), "no type float8e5m2"),
    (rounded("x", "y", zero="fnuz"), "no type float8e4m3fnuz"),
    (rounded("x", "y", zero="three"), "zero points of 0"),
    (rounded("x", "y", "negative"), "positive scales"),
    (rounded("x", "y", "wide"), "scales of the type"),
    ("y = DequantizeLinear <output_dtype = 10> (matrix, wide)", "scales of the type"),
    ("y = DequantizeLinear(matrix, each)", "explicit axis"),
    (rounded("x", "y", "each", "zs"), "one scale for a whole activation"),
    ("b = DequantizeLinear(int32s, s)" + layer("Conv", "kernel", bias=", b"), "to int32"),
    ("b = DequantizeLinear(zs, s)" + layer("Conv", "kernel", bias=", b"), "biases only as floats"),
    ("t = Transpose(pixels) y = Cast <to = 1> (t)", "straight into a Cast"),
    ("t = Cast <to = 2> (x) y = Cast <to = 1> (t)", "no uint8 between nodes"),
    ("y = MaxPool <kernel_shape = [2,2], dilations = [1,2]> (x)", "MaxPool with dilations"),
    ("y = AveragePool <kernel_shape = [2,2], dilations = [2,2]> (x)", "Pool with dilations"),
    ("t, y = MaxPool <kernel_shape = [2,2]> (x)", "more than one result"),
    ('y = Resize <mode = "linear", antialias = 1> (x, , twice)', "Resize with antialias"),
    ('y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, , twice)', "other than stretch"),
    ("y = STFT(x, many)", "STFT in float16"),
    ("y, i = TopK(x, many)", "more than 3839"),
    ("y = Attention(floats, floats, floats)", "other than four axes"),
    (layer("Conv <group = 2>", "kernel8", zero="z8"), "no fp8 grouped Conv"),
    (layer("ConvTranspose", "kernel8", zero="z8"), "no fp8 transposed Conv"),
    (blocks("int4_3", "blocks_1_3", 64), "odd last axis"),
    (blocks("int4_4", "blocks_2_4", 32), "blocks of 64 or 128"),
    (rounded("x", "y", zero="z4"), "int4 for weights only"),
]
SLOW = [
    (CONV + rounded("h", "r") + "y = Sigmoid(r)", "not on its output"),
    (CONV + rounded("h", "y"), "not on its output"),
    (PRODUCT + "a = Add(h, bias)" + rounded("a", "r") + "y = Tanh(r)", "not on its output"),
    (rounded("x", "r") + "y = MatMul(r, floats)", "unless both of its operands"),
    (PRODUCT + "b = DequantizeLinear(zs, s) y = Add(h, b)", "bias only if it is a float"),
    (CONV + rounded("h", "r") + "y = Add(r, h_x)", "cannot fold a residual Add"),
    (CONV + rounded("h", "r") + "y = Add(r, x)", "cannot fold a residual Add"),
    (CONV + "y = Add(h, x)", "unless its skip input is quantized"),
    (layer("Conv", "large8", zero="z8"), "over 32 kernel taps"),
    (layer("Conv", "few8", zero="z8"), "under 17 channels"),
    (layer("MatMul", "thin"), "under 16 channels"),
    (layer("MatMul", "matrix", source="x32", scale="wide"), "computes in float32"),
    (PRODUCT + "c = Cast <to = 1> (h) y = Add(c, wide_bias)", "bias into its product"),
    (
        rounded("x32", "r", "wide")
        + "c = Cast <to = 10> (r) w = DequantizeLinear(matrix, s) y = MatMul(c, w)",
        "into a layer across a Cast",
    ),
    *((attention(*some), "both of its products") for some in ([], ["scores"], ["y"])),
]


@pytest.mark.parametrize("nodes", SOUND)
def test_a_sound_graph_has_no_problem(nodes):
    assert not found(graph(nodes))


@pytest.mark.parametrize(("nodes", "message"), REFUSED)
def test_what_it_refuses(nodes, message):
    assert any(x.startswith("refused") and message in x for x in found(graph(nodes)))


@pytest.mark.parametrize(("nodes", "message"), SLOW)
def test_what_it_runs_slowly(nodes, message):
    [problem] = found(graph(nodes))
    assert problem.startswith("slow") and message in problem


@pytest.mark.parametrize("opset", [8, 9, 24, 25])
def test_it_takes_opsets_9_to_24_and_any_conversion_gives_one(opset):
    model = parsed("g (float[2,4] x) => (float[2,4] y) { y = MatMul(x, w) }", opset, w=(4, 4))
    assert ("opsets 9 to 24" in " ".join(found(model))) == (opset in (8, 25))
    for precision in ("fp32", "fp16"):
        result = onnxq.convert(model, precision=precision, target="tensorrt")
        assert result.opset == min(max(opset, 9), 24) and not found(result.model)


def test_onnx_runtimes_symmetric_recipe_still_breaks_rules(tmp_path):
    from onnxruntime.quantization import quantize_static

    class Reader:
        feeds = iter([peers.samples_for(peers.convnet())])

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(peers.convnet(), source := tmp_path / "float.onnx")
    symmetric = {"ActivationSymmetric": True, "WeightSymmetric": True}
    quantize_static(source, tmp_path / "int8.onnx", Reader(), extra_options=symmetric)
    text = " ".join(found(tmp_path / "int8.onnx"))
    assert all(x in text for x in ("to int32", "in float32", "its output", "fold a residual"))
    assert "zero points" not in text
