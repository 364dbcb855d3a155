"""An input that the data never varies must not spoil a model, nor slow one that it cannot harm."""

import numpy as np
import pytest
from fixtures.digits import sqnr_db
from fixtures.models import parsed, random_weight
from graphs.judging import session

import onnxq

X = random_weight(9, (120, 32))
X /= X.std()
WEIGHTS = {x: random_weight(n, (32, 32)) for n, x in enumerate("wuv")}
WEIGHTS = {name: x / x.std() / 4 for name, x in WEIGHTS.items()}
SPEAKERS = np.float32(X[:50] * np.where(np.arange(50) == 31, 6, 0.3)[:, None])


def network(extra, mixing, **weights):
    """`mixing` makes `s` of the first layer's result `h` and the further inputs."""
    return parsed(
        f"""g (float[1,32] x, {extra}) => (float[1,32] out) {{ h = Gemm(x, w)  {mixing}
            a = Gemm(s, u)  r = Relu(a)  z = Gemm(r, v)  out = Neg(z) }}""",
        **WEIGHTS,
        **weights,
    )


PROMPT = network(
    "float[1,8] mask, float[1] flag",
    "p = Gemm(mask, e)  q = Mul(p, flag)  s = Add(h, q)",
    e=X[:8],
)
CASES = {
    "prompt": (PROMPT, {"mask": 0 * X[:1, :8], "flag": [0]}, {"mask": 5 * X[:1, :8], "flag": [1]}),
    "speaker": (
        network("int64[1] id", "p = Gather(table, id)  s = Add(h, p)", table=SPEAKERS),
        {"id": np.array([0])},
        {"id": np.array([31])},
    ),
    "box in pixels": (
        network("float[1,8] box", "p = Gemm(box, e)  s = Add(h, p)", e=X[:8] / 300),
        {"box": 0 * X[:1, :8]},
        {"box": 400 * abs(X[:1, :8])},
    ),
    "label": (
        network(
            "float[1] label",
            "k = Equal(label, corner)  m = Cast<to=1>(k)  p = Mul(m, e)  s = Add(h, p)",
            corner=np.float32(3),
            e=6 * X[:1],
        ),
        {"label": [1]},
        {"label": [3]},
    ),
    "scale": (network("float[1] gain", "s = Mul(h, gain)"), {"gain": [1]}, {"gain": [5]}),
    "temperature": (network("float[1] t", "s = Div(h, t)"), {"t": [1]}, {"t": [0.2]}),
}


def feeds(fixed, rows=X):
    fixed = {name: np.float32(x) if isinstance(x, list) else x for name, x in fixed.items()}
    return [{"x": row} | fixed for row in rows[:, None]]


def kept_db(model, result, fresh):
    runs = (session(one).run for one in (model, result.model))
    return sqnr_db(*(np.concatenate([run(None, feed)[0] for feed in fresh]) for run in runs))


@pytest.mark.parametrize(
    ("kind", "precision"), [*((kind, "int8") for kind in CASES), ("prompt", "fp8")]
)
def test_other_values_keep_their_answers_in_a_replay_too(kind, precision, tmp_path):
    model, constant, other = CASES[kind]
    options = {"data": feeds(constant), "precision": precision}
    result = onnxq.convert(model, **options, save_plan=tmp_path / "plan.json")
    assert kept_db(model, result, feeds(other, X[:20])) > 24
    assert result.plan.unexercised == [*constant]
    assert next(iter(result.plan.layers.values())).precision == precision
    assert onnxq.convert(model, **options, plan=tmp_path / "plan.json").model == result.model


@pytest.mark.parametrize(
    "options", [{"target": "qnn"}, {"target": "tensorrt"}, {"activations": "static"}]
)
def test_a_range_that_must_be_static_leaves_the_verdict_open(options):
    data = feeds(CASES["prompt"][1])
    evidence = onnxq.convert(PROMPT, data=data, precision="int8", **options).evidence
    assert evidence.verdict == "unknown" and "'mask', 'flag'" in evidence.finding


@pytest.mark.parametrize("target", ["cpu", "qnn"])
def test_a_constant_that_does_no_harm_changes_nothing(target, monkeypatch):
    model = network("int64[1] kind", "p = Gather(table, kind)  s = Add(h, p)", table=SPEAKERS[:2])
    options = {"data": feeds({"kind": np.array([0])}), "precision": "int8", "target": target}
    result = onnxq.convert(model, **options)
    monkeypatch.setattr("onnxq.conversion.refining.unexercised.other_values", lambda *_: {})
    assert result.evidence.verdict == "good"
    assert result.model == onnxq.convert(model, **options).model


def test_fp16_does_not_overflow_behind_zeros():
    mixing = "p = Mul(m, m)  q = ReduceSum(p)  n = Sqrt(q)  s = Add(h, n)"
    model = network("float[1,512] m", mixing)
    zeros = np.zeros((1, 512), np.float32)
    result = onnxq.convert(model, data=feeds({"m": zeros}), precision="fp16")
    assert any("too high" in reason for reason in result.plan.float32.values())
    assert kept_db(model, result, feeds({"m": zeros + 30}, X[:4])) > 40


@pytest.mark.parametrize("pool", ["ReduceSum", "ReduceMean"])
def test_one_length_counts_only_where_a_range_grows_with_it(pool):
    model = parsed(
        f"""g (float[1,T,32] x) => (float[1,32] y) {{ h = MatMul(x, w)  r = Relu(h)
            s = {pool}<keepdims=0>(r, axis)  a = Gemm(s, u)  b = Relu(a)  y = Gemm(b, v) }}""",
        **WEIGHTS,
        axis=np.array([1]),
    )
    clips = np.random.default_rng(0).normal(size=(120, 1, 4, 32)).astype(np.float32)
    result = onnxq.convert(model, data=[{"x": x} for x in clips], precision="int8")
    assert bool(result.plan.unexercised) == (pool == "ReduceSum") and not result.warnings
    assert kept_db(model, result, [{"x": x} for x in clips.reshape(-1, 1, 40, 32)]) > 25
