"""Four-bit floats: built by TensorRT-RTX, run on OpenVINO, and read by every command."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures import openvino, tensorrt
from fixtures.digits import sqnr_db
from fixtures.generative import save_language_model, save_text
from fixtures.passes import ops
from graphs.judging import normal_feeds, parsed
from targets.networks import transformer, wide_layers

import onnxq
from onnxq.runtime.session import Runtime

ON_TENSORRT = [("nvfp4", "tensorrt"), ("nvfp4_weight", "tensorrt")]
ON_OPENVINO = [("nvfp4_weight", "openvino"), ("mxfp4_weight", "openvino")]


def mixed_network():
    """A Conv, and products of four axes, of an unseen width, of an odd one, and transposed."""
    text = """g (float[N,32,2,32] x) => (float[N,10] y) {
        [conv] c = Conv(x, k)  [deep] d = MatMul(c, deep_w)
        count = Shape <end = 1> (d)  sizes = Concat <axis = 0> (count, rest)  f = Reshape(d, sizes)
        [flat] g = Gemm <transB = 1> (f, flat_w, bias)  r = Relu(g)  [odd] y = MatMul(r, odd_w)
    }"""
    weights = {"k": (32, 32, 1, 1), "deep_w": (32, 2), "flat_w": (24, 128), "odd_w": (24, 10)}
    model = parsed(text, rest=np.array([-1]), bias=(24,), **weights)
    return model, normal_feeds(32, x=(1, 32, 2, 32))


def branches():
    text = """g (float[4,256] x, bool c) => (float[4,256] y) {
        h = Gemm <transB = 1> (x, turned)
        y = If(c) <
            then_branch = a () => (float[4,256] p) { p = MatMul(h, w) },
            else_branch = b () => (float[4,256] q) { n = Relu(h)  q = MatMul(n, w) }>
    }"""
    weight = np.random.default_rng(0).normal(0, 0.1, (256, 256)).astype(np.float32)
    feeds = [x | {"c": np.array(n % 2 > 0)} for n, x in enumerate(normal_feeds(32, x=(4, 256)))]
    return parsed(text, w=weight, turned=weight.T.copy()), feeds


NETWORKS = [transformer, mixed_network, branches]


def converted(network, precision, target, **flags):
    model, feeds = network()
    return onnxq.convert(model, precision=precision, target=target, data=feeds, **flags)


def emulated(model, feed):
    return Runtime().open_as_written(ir.from_proto(model), "it").run(feed)[0]


@pytest.mark.parametrize("precision", ["nvfp4", "nvfp4_weight"])
@pytest.mark.parametrize("network", NETWORKS)
def test_tensorrt_builds_it(network, precision):
    result = converted(network, precision, "tensorrt", gptq=False)
    tensorrt.assert_builds(result.model, network()[1][0])
    facts = onnxq.inspect(result.model, target="tensorrt")
    assert not facts.problems and facts.macs == onnxq.inspect(network()[0]).macs
    planned = {name: layer.precision for name, layer in result.plan.layers.items()}
    assert {layer.name: layer.precision for layer in facts.layers} == planned
    assert precision in planned.values() and result.evidence.sqnr_db > 10


@pytest.mark.parametrize("flags", [{}, {"fallback": "fp32"}, {"io_type": "fp16"}])
def test_the_engine_holds_four_and_a_half_bits_for_a_weight(flags):
    model = parsed("g (float[N,2048] x) => (float[N,2048] y) { y = MatMul(x, w) }", w=(2048, 2048))
    result = onnxq.convert(model, precision="nvfp4", target="tensorrt", **flags)
    sizes = onnxq.inspect(result.model).size_by_type
    assert sizes == {"float4e2m1": 2048**2 // 2, "float8e4m3fn": 2048**2 // 16, "float32": 8}
    assert any("outer scale of 1" in warning for warning in result.warnings)
    assert tensorrt.assert_builds(result.model) < 2048**2 * 6 / 8


@pytest.mark.parametrize(
    ("rows", "outputs", "expected"), [(2, 8, "nvfp4"), (1, 8, "nvfp4_weight"), (2, 1, "fp16")]
)
def test_no_operand_is_a_single_block(rows, outputs, expected):
    text = f"g (float[{rows},16] x) => (float[{rows},{outputs}] y) {{ [a] y = MatMul(x, w) }}"
    result = onnxq.convert(parsed(text, w=(16, outputs)), precision="nvfp4", target="tensorrt")
    assert result.plan.layers["a"].precision == expected
    tensorrt.assert_builds(result.model)


def test_the_dynamic_quantizer_reads_float16_with_no_cast():
    model = ir.from_proto(converted(transformer, "nvfp4", "tensorrt", gptq=False).model)
    sources = [node.inputs[0].dtype for node in model.graph if node.domain == "trt"]
    assert sources == [ir.DataType.FLOAT16] * 3


@pytest.mark.parametrize(("precision", "target"), ON_OPENVINO)
@pytest.mark.parametrize("network", NETWORKS)
def test_openvino_computes_what_the_stand_in_does(network, precision, target):
    result, feeds = converted(network, precision, target, gptq=False), network()[1]
    runnable = openvino.compiled(result.model, quantizes_inputs=False)
    for feed in feeds[-2:]:
        assert sqnr_db(emulated(result.model, feed), runnable(feed)[0]) > 90
    assert not onnxq.inspect(result.model, target=target).problems


@pytest.mark.parametrize(
    ("precision", "target", "expected"),
    [
        ("nvfp4", "tensorrt", ["fp16", "nvfp4_weight", "nvfp4", "fp16"]),
        (
            "mxfp4_weight",
            "openvino",
            ["int8_weight", "mxfp4_weight", "mxfp4_weight", "int8_weight"],
        ),
    ],
)
def test_other_layers_get_the_best_that_the_target_runs(precision, target, expected):
    result = onnxq.convert(mixed_network()[0], precision=precision, target=target)
    assert [layer.precision for layer in result.plan.layers.values()] == expected
    reasons = wide_layers(result)
    assert "only a product" in reasons["conv"] and "does not divide" in reasons["odd"]
    assert ("two or three axes" in reasons.get("deep", "")) == (precision == "nvfp4")


@pytest.mark.parametrize(("precision", "target"), [ON_TENSORRT[0], ON_OPENVINO[1]])
@pytest.mark.parametrize("network", [transformer, mixed_network])
def test_it_is_compared_and_replayed(network, precision, target, tmp_path):
    (model, feeds), plan, page = network(), tmp_path / "plan.json", tmp_path / "report.html"
    result = converted(network, precision, target, save_plan=plan)
    assert onnxq.convert(model, plan=plan, data=feeds).model == result.model
    comparison = onnxq.compare(model, result.model, data=feeds[-4:], html=page)
    narrow = [x.isolated.sqnr_db for x in comparison.layers if "fp4" in x.precision]
    assert not comparison.unmatched and narrow and all(12 < db < 40 for db in narrow)


@pytest.mark.parametrize(("precision", "target"), [ON_TENSORRT[0], ON_OPENVINO[1]])
def test_a_budget_is_met(precision, target):
    asked = converted(transformer, precision, target, gptq=False).evidence.sqnr_db + 3
    result = converted(transformer, precision, target, gptq=False, min_sqnr=asked)
    assert result.evidence.sqnr_db >= asked
    assert precision in [layer.precision for layer in result.plan.layers.values()]


@pytest.mark.parametrize(("precision", "target"), [*ON_TENSORRT, *ON_OPENVINO])
@pytest.mark.sweep
def test_a_language_model_is_converted(precision, target, tmp_path):
    folder, text = save_language_model(tmp_path / "float"), save_text(tmp_path / "text.txt")
    result = onnxq.convert(folder, precision=precision, target=target, data=text, samples=4)
    result.save(tmp_path / "out", force=True)
    assert result.evidence.kl < 1
    assert precision in {layer.precision for layer in onnxq.inspect(tmp_path / "out").layers}


def test_the_outer_scale_of_an_activation_leaves_room_for_larger_inputs():
    model = parsed("g (float[4,64] x) => (float[4,64] y) { y = MatMul(x, w) }", w=(64, 64))
    feeds = [{"x": 1e5 * feed["x"]} for feed in normal_feeds(32, x=(4, 64))]
    flags = {"precision": "nvfp4", "target": "tensorrt", "fallback": "fp32"}
    result, louder = onnxq.convert(model, data=feeds, **flags), {"x": 1.8 * feeds[-1]["x"]}
    assert "TRT_FP4DynamicQuantize" in ops(ir.from_proto(result.model))
    assert sqnr_db(emulated(model, louder), emulated(result.model, louder)) > 15


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"precision": "nvfp4"}, "no kernels for four-bit floats.*or --target tensorrt\\."),
        ({"precision": "nvfp4_weight", "target": "web"}, "--target tensorrt or openvino\\."),
        ({"precision": "nvfp4", "target": "openvino"}, "activations in blocks.*--target tensorrt"),
        ({"precision": "mxfp4_weight", "target": "tensorrt"}, "E8M0.*--target openvino\\."),
        ({"precision": "mxfp4_weight", "target": "qnn"}, "--target openvino\\."),
        ({"precision": "nvfp4", "target": "tensorrt", "block_size": 64}, "in blocks of 16\\."),
        ({"precision": "nvfp4", "target": "tensorrt", "max_opset": 21}, "needs opset 23"),
    ],
)
def test_a_target_that_lacks_it_says_why_and_which_has_it(flags, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert("absent.onnx", **flags)


def test_the_summary_says_that_the_figures_are_emulated(onnxq_cli, tmp_path):
    onnx.save(transformer()[0], tmp_path / "m.onnx")
    flags = ["--precision", "nvfp4", "--target", "tensorrt"]
    summary = onnxq_cli("convert", tmp_path / "m.onnx", *flags).stdout
    assert "which has no kernels for four-bit floats, and emulated them" in summary


def test_inspect_says_where_it_loads():
    result = converted(transformer, "mxfp4_weight", "openvino", gptq=False)
    facts = onnxq.inspect(result.model)
    assert [fit.target for fit in facts.runtimes if fit.status != "does not load"] == ["openvino"]
    assert facts.oldest_onnxruntime is None and isinstance(tensorrt.build(result.model), str)
