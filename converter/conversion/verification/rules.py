"""Holding a result to the rules of its target, as `inspect` would."""

import onnx_ir as ir

from onnxq.analysis.inspection.refusals import findings
from onnxq.passes.core.errors import VerificationError
from onnxq.runtime.named import named_copy
from onnxq.targets.target import Target


def check_rules(original: ir.Model, label: str, converted: ir.Model, target: Target) -> list[str]:
    """Raise for a wrong answer, and for a refusal that the original did not have.

    An edited plan can bring about either. Return a warning for a refusal that the original had too,
    and for a fault that only one of the target's backends has.
    """
    # Verification has loaded the result in ONNX Runtime, or emulated it on purpose.
    severities = ("wrong",) if not target.backend.is_emulation else ("wrong", "refused")
    # Rules about a whole graph need the shapes that a conversion leaves out.
    shaped = named_copy(converted, label).model if target.rules.graphs else converted
    found = [x for x in findings(converted, shaped, target) if x[1].severity in severities]
    inherited = set()
    # Where every operator must be quantized, the float original breaks the rules throughout.
    if found and "fp32" in target.placement.fallbacks:
        flat = named_copy(original, label).model
        inherited = {breach for _, breach in findings(original, flat, target)}
    warnings: dict[str, str] = {}
    for node, breach in found:
        if not (breach.is_avoidable or (breach.severity == "refused" and breach in inherited)):
            where = f" at {node.name}" if node else ""
            raise VerificationError(
                f"The converted model breaks a rule of --target {target.name}{where}, so nothing "
                f"was written: {breach.fault}. Undo that edit of the plan, or "
                "leave the layer out with --skip."
            )
        subject = "Like the original, the result" if breach in inherited else "The result"
        where = f" ({node.name})" if node else ""
        text = (
            f"{subject} breaks a rule of --target {target.name}{where}: {breach.message} "
            f"`onnxq inspect --target {target.name}` lists every one."
        )
        warnings.setdefault(breach.severity, text)
    return list(warnings.values())
