"""Files for onnxruntime-web, run under Node.js and in Chromium."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures import web
from fixtures.digits import DIGITS, pixels, sqnr_db
from fixtures.generative import HEADS, WIDTH, save_encoder_decoder, save_language_model, save_text
from graphs.judging import MIN_SQNR_DB, normal_feeds, parsed, session
from graphs.random_graphs import random_case
from targets.networks import residual_network, transformer

import onnxq
from onnxq.targets import web as target

PRECISIONS = ("fp32", "fp16", "int8", "int8_weight", "int4_weight")
DEFAULT_BUILD, GPU_BUILD = "ort.min.mjs", "ort.webgpu.min.mjs"


@pytest.fixture(scope="module")
def node():
    if lack := web.lack_of("node"):
        pytest.skip(lack)
    return web.HOST


@pytest.fixture(scope="module")
def pages():
    pytest.importorskip("playwright")
    if lack := web.lack_of("chromium"):
        pytest.skip(lack)
    with web.chromium() as page_of:
        yield {build: page_of(build) for build in (DEFAULT_BUILD, GPU_BUILD)}


@pytest.fixture
def gpu_pages(pages):
    if not all(page.has_webgpu for page in pages.values()):
        pytest.skip("needs Chromium's software adapter for WebGPU")
    return pages


def digits():
    return onnx.load(DIGITS), [{"input": image[None]} for image in pixels()[:32]]


def tied_table():
    """At an opset that WebGPU lacks, and with a last block that is partial."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1100, 72)).astype(np.float32)
    text = """g (int64[1,T] ids) => (float[1,T,1100] y) {
        x = Gather(table, ids) h = MatMul(x, w) s = Sum(h, x, x) r = Sin(s) y = MatMul(r, head)
    }"""
    model = parsed(text, 23, table=table, head=table.T.copy(), w=table[:72] / 30)
    return model, [{"ids": rng.integers(0, 1100, (1, 12))} for _ in range(32)]


def converted(network, precision, **flags):
    model, feeds = network
    flags |= {"precision": precision, "target": "web", "data": feeds[:-8], "gptq": False}
    return onnxq.convert(model, **flags).model


def check_on(host, network, model, precision, provider="wasm"):
    """It must be as close to float32 there as on ONNX Runtime, on samples that were held out."""
    original, feeds = network
    runners = session(original), session(model), web.session(host, model, provider)
    names = [output.name for output in original.graph.output]
    expected, on_ort, on_web = (
        np.concatenate([np.ravel(x) for feed in feeds[-4:] for x in runner.run(names, feed)])
        for runner in runners
    )
    runners[-1].close()
    with np.errstate(divide="ignore"):
        least_db = np.clip(sqnr_db(expected, on_ort) - 3, MIN_SQNR_DB[precision], 80)
        assert sqnr_db(expected, on_web) >= least_db


def ops_of(model):
    return [node.op_type for node in ir.from_proto(model).graph.all_nodes()]


def messages(model):
    return " ".join(problem.message for problem in onnxq.inspect(model, target="web").problems)


@pytest.mark.parametrize("precision", PRECISIONS[1:])
@pytest.mark.parametrize("network", [residual_network, tied_table])
@pytest.mark.sweep
def test_each_precision_runs_under_node(node, network, precision):
    model = converted(network(), precision)
    assert "Sum" not in ops_of(model)
    check_on(node, network(), model, precision)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_runs_under_node(node, seed):
    network, precision = random_case(seed), PRECISIONS[1 + seed % 4]
    flags = {"fallback": "fp16"} if seed % 8 > 4 else {}
    model = converted(network, precision, **flags)
    assert "Sum" not in ops_of(model)
    check_on(node, network, model, precision)


@pytest.mark.sweep
def test_a_norm_between_casts_needs_no_sum(node):
    text = """g (float[2,32] x) => (float[2,32] y) {
        h = MatMul(x, w) m = ReduceMean<axes=[-1]>(h) c = Sub(h, m) p = Pow(c, two)
        v = ReduceMean<axes=[-1]>(p) e = Add(v, tiny) r = Sqrt(e) n = Div(c, r) g = Mul(n, gain)
        b = Add(g, gain) y = MatMul(b, w)
    }"""
    numbers = {"two": np.array(2, np.float32), "tiny": np.array(1e-12, np.float32)}
    model = parsed(text, 14, w=(32, 32), gain=(32,), **numbers)
    network = model, [{"x": 300 * feed["x"]} for feed in normal_feeds(x=(2, 32))]
    half = converted(network, "fp16")
    assert "LeakyRelu" in ops_of(half) and "Sum" not in ops_of(half)
    check_on(node, network, half, "fp16")


@pytest.mark.usefixtures("no_promotion")
def test_a_tied_table_is_stored_once_and_compares():
    original, feeds = network = tied_table()
    model = converted(network, "int4_weight")
    assert model.ByteSize() < 1100 * 72 and ops_of(model).count("MatMulNBits") == 2
    assert model.opset_import[0].version == 21
    assert sum(x.name.endswith("/outer") for x in model.graph.initializer) == 1
    assert not onnxq.compare(original, model, data=feeds[-4:]).unmatched


@pytest.mark.sweep
def test_a_plan_replays_and_a_budget_is_met(tmp_path):
    model, feeds = transformer()
    flags = {"precision": "int4_weight", "target": "web", "data": feeds, "gptq": False}
    result = onnxq.convert(model, min_sqnr=22, save_plan=tmp_path / "plan.json", **flags)
    assert result.evidence.sqnr_db >= 22
    assert 0 < ops_of(result.model).count("MatMulNBits") < 5
    assert onnxq.convert(model, plan=tmp_path / "plan.json", data=feeds).model == result.model


def test_weights_that_would_not_fit_as_floats_stay_narrow(monkeypatch):
    assert "DequantizeLinear" not in ops_of(converted(transformer(), "int8_weight"))
    monkeypatch.setattr(target, "_MOST_FOLDED_WEIGHTS", 1000)
    assert ops_of(converted(transformer(), "int8_weight")).count("DequantizeLinear") == 5


@pytest.mark.sweep
def test_external_data_loads(node, tmp_path):
    network = transformer()
    model = converted(network, "int4_weight")
    expected = session(model).run(None, network[1][0])[0]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    [actual] = web.session(node, tmp_path / "m.onnx").run(None, network[1][0])
    assert sqnr_db(expected, actual) > 80


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["int8", "int4_weight"])
def test_a_language_model_runs_with_its_cache(node, tmp_path, precision):
    folder, text = save_language_model(tmp_path / "float"), save_text(tmp_path / "text.txt")
    flags = {"precision": precision, "target": "web", "data": text, "samples": 4}
    onnxq.convert(folder, **flags).save(tmp_path / "web")
    model = onnx.load(tmp_path / "web/model.onnx")
    assert "Attention" not in ops_of(model)
    past = [x.name for x in model.graph.input if x.name.startswith("past")]
    names = ["logits", *(name.replace("past_key_values", "present") for name in past)]

    def last_logits(runner):
        caches = [np.zeros((1, HEADS, 0, WIDTH // HEADS), np.float32)] * len(past)
        for tokens in ([5, 9, 700], [3], [44]):
            feed = {"input_ids": np.array([tokens]), **dict(zip(past, caches, strict=True))}
            logits, *caches = runner.run(names, feed)
        return logits

    assert sqnr_db(last_logits(session(model)), last_logits(web.session(node, model))) > 30


@pytest.mark.sweep
def test_attention_is_spelled_out_in_the_branches_of_a_merged_decoder(node, tmp_path):
    folder = save_encoder_decoder(tmp_path / "float", takes_sound=False)
    flags = {"data": save_text(tmp_path / "text.txt"), "samples": 2}
    result = onnxq.convert(folder, precision="fp32", target="web", **flags)
    result.save(tmp_path / "web")
    assert result.evidence.sqnr_db > MIN_SQNR_DB["fp32"]
    merged = onnx.load(tmp_path / "web/decoder_model_merged.onnx")
    assert "If" in ops_of(merged) and "Attention" not in ops_of(merged)
    web.session(node, merged)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"precision": "fp8"}, "takes no fp8: WebGPU has no float8.*int4_weight"),
        ({"precision": "fp8_weight"}, "float8"),
        ({"precision": "bf16"}, "bfloat16 kernels"),
        ({"precision": "int4_weight", "block_size": 24}, "is 24.*16 or 32"),
    ],
)
def test_what_it_cannot_take_is_refused_before_the_model_is_read(flags, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert("absent.onnx", target="web", **flags)


def one_node(nodes, opset=21, ir_version=10, kind="float", **weights):
    model = parsed(f"g ({kind}[1,2,4,16] x) => (float[N,C,H,W] y) {{{nodes}}}", opset, **weights)
    model.ir_version = ir_version
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_node("h = Cast<to=16>(x) r = Relu(h) y = Cast<to=1>(r)"), "no type bfloat16"),
        (one_node("y = Relu(x)", opset=27), "opsets 1 to 26"),
        (one_node("y = Relu(x)", ir_version=14), "IR version 13"),
    ],
    ids=["bf16", "opset", "ir"],
)
@pytest.mark.sweep
def test_what_inspect_calls_refused_does_not_load(node, model, message):
    assert onnxq.inspect(model, target="web").is_refused and message in messages(model)
    with pytest.raises(RuntimeError):
        web.session(node, model)


@pytest.mark.parametrize("versions", [{"opset": 27}, {"ir_version": 14}])
@pytest.mark.sweep
def test_a_conversion_mends_versions_that_are_too_new(node, versions):
    model = onnxq.convert(one_node("y = Relu(x)", **versions), precision="fp32", target="web").model
    assert not messages(model)
    assert web.session(node, model).run(None, {"x": np.ones((1, 2, 4, 16), np.float32)})[0].all()


def test_weights_past_its_memory_are_refused(monkeypatch):
    monkeypatch.setattr("onnxq.targets.web.rules._MEMORY_BYTES", 1000)
    assert "4 GB" in messages(residual_network()[0])


@pytest.mark.sweep
@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_each_precision_runs_in_chromium(pages, precision):
    model = converted(digits(), precision)
    for page in pages.values():
        check_on(page, digits(), model, precision)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["int8_weight", "int4_weight"])
@pytest.mark.parametrize(
    ("network", "on_cpu"), [(residual_network, set()), (tied_table, {"Gather", "Cast"})]
)
def test_narrow_weights_run_on_webgpu(gpu_pages, network, on_cpu, precision):
    model = converted(network(), precision)
    # The look-up in bytes, and in int8 the Cast of the ids for the look-up of the scales.
    lacks = re.findall(r"WebGPU has no (\S+)", messages(model))
    expected = ["look-up", "int64"] if precision == "int8_weight" else ["look-up"]
    assert lacks == (expected if on_cpu else [])
    for page in gpu_pages.values():
        assert set(page.left_to_cpu(model)) == on_cpu
        check_on(page, network(), model, precision, "webgpu")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("nodes", "settings", "falls_back"),
    [
        ("y = Sum(x, x)", {}, (True, True)),
        ("y = Add(x, x)", {}, (False, False)),
        ("y = Round(x)", {}, (True, True)),
        ("y = Softplus(x)", {}, (True, False)),
        ("y = Sin(x)", {"opset": 22}, (True, True)),
        ("y = Sin(x)", {}, (False, False)),
        ("r = Round(w) y = Mul(x, r)", {"w": (16,)}, (False, False)),
        ("s = Shape(x) t = Abs(s) y = Reshape(x, t)", {}, (False, False)),
        ("y = DequantizeLinear(x, w)", {"kind": "int16", "w": ()}, (True, True)),
        ("y = DequantizeLinear(x, w)", {"kind": "int8", "w": ()}, (False, False)),
        ("q = QuantizeLinear(x, w) y = DequantizeLinear(q, w)", {"w": ()}, (True, True)),
    ],
)
def test_inspect_foresees_what_webgpu_leaves_to_the_cpu(gpu_pages, nodes, settings, falls_back):
    model = one_node(nodes, **settings)
    assert tuple(bool(page.left_to_cpu(model)) for page in gpu_pages.values()) == falls_back
    problems = [x for x in onnxq.inspect(model, target="web").problems if x.severity != "wrong"]
    assert [(x.severity, x.falls_back) for x in problems] == [("slow", True)] * falls_back[0]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("nodes", "weights", "build", "message"),
    [
        ("y = Conv(x, w)", {"w": (2, 2, 1, 1)}, DEFAULT_BUILD, "no kernel_shape"),
        (
            "y = com.microsoft.MatMulNBits<K=16, N=4, bits=8, block_size=16>(x, w, s)",
            {"w": np.ones((4, 1, 16), np.uint8), "s": (4, 1)},
            DEFAULT_BUILD,
            "8-bit MatMulNBits",
        ),
        (
            "v = Cast<to=1>(w) y = Mul(x, v)",
            {"w": np.ones(16, ml_dtypes.int4)},
            GPU_BUILD,
            "no Cast of int4",
        ),
    ],
)
def test_inspect_foresees_what_one_build_fails_on(gpu_pages, nodes, weights, build, message):
    model, feed = one_node(nodes, **weights), {"x": np.ones((1, 2, 4, 16), np.float32)}
    assert message in messages(model)
    [other] = (page for name, page in gpu_pages.items() if name != build)
    assert web.session(other, model, "webgpu").run(None, feed)[0].any()
    with pytest.raises(RuntimeError):
        web.session(gpu_pages[build], model, "webgpu").run(None, feed)


def three_tables():
    """The embeddings of BERT, as PyTorch exports them."""
    text = """g (int64[1,T] ids, int64[1,T] parts) => (float[1,T,64] y) {
        length = Shape<start=1>(parts) positions = Slice(counting, start, length)
        a = Gather(words, ids) b = Gather(kinds, parts) c = Gather(places, positions) s = Add(a, b)
        t = Add(s, c) n = LayerNormalization(t, gain) y = MatMul(n, w)
    }"""
    tables = dict.fromkeys(("kinds", "places"), (1024, 64))
    tables |= {"words": (1100, 64), "counting": np.arange(16), "start": np.array([0])}
    feeds = [feed | {"parts": feed["ids"] % 2} for feed in transformer()[1]]
    return parsed(text, gain=(64,), w=(64, 64), **tables), feeds


def web_status(model):
    return {fit.target: fit.status for fit in onnxq.inspect(model).runtimes}["web"]


@pytest.mark.sweep
@pytest.mark.parametrize("network", [digits, transformer, three_tables])
def test_int8_is_right_on_every_backend(gpu_pages, network):
    model = converted(network(), "int8")
    assert web_status(model).startswith("runs")
    for page in gpu_pages.values():
        for provider in ("wasm", "webgpu"):
            check_on(page, network(), model, "int8", provider)


def cpu_file(network):
    model, feeds = network()
    flags = {"precision": "int8", "data": feeds, "full_integer": network is digits}
    return onnxq.convert(model, max_opset=21, gptq=False, **flags).model, feeds[0]


def small_file(nodes, shape=(1, 2, 4, 64), **weights):
    text = f"g (float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y) {{{nodes}}}"
    model = parsed(text, 21, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, normal_feeds(1, x=shape)[0]


_PACKED = "y = com.microsoft.MatMulNBits<K=64, N=4, bits=4, block_size={}>(x, w, s)"
_POINTS, _CUBE = np.arange(128, dtype=np.uint8), (1, 2, 3, 3, 3)
OLDER_GPU_FILES = {
    "static ranges": (True, lambda: cpu_file(digits)),
    "a shared input": (True, lambda: cpu_file(transformer)),
    "two uploads": (
        True,
        lambda: small_file("a = Round(x) b = Sign(x) c = Sin(a) d = Cos(b) y = Add(c, d)"),
    ),
    "uploads in turn": (
        False,
        lambda: small_file("a = Round(x) b = Sin(a) c = Sign(b) y = Cos(c)"),
    ),
    "large blocks": (
        True,
        lambda: small_file(_PACKED.format(64), w=_POINTS.reshape(4, 1, 32), s=(4, 1)),
    ),
    "small blocks": (
        False,
        lambda: small_file(_PACKED.format(32), w=_POINTS.reshape(4, 2, 16), s=(4, 2)),
    ),
    "groups in 3-D": (
        True,
        lambda: small_file(
            "y = Conv<group=2, kernel_shape=[2,2,2]>(x, w)", _CUBE, w=(4, 1, 2, 2, 2)
        ),
    ),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", OLDER_GPU_FILES)
def test_inspect_foresees_what_the_default_build_gets_wrong(gpu_pages, name):
    is_wrong, make = OLDER_GPU_FILES[name]
    model, feed = make()
    [want] = session(model).run(None, feed)
    [got] = web.session(gpu_pages[DEFAULT_BUILD], model, "webgpu").run(None, feed)
    assert (np.abs(got - want).mean() > 0.1 * np.abs(want).mean()) == is_wrong
    assert (web_status(model) == "answers wrongly") == is_wrong


def test_a_fault_of_one_backend_that_no_form_avoids_is_a_warning():
    model, _ = OLDER_GPU_FILES["groups in 3-D"][1]()
    [warning] = onnxq.convert(model, precision="fp32", target="web").warnings
    assert "default build misreads a grouped 3-D Conv" in warning


@pytest.mark.parametrize("network", [digits, transformer, three_tables])
def test_the_forms_for_webgpu_compare_layer_by_layer(network):
    model, feeds = network()
    result = converted(network(), "int8")
    assert web_status(result).startswith("runs")
    comparison = onnxq.compare(model, result, data=feeds[-4:])
    assert not comparison.unmatched
    assert min(x.isolated.sqnr_db for x in comparison.layers if x.precision == "int8") > 20


@pytest.mark.sweep
def test_float8_is_refused_since_the_build_for_webgpu_does_not_load_it(pages):
    model = onnxq.convert(transformer()[0], precision="fp8_weight").model
    assert onnxq.inspect(model, target="web").is_refused and "no type float8" in messages(model)
    with pytest.raises(RuntimeError, match="ERROR_CODE: 9"):
        web.session(pages[GPU_BUILD], model)
