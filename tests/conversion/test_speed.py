"""The forms that make a file fast, and the cost rule that chooses among them. Nothing is timed."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from fixtures.digits import sqnr_db
from graphs.judging import check_conversion, normal_feeds, parsed

import onnxq
from onnxq.conversion.planning import scheme
from onnxq.conversion.steps import arithmetic

GATES = {
    "silu": "g = Sigmoid(c) h = Mul(c, g)",
    "hard_swish": "h = HardSwish(c)",
    "spelled_hard_swish": "g = HardSigmoid(c) h = Mul(c, g)",
    "squeeze_and_excite": """m = ReduceMean<axes=[2,3]>(c) e = Conv(m, w) g = Sigmoid(e)
        h = Mul(c, g)""",
    "residual": "e = Conv(c, w) s = Add(c, e) h = Relu(s)",
    "resize": 'h = Resize<mode="nearest">(c, "", twice)',
    "slice_and_concat": """a = Slice(c, zero, four, one) b = Slice(c, four, eight, one)
        h = Concat<axis=1>(b, a)""",
}


@pytest.fixture(params=["avx2", "avx512", "vnni"])
def any_cpu(request, monkeypatch):
    monkeypatch.setattr(scheme, "cpu_kind", lambda: request.param)


@pytest.fixture
def kernels(tmp_path):
    """Return the operators that a default session runs."""

    def read(model):
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        options.log_severity_level = 4
        ort.InferenceSession(model.SerializeToString(), options)
        return [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]

    return read


def between_convolutions(nodes):
    text = f"""g (float[1,8,12,12] x) => (float[1,8,H,W] y) <
        int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] four = {{4}}, int64[1] eight = {{8}},
        float[4] twice = {{1,1,2,2}}
    > {{ c = Conv(x, first, bias) {nodes} y = Conv(h, last) }}"""
    weights = dict.fromkeys(("first", "w", "last"), (8, 8, 1, 1))
    return parsed(text, bias=(8,), **weights), normal_feeds(x=(1, 8, 12, 12))


def stack(channels, size, group):
    nodes = " ".join(
        f"c{i} = Conv<pads=[1,1,1,1], group={group}>(h{i}, w{i}) h{i + 1} = HardSwish(c{i})"
        for i in range(2)
    )
    shape = (1, channels, size, size)
    text = f"g (float{list(shape)} h0) => (float{list(shape)} h2) {{{nodes}}}"
    weights = {f"w{i}": (channels, channels // group, 3, 3) for i in range(2)}
    return parsed(text, **weights), normal_feeds(8, h0=shape)


def encoder(reader):
    text = f"""g (float[N,T,32] x) => (float[N,32] y) <
        int64[4] heads = {{0,0,4,8}}, int64[3] whole = {{0,0,32}}, int64 first = {{0}},
        float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}
    > {{
        q = MatMul(x, wq)  qs = Reshape(q, heads)  qt = Transpose <perm = [0,2,1,3]> (qs)
        k = MatMul(x, wk)  ks = Reshape(k, heads)  kt = Transpose <perm = [0,2,3,1]> (ks)
        v = MatMul(x, wv)  vs = Reshape(v, heads)  vt = Transpose <perm = [0,2,1,3]> (vs)
        p = MatMul(qt, kt)  s = Div(p, root)  a = Softmax(s)  m = MatMul(a, vt)
        mt = Transpose <perm = [0,2,1,3]> (m)  mixed = Reshape(mt, whole)  h = Add(x, mixed)
        u = MatMul(h, up)  b = Add(u, bias)
        d = Div(b, root)  e = Erf(d)  f = Add(e, one)  t = Mul(b, f)  g = Mul(t, half)
        o = MatMul(g, down)  y = {reader}
    }}"""
    weights = dict.fromkeys(("wq", "wk", "wv", "up", "down"), (32, 32))
    return parsed(text, bias=(32,), **weights), normal_feeds(x=(2, 6, 32))


def precisions(result):
    return {layer.precision for layer in result.plan.layers.values()}


@pytest.mark.parametrize("nodes", GATES.values(), ids=GATES)
def test_integers_run_from_one_convolution_to_the_next(nodes, kernels):
    result = check_conversion(*between_convolutions(nodes), "int8", 22, full_integer=True)
    run = kernels(result.model)
    assert run.count("QuantizeLinear") == run.count("DequantizeLinear") == 1
    assert not result.to_dict()["float_islands"]


def test_what_stays_float_between_integer_layers_is_named():
    model, feeds = between_convolutions("t = Tanh(c) h = Softplus(t)")
    [island] = check_conversion(model, feeds, "int8").to_dict()["float_islands"]
    assert (sorted(island["ops"]), island["values"]) == (["Softplus", "Tanh"], 2 * 8 * 12 * 12)


def test_depthwise_layers_keep_float_arithmetic(any_cpu, kernels):
    model, feeds = stack(32, 96, group=32)
    result = check_conversion(model, feeds, "int8")
    assert {(x.precision, x.reason_code) for x in result.plan.layers.values()} == {
        ("int8_weight", "speed")
    }
    assert not {"QuantizeLinear", "DequantizeLinear", "Cast"} & {*kernels(result.model)}
    assert precisions(check_conversion(model, feeds, "int8", full_integer=True)) == {"int8"}


def test_dense_layers_compute_in_integers(any_cpu):
    assert precisions(check_conversion(*stack(128, 28, group=1), "int8")) == {"int8"}


def test_a_plan_keeps_its_arithmetic_on_another_cpu(monkeypatch):
    model, feeds = stack(32, 96, group=32)
    monkeypatch.setattr(scheme, "cpu_kind", lambda: "avx2")
    first = onnxq.convert(model, precision="int8", data=feeds)
    monkeypatch.setattr(scheme, "cpu_kind", lambda: "other")
    assert precisions(onnxq.convert(model, precision="int8", data=feeds)) == {"int8"}
    assert onnxq.convert(model, plan=first.plan, data=feeds).model == first.model


@pytest.mark.parametrize(
    ("times", "flags", "expected"),
    [
        ([2, 1], {}, "int8"),
        ([1.03, 1], {}, "int8_weight"),
        ([2, 1], {"cpu": "avx2"}, "int8_weight"),
        ([1, 2], {"cpu": "arm"}, "int8"),
    ],
)
def test_a_clear_timing_overrules_the_rule_unless_a_cpu_is_named(
    monkeypatch, times, flags, expected
):
    monkeypatch.setattr(scheme, "cpu_kind", lambda: "avx2")
    monkeypatch.setattr(arithmetic, "_FEWEST_MACS", 0)
    monkeypatch.setattr(arithmetic, "latency_ms", lambda *_: times)
    model, feeds = stack(32, 96, group=32)
    result = onnxq.convert(model, precision="int8", data=feeds, **flags)
    assert precisions(result) == {expected}
    assert result.to_dict()["cpu"] == flags.get("cpu", "avx2")
    monkeypatch.setattr(arithmetic, "latency_ms", lambda *_: times[::-1])
    assert onnxq.convert(model, plan=result.plan, data=feeds).model == result.model


def test_the_models_that_are_timed_get_the_kernels_of_real_ones(monkeypatch, kernels):
    text = """g (float[1,8,12,12] x) => (float[1,8,12,12] y) <float low = {0}, float high = {6}>
        { c = Conv(x, first) h = Clip(c, low, high) y = Conv(h, last) }"""
    model, timed, rough = parsed(text, first=(8, 8, 1, 1), last=(8, 8, 1, 1)), [], arithmetic._rough
    monkeypatch.setattr(scheme, "cpu_kind", lambda: "other")
    monkeypatch.setattr(arithmetic, "_FEWEST_MACS", 0)
    monkeypatch.setattr(arithmetic, "latency_ms", lambda *_: [1, 2])
    monkeypatch.setattr(arithmetic, "_rough", lambda *x: timed.append(rough(*x)) or timed[-1])
    result = onnxq.convert(model, precision="int8", data=normal_feeds(x=(1, 8, 12, 12)))
    assert kernels(ir.to_proto(timed[0].model)) == kernels(result.model)
    assert "Clip" not in kernels(result.model)


def test_tuning_is_refused_for_another_cpu(monkeypatch):
    monkeypatch.setattr(scheme, "cpu_kind", lambda: "avx2")
    model, feeds = stack(4, 8, group=1)
    with pytest.raises(onnxq.OnnxqError, match="says nothing of --cpu arm"):
        onnxq.convert(model, precision="int8", data=feeds, cpu="ARM", tune=True)


@pytest.mark.parametrize(("times", "expected"), [([1, 2], "int8_weight"), ([2, 1], "int8")])
def test_tuning_takes_the_faster_whatever_the_rule_says(any_cpu, monkeypatch, times, expected):
    monkeypatch.setattr("onnxq.analysis.speed.latency_ms", lambda *_: times)
    result = check_conversion(*stack(32, 96, group=32), "int8", tune=True)
    assert precisions(result) == {expected}


@pytest.mark.parametrize(
    ("reader", "slices"),
    [("Gather<axis=1>(o, first)", 2), ("ReduceMean<axes=[1], keepdims=0>(o)", 0)],
)
def test_a_transformer_is_lowered(reader, slices, kernels):
    model, feeds = encoder(reader)
    result = check_conversion(model, feeds, "int8")
    run = kernels(result.model)
    assert not {"MatMul", "MatMulInteger", "Softmax", "Erf", "Transpose"} & {*run}
    assert (run.count("Attention"), run.count("Slice")) == (1, slices)
    assert onnxq.convert(model, plan=result.plan, data=feeds[:14]).model == result.model
    before, after = (onnxq.inspect(x, shape="x=1,6,32").macs for x in (model, result.model))
    assert after < before if slices else after == before


def test_tokens_get_a_measured_range_however_their_heads_are_joined():
    text = """g (float[1,4,T,8] x) => (float[T,32] y) <int64[2] rows = {-1,32}> {
        t = Transpose<perm=[0,2,1,3]>(x) r = Reshape(t, rows) y = Gemm(r, w)
    }"""
    result = check_conversion(parsed(text, w=(32, 32)), normal_feeds(x=(1, 4, 6, 8)), "int8")
    assert [rounding.is_dynamic for rounding in result.plan.activations.values()] == [True]


@pytest.mark.parametrize("flags", [{"activations": "static"}, {"target": "openvino"}], ids=str)
def test_stored_ranges_stay_portable(flags):
    result = check_conversion(*encoder("Gather<axis=1>(o, first)"), "int8", 10, **flags)
    written = {node.op_type for node in result.model.graph.node}
    assert not {"Attention", "MatMulInteger"} & written and result.opset == 17
    assert ("Slice" in written) == ("target" in flags)  # OpenVINO gains from pruned rows.


@pytest.mark.parametrize("precision", ["int8_weight", "int4_weight"])
def test_narrow_weights_are_restored_once_or_never(precision, kernels):
    text = """g (float[N,32,4,4] x) => (float[N,64] y) {
        c = Conv(x, k) f = Flatten(c) h = Gemm<transB=1>(f, first, b) y = MatMul(h, second)
    }"""
    model = parsed(text, k=(8, 32, 1, 1), first=(64, 128), b=(64,), second=(64, 64))
    run = kernels(check_conversion(model, normal_feeds(x=(1, 32, 4, 4)), precision).model)
    assert run.count("MatMulNBits") == 2 and not {"DequantizeLinear", "Cast", "Mul"} & {*run}


def test_range_search_gives_way_where_the_rare_values_are_the_signal():
    """As in a detector, the head answers only to the peaks, which the search would clip."""
    text = """g (float[1,4,48,48] x) => (float[1,1,1,1] y) {
        c = Conv(x, first) r = Relu(c) h = Conv(r, second) y = GlobalMaxPool(h)
    }"""
    model = parsed(text, first=(8, 4, 1, 1), second=np.ones((1, 8, 1, 1), np.float32))
    feeds = [{"x": np.clip(x["x"] ** 3, -30, 30)} for x in normal_feeds(96, x=(1, 4, 48, 48))]
    checked, unchecked, unsearched = (
        onnxq.convert(model, precision="int8", data=feeds, samples=48, **flags).evidence.sqnr_db
        for flags in ({}, {"loss": "mse"}, {"range_search": False})
    )
    assert checked > unchecked + 1 and checked > unsearched - 0.5


def test_advice_stops_when_its_share_of_the_time_is_spent(monkeypatch):
    text = "g (float[4,32] x) => (float[4,32] y) { a = MatMul(x, u) y = MatMul(a, v) }"
    flags = {
        "precision": "fp8",
        "fp8_params": "F152,F152,12,12",
        "data": normal_feeds(64, x=(4, 32)),
    }
    model = parsed(text, u=(32, 32), v=(32, 32))
    assert "search for the layers" not in onnxq.convert(model, **flags).warnings[-1]
    for name in ("_SHARE", "_LEAST_S"):
        monkeypatch.setattr(f"onnxq.conversion.budgeting.skipping.{name}", 0)
    assert "search for the layers" in onnxq.convert(model, **flags).warnings[-1]


@pytest.mark.parametrize("terms", [64, 1024])
def test_fp16_for_arm_is_judged_with_the_error_of_float16_sums(monkeypatch, terms):
    monkeypatch.setattr("onnxq.runtime.session.cpu_kind", lambda: "avx2")
    model = parsed(
        f"g (float[4,{terms}] x) => (float[4,32] y) {{ y = MatMul(x, u) }}", u=(terms, 32)
    )
    feeds, weight = (
        normal_feeds(32, x=(4, terms)),
        onnx.numpy_helper.to_array(model.graph.initializer[0]),
    )
    rows, sums = np.concatenate([feed["x"] for feed in feeds]), np.float16(0)
    for column, row in zip(rows.astype("f2").T, weight.astype("f2"), strict=True):
        sums = (sums + np.outer(column.astype("f4"), row)).astype("f2")
    result = onnxq.convert(model, precision="fp16", cpu="arm", data=feeds)
    assert result.evidence.sqnr_db == pytest.approx(sqnr_db(rows @ weight, sums), abs=1.5)


@pytest.mark.parametrize(
    ("op", "opset", "stays"),
    [("MaxPool", 11, True), ("MaxPool", 12, False), ("AveragePool", 19, True)],
)
def test_a_pool_that_arm_would_not_load_stays_float32(op, opset, stays):
    text = f"""g (float[1,4,8,8] x) => (float[1,4,7,7] y)
        {{ c = Conv(x, v) p = {op}<kernel_shape=[2,2]>(c) y = Conv(p, v) }}"""
    model = parsed(text, opset, v=(4, 4, 1, 1))
    result = check_conversion(model, normal_feeds(x=(1, 4, 8, 8)), "fp16")
    assert any("ARM" in reason for reason in result.plan.float32.values()) == stays
