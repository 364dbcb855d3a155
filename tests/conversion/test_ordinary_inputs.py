"""Missing values, optional inputs, columns of unlike scale, and class numbers."""

import numpy as np
import onnx
import pytest
from fixtures.digits import sqnr_db
from fixtures.models import parsed
from graphs.judging import session

import onnxq


def normal(seed, *shape, size=1.0):
    return np.float32(np.random.default_rng(seed).normal(0, size, shape))


def network(inputs, start, **weights):
    """`start` makes `h`, of 64 channels."""
    return parsed(
        f"""g ({inputs}) => (float[N,4] y) {{ {start}
            r = Relu(h)  m = MatMul(r, u)  t = Relu(m)  y = MatMul(t, v) }}""",
        u=normal(1, 64, 64, size=0.2),
        v=normal(2, 64, 4, size=0.2),
        **weights,
    )


def kept_db(model, result, feed):
    want, got = (session(one).run(None, feed)[0] for one in (model, result.model))
    return sqnr_db(want - want.mean(0), got - want.mean(0))


W, X = normal(0, 8, 64, size=0.4), normal(3, 200, 8)
GAPS = np.where(normal(4, 200, 8) > 1.5, np.float32("nan"), X)
IMPUTERS = {
    "before": "n = IsNaN(x)  k = Where(n, zero, x)  h = MatMul(k, w)",
    "after": "p = MatMul(x, w)  n = IsNaN(p)  h = Where(n, zero, p)",
}


@pytest.mark.parametrize("place", IMPUTERS)
def test_a_model_that_imputes_takes_nan_in_every_command(place, tmp_path):
    model = network("float[N,8] x", IMPUTERS[place], w=W, zero=np.float32(0))
    result = onnxq.convert(model, data=GAPS, precision="int8", html=tmp_path / "page.html")
    assert kept_db(model, result, {"x": GAPS}) > 25
    assert onnxq.compare(model, result.model, data=GAPS, all=True).sqnr_db > 25
    assert onnxq.eval(model, result.model, data=GAPS).models[1].sqnr_db > 25


@pytest.mark.parametrize("start", ["h = MatMul(x, w)", "h = Gemm(x, w)"])
def test_nan_that_reaches_an_output_is_refused(start):
    model, data = network("float[N,8] x", start, w=W), np.where(X[7, 0] == X, np.nan, X)
    with pytest.raises(onnxq.OnnxqError, match="sample 7: input 'x' got NaN"):
        onnxq.convert(model, data=data, precision="int8")
    with pytest.raises(onnxq.OnnxqError, match="sample 7: input 'x' got NaN"):
        onnxq.eval(model, data=data)


def adapted():
    return network(
        "float[N,8] x, float[8,R] down, float[R,64] up, float[64] gain",
        "p = Gemm(x, w)  q = Mul(p, gain)  a = MatMul(x, down)  b = MatMul(a, up)  h = Add(q, b)",
        w=W,
        down=normal(0, 8, 0),
        up=normal(0, 0, 64),
        gain=np.ones(64, np.float32),
    )


ADAPTER = {"down": normal(5, 8, 3), "up": normal(6, 3, 64), "gain": 3 + normal(7, 64)}


def optional(result):
    return [x.name for x in session(result.model).get_overridable_initializers()]


@pytest.mark.parametrize(
    ("options", "least_db"),
    [
        ({"precision": "int8", "data": X}, 25),
        ({"precision": "int8", "data": {"x": X} | ADAPTER}, 15),
        ({"precision": "int8", "data": [{"x": x} | ADAPTER for x in X[:9, None]] + [*X[:40]]}, 15),
        ({"precision": "fp8", "data": X}, 15),
        ({"precision": "int4_weight", "data": X}, 12),
        ({"precision": "int8_weight"}, 30),
        ({"precision": "fp16", "outputs": ["y"]}, 50),
    ],
)
def test_an_input_with_a_default_stays_optional(options, least_db):
    result = onnxq.convert(adapted(), **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert optional(result) == [*ADAPTER] and not any("default" in x for x in result.warnings)
    assert min(kept_db(adapted(), result, {"x": X} | x) for x in ({}, ADAPTER)) > least_db


def test_compare_and_eval_feed_the_optional_inputs_of_a_file(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, **ADAPTER)
    result = onnxq.convert(adapted(), precision="int8_weight", data=tmp_path / "data.npz")
    compared = onnxq.compare(adapted(), result.model, data=tmp_path / "data.npz", samples=200)
    want, got = (session(x).run(None, {"x": X} | ADAPTER)[0] for x in (adapted(), result.model))
    evaluated = onnxq.eval(adapted(), result.model, data=tmp_path / "data.npz").models[1]
    assert [compared.sqnr_db, evaluated.sqnr_db] == pytest.approx(
        [sqnr_db(want, got)] * 2, abs=0.01
    )


def test_a_plan_says_which_inputs_stay_optional(tmp_path):
    first = onnxq.convert(
        adapted(), precision="int8", data=X, save_plan=(plan := tmp_path / "p.json")
    )
    assert onnxq.convert(adapted(), data=X, plan=plan).model == first.model
    frozen = adapted()
    del frozen.graph.input[1:]
    onnxq.convert(frozen, precision="int8", data=X, save_plan=plan)
    replayed = onnxq.convert(adapted(), data=X, plan=plan)
    assert not optional(replayed) and any("now constants" in x for x in replayed.warnings)


def test_a_default_takes_the_type_of_its_input():
    result = onnxq.convert(adapted(), precision="fp16", io_type="fp16")
    assert session(result.model).run(None, {"x": np.float16(X)})[0].shape == (200, 4)


@pytest.mark.parametrize("listed", ["w u v", "u v"])
def test_weights_that_an_exporter_lists_as_inputs_are_frozen(listed):
    sizes = {"w": "8,64", "u": "64,64", "v": "64,4"}
    inputs = ", ".join(["float[N,8] x", *(f"float[{sizes[x]}] {x}" for x in listed.split())])
    result = onnxq.convert(network(inputs, "h = MatMul(x, w)", w=W), precision="int8_weight")
    assert not optional(result) and "are now constants" in result.warnings[0]
    assert {layer.precision for layer in result.plan.layers.values()} == {"int8_weight"}


# An age, an income, a rate, a year, a debt, a flag, a time stamp and a count.
MEANS = np.float32([40, 9e4, 0.01, 2010, 3e5, 0.5, 1.7e9, 2])
SPREADS = np.float32([12, 3e4, 0.005, 8, 1e5, 0.5, 3e7, 1.5])
TABLES = {
    "folded": ("h = Gemm(x, w, b)", {"w": W / SPREADS[:, None], "b": -(MEANS / SPREADS) @ W}),
    "written": (
        "c = Sub(x, a)  s = Div(c, b)  h = MatMul(s, w)",
        {"w": W, "a": MEANS, "b": SPREADS},
    ),
}


@pytest.mark.parametrize("scaler", TABLES)
@pytest.mark.parametrize(
    ("precision", "least_db"),
    [("int8", 25), ("int8_weight", 32), ("int4_weight", 14), ("fp8", 17), ("fp16", 50)],
)
def test_columns_of_unlike_scale_convert_as_standardized_ones_do(scaler, precision, least_db):
    start, weights = TABLES[scaler]
    model, rows = network("float[N,8] x", start, **weights), MEANS + SPREADS * X
    result = onnxq.convert(model, data=rows, precision=precision)
    assert bool(result.plan.standardizations) == (scaler == "folded" and precision != "fp16")
    assert kept_db(model, result, {"x": MEANS + SPREADS * normal(8, 200, 8)}) > least_db
    assert onnxq.convert(model, data=rows, plan=result.plan).model == result.model


@pytest.mark.parametrize("scaler", TABLES)
def test_an_income_beyond_those_of_calibration_is_not_clipped(scaler):
    start, weights = TABLES[scaler]
    model, rich = network("float[N,8] x", start, **weights), MEANS + SPREADS * X[:20]
    rich[:, 1] += 12 * SPREADS[1]
    result = onnxq.convert(model, data=MEANS + SPREADS * X, precision="int8")
    assert kept_db(model, result, {"x": rich}) > 15 and len(result.plan.integer_layers) == 3


def test_columns_that_the_npu_cannot_hold_are_not_good():
    model = network("float[1,8] x", TABLES["folded"][0], **TABLES["folded"][1])
    result = onnxq.convert(model, data=MEANS + SPREADS * X, precision="w8a16", target="qnn")
    assert result.evidence.verdict == "broken"


@pytest.mark.parametrize(("precision", "pixels"), [("int8", 640), ("w8a16", 640), ("w8a16", 1)])
def test_class_numbers_stay_whole_on_the_npu_even_those_that_calibration_lacks(precision, pixels):
    model = parsed(
        """g (float[1,80] x) => (float[1,5] y) { p = MatMul(x, w)  s = Sigmoid(p)  b = Mul(s, side)
            i = ArgMax<axis=1>(x)  k = Cast<to=1>(i)  y = Concat<axis=1>(b, k) }""",
        w=normal(0, 80, 4),
        side=np.float32(pixels),
    )
    rows = np.eye(80, dtype=np.float32)[:, None]
    options = {"data": np.tile(rows[:3], (9, 1, 1)), "target": "qnn"}
    result = onnxq.convert(model, precision=precision, **options)
    run = session(result.model).run
    assert [run(None, {"x": row})[0][0, 4] for row in rows] == [*range(80)]
    assert onnxq.convert(model, plan=result.plan, **options).model == result.model
