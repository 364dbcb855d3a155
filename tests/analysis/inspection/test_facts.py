"""What `inspect` reads off a model."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from graphs.judging import normal_feeds, parsed
from onnxruntime import quantization
from targets.networks import residual_network, transformer

import onnxq


def test_the_facts_of_a_float_model():
    text = """g (float[batch,3,8,8] x) => (float[batch,?] y)
        <float half = {0.5}, int64[2] to = {0, -1}> {
        [stem] c = Conv(x, k, b)  h = Mul(c, half)  f = Reshape(h, to)  y = MatMul(f, w) }"""
    model = parsed(text, k=(4, 3, 3, 3), b=(4,), w=(144, 5))
    untouched = model.SerializeToString()
    facts = onnxq.inspect(model).to_dict()
    assert facts["inputs"] == [{"name": "x", "type": "float32", "shape": ["batch", 3, 8, 8]}]
    assert facts["outputs"] == [{"name": "y", "type": "float32", "shape": ["batch", None]}]
    assert (facts["opset"], facts["parameters"], facts["problems"]) == (17, 108 + 4 + 720, [])
    assert facts["size_by_type"] == {"float32": 4 * 833, "int64": 16}
    assert [list(layer.values()) for layer in facts["layers"]] == [
        ["stem", "Conv_0", "Conv", "fp32", 144 * 27],
        ["MatMul_0", "MatMul_0", "MatMul", "fp32", 720],
    ]
    assert facts["macs"] == 144 * 27 + 720
    assert "x is taken as [1, 3, 8, 8]" in facts["assumptions"][0]
    pinned = onnxq.inspect(model, shape="x=2,3,8,8")
    assert (pinned.macs, pinned.assumptions) == (2 * facts["macs"], [])
    assert model.SerializeToString() == untouched


PRODUCT = "t = MatMul(x, w)"
BODY = (
    "b (int64 i, bool go, float[] s) => (bool on, float[] t) { on = Identity(go) t = MatMul(s, w) }"
)
IF = f"""If(c) <then_branch = a () => (float[] u) {{ {PRODUCT} u = MatMul(t, w) }},
    else_branch = b () => (float[] e) {{ e = MatMul(x, w) }}>"""
SCAN = "Scan <num_scan_inputs = 1, body = b (float[] r) => (float[] t) { t = MatMul(r, w) }> (x)"
# The nodes, their count, and what must be said of it. x is [2,4,6], so a product with w takes 288.
GRAPHS = {
    "grouped": ("y = Conv <group = 2, strides = [2]> (x, k)", 2 * 4 * 2 * 6, ""),
    "transposed": ("y = ConvTranspose <strides = [2]> (x, k)", 48 * 6, ""),
    "gemm": ("f = Flatten <axis = 2> (x) y = Gemm <transA = 1> (f, f)", 6 * 6 * 8, ""),
    "constants": ("v = MatMul(w, w) y = MatMul(x, v)", 288, ""),
    "computed_shape": (
        "n = Size(x) m = Div(n, three) a = Range(three, m, three) f = Cast <to = 1> (a) "
        "y = MatMul(f, f)",
        5,
        "",
    ),
    "if": (f"h = {IF} y = MatMul(h, w)", 3 * 288, "costlier branch"),
    "loop": (f"h = Loop(three, c, x) <body = {BODY}> y = MatMul(h, w)", 4 * 288, ""),
    "while": (f'y = Loop("", c, x) <body = {BODY}>', 288, "one pass"),
    "scan": (f"h = {SCAN} y = MatMul(h, w)", 2 * 288, ""),
    "function": ("h = local.Twice(x, w) y = local.Twice(h, w)", 4 * 288, ""),
    "by_data": ("i = NonZero(x) f = Cast <to = 1> (i) y = MatMul(f, w)", 0, "1 of the 1 layers"),
    "einsum": ('y = Einsum <equation = "abc,cd->abd"> (x, w)', 0, "inside Einsum"),
    "contrib": ("g = com.microsoft.Gelu(x) y = com.microsoft.FusedMatMul(g, w)", 288, ""),
}
TWICE = """<domain: "local", opset_import: ["": 17]>
    Twice (a, m) => (c) { b = MatMul(a, m) c = MatMul(b, m) }"""


@pytest.mark.parametrize("name", GRAPHS)
def test_macs(name):
    nodes, macs, assumption = GRAPHS[name]
    text = f"g (float[2,4,6] x, bool c) => (float[] y) {{ {nodes} }} {TWICE}"
    model = parsed(text, w=(6, 6), k=(4, 2, 3), three=np.array(3))
    for domain in ("local", "com.microsoft"):
        model.opset_import.add(domain=domain, version=1)
    result = onnxq.inspect(model)
    assert result.macs == macs
    assert [assumption in line for line in result.assumptions] == [True] * bool(assumption)


def test_an_image_of_any_size_is_taken_as_a_usual_one():
    model = parsed("g (float[N,3,H,W] x) => (float[] y) { y = Conv(x, k) }", k=(2, 3, 5, 5))
    assert onnxq.inspect(model).macs == 2 * 220 * 220 * 75
    assert onnxq.inspect(model, shape="1,3,4,4").layers[0].macs is None


def counts(model):
    result = onnxq.inspect(model)
    return result.parameters, result.macs


@pytest.mark.parametrize("precision", ["int8", "fp8", "int4_weight", "bf16"])
def test_a_conversion_has_the_counts_of_its_original(precision):
    model, feeds = transformer()
    # Centering gives a bias to a layer that had none.
    result = onnxq.convert(model, precision=precision, data=feeds[:8], centering=False)
    assert counts(result.model) == counts(model)


def test_smoothing_factors_are_no_parameters():
    model = parsed("g (float[1,64,8] x) => (float[1,64,8] y) { y = MatMul(x, w) }", w=(8, 8))
    loud = np.float32([100, 1, 1, 1, 1, 1, 1, 1])
    result = onnxq.convert(
        model, precision="int8", data=[{"x": f["x"] * loud} for f in normal_feeds(x=(1, 64, 8))]
    )
    assert result.plan.steps["smoothing"]
    assert counts(result.model) == counts(model)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_onnx_runtimes_files_have_the_counts_of_their_original(form, tmp_path):
    model, feeds = transformer() if form == "dynamic" else residual_network()
    # Its quantizer gives each layer a bias of its own.
    for node in model.graph.node:
        if node.name in ("second", "third"):
            del node.input[2]
    original, path = counts(model), tmp_path / "theirs.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, per_channel=True)
    else:
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(model, path, Reader(feeds[:2]), layout, per_channel=True)
    assert counts(path) == original
    weighted = [x for x in onnxq.inspect(path).layers if x.name not in ("scores", "mix")]
    assert {layer.precision for layer in weighted} == {"int8"}


def test_a_fused_int4_product(tmp_path):
    model = parsed("g (float[3,64] x) => (float[3,8] y) { y = MatMul(x, w) }", w=(64, 8))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "fused.onnx")
    narrow = onnxq.convert(model, precision="int4_weight").model
    ort.InferenceSession(narrow.SerializeToString(), options)
    assert [(x.op, x.precision) for x in onnxq.inspect(path).layers] == [
        ("MatMulNBits", "int4_weight")
    ]
    assert counts(path) == counts(model)


def test_external_weights_are_never_read(tmp_path, monkeypatch):
    model, path = transformer()[0], tmp_path / "large.onnx"
    expected = onnxq.inspect(model)
    onnx.save(model, path, save_as_external_data=True, location="large.data")
    for reader in ("numpy", "tobytes", "__array__"):
        monkeypatch.setattr(ir.ExternalTensor, reader, lambda *_: pytest.fail("read a weight"))
    result = onnxq.inspect(path, target="tensorrt")
    assert (result.layers, result.size_by_type) == (expected.layers, expected.size_by_type)
    assert result.size_bytes == sum(file.stat().st_size for file in tmp_path.iterdir())
