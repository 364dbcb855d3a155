"""The lines with which `inspect` ends when it has no target."""

import json
from dataclasses import replace

import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner
from graphs.judging import parsed

import onnxq
from onnxq.analysis.inspection.result import Inspection, RuntimeFit
from onnxq.cli.main import cli
from onnxq.conversion.verification.rules import check_rules
from onnxq.passes.core.errors import VerificationError
from onnxq.targets.backend import Emulation
from onnxq.targets.names import TARGETS, target_named
from onnxq.targets.rules import Breach, Rules

BREACHES = {
    "Abs": Breach("It dawdles. Hurry it.", "slow"),
    "Neg": Breach("It has no Neg. Do without.", falls_back=True),
    "Sin": Breach("It has no Sin. Do without.", falls_back=True),
    "Tan": Breach("It misreads Tan. Do without.", "wrong"),
    "Cos": Breach("It fails on Cos. Do without."),
}
PICKY = replace(
    target_named("cpu"),
    backend=Emulation(),
    rules=Rules(nodes=[lambda node: filter(None, [BREACHES.get(node.op_type)])]),
)


def chain(*ops):
    nodes = " ".join(f"[{op.lower()}] t{i + 1} = {op}(t{i})" for i, op in enumerate(ops))
    return parsed(f"g (float[2] t0) => (float[2] t{len(ops)}) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("Relu Abs", ("runs", None, None)),
        ("Abs Neg Sin", ("runs partly on the CPU", "It has no Neg.", "neg")),
        ("Neg Tan Sin", ("answers wrongly", "It misreads Tan.", "tan")),
        ("Neg Tan Cos", ("does not load", "It fails on Cos.", "cos")),
    ],
)
def test_the_worst_breach_decides_and_the_first_is_named(ops, expected, monkeypatch):
    monkeypatch.setattr("onnxq.analysis.inspection.runtimes.target_named", lambda _: PICKY)
    result = onnxq.inspect(chain(*ops.split()))
    assert result.runtimes == [RuntimeFit(name, *expected) for name in TARGETS]
    assert not result.is_refused and not result.problems


def test_each_line_says_what_that_target_would(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxq.cli.console.attach", lambda: None)
    onnx.save(parsed("g (float[2,2] x) => (float y) { y = Det(x) }"), path := tmp_path / "m.onnx")
    text, data = (CliRunner().invoke(cli, ["inspect", str(path), *x]) for x in ([], ["--json"]))
    assert text.exit_code == data.exit_code == 0
    fits = json.loads(data.stdout)["runtimes"]
    assert {fit["status"] for fit in fits} >= {"runs", "does not load"}
    for name, fit, line in zip(
        TARGETS, fits, text.stdout.splitlines()[-len(TARGETS) :], strict=True
    ):
        own = onnxq.inspect(path, target=name)
        is_hindered = any(x.severity == "refused" or x.falls_back for x in own.problems)
        assert (fit["target"], fit["status"] != "runs") == (name, is_hindered)
        assert line.split(None, 1)[0] == name and fit["status"] in line
        assert (("cache" if name == "genai" else "Det") in line) == is_hindered and not own.runtimes


def test_a_folder_runs_as_its_worst_graph_does():
    sound, unknown = map(onnxq.inspect, (chain("Relu"), chain("Relu", "Nonsense")))
    joined = Inspection.of_graphs({"a:": sound, "b:": unknown, "c:": sound})
    for fit, first, second in zip(joined.runtimes, sound.runtimes, unknown.runtimes, strict=True):
        assert fit == (first if fit.target == "genai" else replace(second, node="b:nonsense"))
    assert all(fit.status != "runs" for fit in joined.runtimes)


def test_a_malformed_node_loads_nowhere_and_is_no_error():
    model = parsed("g (float[2] x) => (float[2] y) { y = DequantizeLinear(x) }")
    assert {fit.status for fit in onnxq.inspect(model).runtimes} == {"does not load"}


def test_verification_fails_a_new_breach_of_a_targets_own_rules():
    plain, slow, refused = (ir.from_proto(chain(op)) for op in ("Relu", "Abs", "Neg"))
    check_rules(plain, "the model", slow, PICKY)
    check_rules(refused, "the model", refused, PICKY)
    with pytest.raises(VerificationError, match=r"at neg.*It has no Neg\. Undo"):
        check_rules(plain, "the model", refused, PICKY)


def test_verification_fails_a_wrong_answer_that_the_original_gives_too():
    model = ir.from_proto(chain("Tan"))
    with pytest.raises(VerificationError, match=r"at tan.*It misreads Tan"):
        check_rules(model, "the model", model, PICKY)
