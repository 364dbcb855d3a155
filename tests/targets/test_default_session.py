"""What `inspect` says of other tools' files is what a default session of ONNX Runtime does."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner
from fixtures.passes import branch, build, feeds, run, serialized

import onnxq
from onnxq.cli.main import cli
from onnxq.passes.lower.guard_fusions import GuardFusions

RUNS, WRONG, FAILS = "runs", "answers wrongly", "does not load"
FLOAT8, INT4 = np.zeros((), ml_dtypes.float8_e4m3fn), np.zeros((), ml_dtypes.int4)
INT8, UINT8 = np.int8(0), np.uint8(128)


def rounded(source, result, scale="s"):
    return f""" q{result} = QuantizeLinear({source}, {scale}, z)
        {result} = DequantizeLinear(q{result}, {scale}, z) """


def graph(nodes, zero=FLOAT8, shape="1,4,4,4", half=False, opset=21, small=1e-6, **others):
    floats, rng = np.float16 if half else np.float32, np.random.default_rng(0)
    numbers = {"s": 0.03, "small": small, "low": 0, "high": 1, "b": [1, -2, 0.5, 3], **others}
    constants = {name: np.array(x, floats) for name, x in numbers.items()}
    points = rng.integers(0, 4, (4, 4)).astype(zero.dtype)
    constants |= {"z": zero, "matrix": points, "filters": points[..., None, None]}
    text = f"(float{'16' * half}[{shape}] x, bool c) => (y) {{{nodes}}}"
    return build(text, opset, last=[-1], **constants)


def before_quantizing(nodes, zero=FLOAT8, **settings):
    return graph(nodes + rounded("h", "y"), zero, **settings)


def layer(op, weight, scale="small"):
    return rounded("x", "d", scale) + f"w = DequantizeLinear({weight}, {scale}, z) {op}"


def in_branch(nodes, is_inner, half):
    model = graph("y = " + branch(nodes), INT8, "4,4", half)
    inner = model.graph[0].attributes["then_branch"].as_graph()
    for name in ("matrix", "s") if is_inner else ():
        inner.register_initializer(model.graph.initializers.pop(name))
    return model


def norm(centre, half=True):
    nodes = f"""h = Cast<to=1>(x) {centre} two = Constant<value_float=2.0>() p = Pow(d, two)
        v = ReduceMean(p, last) eps = Constant<value_float=1e-5>() e = Add(v, eps) r = Sqrt(e)
        n = Div(d, r) gain = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>() g = Mul(n, gain)
        o = Add(g, gain) y = Cast<to=10>(o)"""
    return graph(nodes, shape="2,3,4", half=half)


CONV, PRODUCT = layer("h = Conv(d, w, b)", "filters"), "p = MatMul(d, w) h = Add(p, b)"
FLOAT_CONV = rounded("x", "d") + "h = Conv(d, k)"
RESTORED = "w = DequantizeLinear(matrix, s) t = MatMul(x, w)"
UNLIKE = np.diag([200, 0.5, 0.5, 0.5]).reshape(4, 4, 1, 1)
CASES = {
    "relu": (WRONG, before_quantizing("h = Relu(x)")),
    "relu, int4": (WRONG, before_quantizing("h = Relu(x)", INT4, s=0.3)),
    "relu, int8": (RUNS, before_quantizing("h = Relu(x)", INT8)),
    "relu, float16": (RUNS, before_quantizing("h = Relu(x)", half=True)),
    "relu, transposed": (WRONG, before_quantizing("r = Relu(x) h = Transpose(r)")),
    "relu, flattened": (RUNS, before_quantizing("r = Relu(x) h = Flatten(r)")),
    "relu, read twice": (RUNS, graph(f"h = Relu(x) {rounded('h', 'i')} y = Add(i, h)")),
    "clip": (FAILS, before_quantizing("t = Tanh(x) h = Clip(t, low, high)")),
    "clip of the input": (RUNS, before_quantizing("h = Clip(x, low, high)")),
    "bias": (WRONG, before_quantizing(CONV)),
    "bias, int8": (WRONG, before_quantizing(CONV, INT8)),
    "bias that fits": (RUNS, before_quantizing(CONV, small=0.003)),
    "bias of a dead channel": (RUNS, before_quantizing(CONV, small=1e-9, b=[1e-6] * 4)),
    "bias far below a relu": (
        RUNS,
        before_quantizing(layer("g = Conv(d, w, b) h = Relu(g)", "filters"), INT8, b=[-1] * 4),
    ),
    "bias past float16": (WRONG, before_quantizing(CONV, INT8, small=0.003, half=True)),
    "bias, last": (RUNS, graph(layer("y = Conv(d, w, b)", "filters"))),
    "bias of a product": (WRONG, before_quantizing(layer(PRODUCT, "matrix"), shape="2,3,4")),
    "bias, any batch": (RUNS, before_quantizing(layer(PRODUCT, "matrix"), shape="N,3,4")),
    "unlike channels": (WRONG, before_quantizing(FLOAT_CONV, UINT8, k=UNLIKE)),
    "like channels": (
        RUNS,
        before_quantizing(FLOAT_CONV, UINT8, k=np.diag([1, -1] * 2)[..., None, None]),
    ),
    "int8, moved": (FAILS, graph(rounded("x", "d") + "y = Transpose(d)", INT8)),
    "int8, moved, opset 19": (RUNS, graph(rounded("x", "d") + "y = Transpose(d)", INT8, opset=19)),
    "int8, merged": (FAILS, graph(layer(PRODUCT, "matrix", "s") + " y = Neg(h)", INT8, "2,3,4")),
    "outer weight": (FAILS, in_branch(RESTORED, is_inner=False, half=False)),
    "inner weight": (RUNS, in_branch(RESTORED, is_inner=True, half=False)),
    "inner weight, float16": (WRONG, in_branch(RESTORED, is_inner=True, half=True)),
    "layer norm": (FAILS, norm("m = ReduceMean(h, last) d = Sub(h, m)")),
    "root mean square": (RUNS, norm("d = Identity(h)")),
}


def outcome(model, reference):
    feed = feeds(reference)[0]
    [want] = run(reference, feed)
    try:
        [got] = run(model, feed, optimize=True)
    except Exception:
        return FAILS
    error = np.abs(got.astype(float) - want).mean()
    return RUNS if error <= 0.05 * np.abs(want.astype(float)).mean() else WRONG


def status(model):
    return onnxq.inspect(ir.to_proto(model)).runtimes[0].status


@pytest.mark.parametrize("name", CASES)
def test_inspect_foresees_the_outcome_and_a_guard_mends_it(name):
    expected, model = CASES[name]
    assert (outcome(model, model), status(model)) == (expected, expected)
    GuardFusions()(guarded := model.clone())
    assert (outcome(guarded, model), status(guarded)) == (RUNS, RUNS)


def test_a_weight_that_some_cpus_overflow_on_is_called_wrong_and_guarded():
    model = before_quantizing(FLOAT_CONV, UINT8, k=UNLIKE > 0)
    GuardFusions()(guarded := model.clone())
    assert (status(model), outcome(guarded, model), status(guarded)) == (WRONG, RUNS, RUNS)


@pytest.mark.parametrize(("order", "expected"), [("1,0,2", FAILS), ("2,1,0", RUNS)])
def test_inspect_foresees_a_crash(order, expected):
    nodes = f"t = Transpose<perm=[{order}]>(x) y = MatMul(t, k)"
    model = graph(nodes, shape="4,4,4", half=True, k=np.eye(4))
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.stdin.buffer.read())"
    done = subprocess.run([sys.executable, "-c", load], input=serialized(model), stderr=-1)
    assert (FAILS if done.returncode else RUNS, status(model)) == (expected, expected)


def test_the_command_names_a_wrong_answer_and_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxq.cli.console.attach", lambda: None)
    onnx.save(ir.to_proto(CASES["relu"][1]), path := tmp_path / "m.onnx")
    lines, text, data = (
        CliRunner().invoke(cli, ["inspect", str(path), *flags.split()])
        for flags in ("", "--target cpu", "--target cpu --json")
    )
    assert (lines.exit_code, text.exit_code, data.exit_code) == (0, 1, 1)
    assert "cpu         answers wrongly: ONNX Runtime's optimizer drops a Relu" in lines.stdout
    assert "Wrong: ONNX Runtime's optimizer drops a Relu" in text.stdout
    assert [x["severity"] for x in json.loads(data.stdout)["problems"]] == ["wrong"]
