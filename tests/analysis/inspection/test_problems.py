"""What `inspect --target` finds, and how the command reports it."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from graphs.judging import normal_feeds, parsed, session
from targets.networks import residual_network, transformer

import onnxq
from onnxq.cli.main import cli

ROUND = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
DYNAMIC_QDQ = {"precision": "int8", "bias_shaping": False}
ODD_BLOCKS = {"precision": "int4_weight", "block_size": 3, "max_opset": 21}
ONE, ZERO = np.float32(1), np.int8(0)
FUNCTION = '<domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Relu(a) }'


def graph(nodes, extra="", **weights):
    text = f"g (float[2,4] x, uint8[2,4] pixels) => (float[] y) {{ {nodes} }} {extra}"
    model = parsed(
        text, **{k: v if isinstance(v, tuple) else np.array(v) for k, v in weights.items()}
    )
    for domain in ("local", "com.microsoft"):
        model.opset_import.add(domain=domain, version=1)
    return model


def messages(model, target, severity):
    problems = onnxq.inspect(model, target=target).problems
    return " ".join(problem.message for problem in problems if problem.severity == severity)


@pytest.mark.parametrize(
    ("model", "refusers", "message"),
    [
        (graph(ROUND, s=ONE, z=ZERO), "", ""),
        (graph(ROUND, s=ONE, z=np.uint8(0)), "tensorrt", "does not quantize to uint8"),
        (graph(ROUND, s=ONE, z=np.int8(3)), "tensorrt", "zero points of 0"),
        (graph(ROUND, s=-ONE, z=ZERO), "tensorrt", "positive scales"),
        (graph(ROUND, s=[ONE] * 4, z=[ZERO] * 4), "tensorrt", "one scale for a whole activation"),
        (graph("y = DequantizeLinear(b, s)", b=np.int32([1]), s=ONE), "tensorrt", "to int32"),
        (graph("y = Cast <to = 1> (pixels)"), "", ""),
        (graph("t = Transpose(pixels) y = Cast <to = 1> (t)"), "tensorrt", "straight into a Cast"),
        (graph("y = Cast <to = 1> (t)", t=np.int8([1])), "tensorrt", "Cast of int8"),
        (graph("t = Cast <to = 5> (x) y = Cast <to = 1> (t)"), "tensorrt", "no type int16"),
        (graph("y = Det(x)"), "tensorrt openvino", "no operator Det"),
        (graph("y = com.microsoft.Gelu(x)"), "tensorrt", "no operator com.microsoft.Gelu"),
        (graph("y = com.microsoft.Inverse(x)"), "tensorrt openvino", "com.microsoft.Inverse"),
        (graph("y = local.Mine(x)"), "cpu tensorrt openvino", "no operator local.Mine"),
        (graph("y = local.F(x)", FUNCTION), "openvino", "own functions"),
    ],
)
def test_each_target_refuses_by_its_own_rules(model, refusers, message):
    for target in ("cpu", "tensorrt", "openvino"):
        found = messages(model, target, "refused")
        assert message in found if target in refusers else not found


def test_the_cpu_refuses_what_onnx_runtime_does_not_load():
    newest = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }", onnx.defs.onnx_opset_version())
    bf16 = onnxq.convert(residual_network()[0], precision="bf16").model
    for model in (newest, bf16):
        try:
            loads = bool(session(model))
        except Exception:
            loads = False
        assert onnxq.inspect(model, target="cpu").is_refused != loads


@pytest.mark.parametrize(
    ("network", "flags", "target", "severity", "message"),
    [
        (transformer, {"precision": "int8"}, "tensorrt", "refused", "DynamicQuantizeLinear"),
        (transformer, {"precision": "int8"}, "openvino", "slow", "kernel for MatMulInteger"),
        (transformer, DYNAMIC_QDQ, "openvino", "slow", "measured at run time"),
        (transformer, ODD_BLOCKS, "openvino", "wrong", "odd"),
        (residual_network, {"precision": "fp8"}, "tensorrt", "slow", "under 17 channels"),
        (residual_network, {"precision": "fp8"}, "cpu", "slow", "fp8 is no faster"),
        (residual_network, {"precision": "int8"}, "tensorrt", "slow", "cannot fold a residual"),
        (residual_network, {"precision": "int8_weight"}, "tensorrt", "slow", "int4 alone"),
    ],
)
def test_a_file_for_the_cpu_has_problems_elsewhere(network, flags, target, severity, message):
    model, feeds = network()
    assert message in messages(
        onnxq.convert(model, data=feeds[:4], **flags).model, target, severity
    )


@pytest.mark.parametrize(
    ("nodes", "declared", "shape", "weight", "is_slow"),
    [
        ("h = MatMul(x, w) y = Add(h, b)", "1,4,8", (1, 4, 8), (8, 8), True),
        ("h = MatMul(x, w) y = Add(h, b)", "N,4,8", (1, 4, 8), (8, 8), False),
        ("h = MatMul(x, w) y = Add(h, b)", "N,8", (4, 8), (8, 8), True),
        ("y = Gemm(x, w, b)", "N,8", (4, 8), (8, 8), True),
        ("y = ConvTranspose(x, w)", "1,8,4", (1, 8, 4), (8, 8, 1), True),
        ("y = Conv(x, w)", "1,8,4", (1, 8, 4), (8, 8, 1), False),
    ],
)
def test_slow_layers_on_the_cpu_are_those_that_do_not_fuse(nodes, declared, shape, weight, is_slow):
    model = parsed(
        f"g (float[{declared}] x) => (float[{declared}] y) {{ {nodes} }}", w=weight, b=(8,)
    )
    flags = {"activations": "dynamic", "bias_shaping": False, "full_integer": True}
    result = onnxq.convert(model, precision="int8", data=normal_feeds(4, x=shape), **flags)
    named = [n for p in onnxq.inspect(result.model, target="cpu").problems for n in p.nodes]
    assert named == result.evidence.unfused
    assert bool(named) == is_slow


def test_the_cpu_needs_a_rounded_result_after_a_conv():
    model, feeds = residual_network()
    result = onnxq.convert(
        model, precision="int8", target="tensorrt", fallback="fp32", data=feeds[:4]
    )
    [problem] = onnxq.inspect(result.model, target="cpu").problems
    assert problem.nodes == ["first", "third"]


@pytest.mark.parametrize(
    "nodes", ["y = MatMul(x)", "y = DequantizeLinear(x)", "y = com.microsoft.QGemm(x)"]
)
def test_a_malformed_node_is_an_error(nodes):
    with pytest.raises(onnxq.OnnxqError, match="not a valid ONNX model"):
        onnxq.inspect(graph(nodes), target="tensorrt")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run `onnxq inspect` in this process, beside a model that only the CPU takes."""
    model = graph("h = MatMul(x, w) y = Det(h)", w=(4, 2))
    for node in model.graph.node:
        node.name = f"[bold]{node.op_type}\x1b[2J"
    onnx.save(model, tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    # The command would take over the library's logger, which later tests listen to.
    monkeypatch.setattr("onnxq.cli.console.attach", lambda: None)

    def run(*arguments, status):
        done = CliRunner().invoke(cli, ["inspect", *arguments], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


def test_the_command_exits_1_on_a_refusal_and_prints_names_as_text(command):
    assert "find no problem" in command("m.onnx", "--target", "cpu", status=0).stdout
    shown = command("m.onnx", "--target", "tensorrt", status=1).stdout
    assert "Refused: TensorRT has no operator Det." in shown
    assert "[bold]MatMul\\x1b[2J" in shown and "[bold]Det\\x1b[2J" in shown
    assert "pixels: uint8 [2,4]" in shown and "\x1b" not in shown


def test_json_and_the_target_of_the_config(command, tmp_path):
    assert json.loads(command("m.onnx", "--json", status=0).stdout)["problems"] == []
    (tmp_path / "onnxq.toml").write_text('precision = "int8"\ntarget = "openvino"')
    result = json.loads(command("m.onnx", "--json", status=1).stdout)
    assert (result["parameters"], result["macs"], result["target"]) == (8, 16, "openvino")
    assert [problem["severity"] for problem in result["problems"]] == ["refused"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "Cannot read the model"),
        (["m.onnx", "--target", "openvin"], "Did you mean 'openvino'"),
        (["m.onnx", "--shape", "x=9,9"], "the model takes float32 [2,4]"),
    ],
)
def test_bad_input_exits_2(command, arguments, message):
    assert message in command(*arguments, status=2).stderr
