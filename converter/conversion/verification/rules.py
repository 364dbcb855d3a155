"""Holding a result to the rules of its target, as `inspect` would."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnxq.analysis.inspection.refusals import Finding, findings
from onnxq.passes.core.errors import VerificationError
from onnxq.runtime.named import named_copy
from onnxq.targets.target import Breach, Target


def check_rules(original: ir.Model, label: str, converted: ir.Model, target: Target) -> list[str]:
    """Raise for a wrong answer, and for a refusal that the original did not have.

    An edited plan can bring about either. Return a warning for a refusal that the original had too.
    """
    every = list(findings(converted, converted, target))
    if wrong := next((x for x in every if x[1].severity == "wrong"), None):
        raise _failure(wrong[0], wrong[1].message, target)
    # Verification has loaded the result in ONNX Runtime, or emulated it on purpose.
    if target.is_onnx_runtime or not (found := list(_refused(every))):
        return []
    inherited = set()
    # Where every operator must be quantized, the float original breaks the rules throughout.
    if target.integer_fallback is None:
        flat = named_copy(original, label).model
        inherited = {text for _, text in _refused(findings(original, flat, target))}
    for node, text in found:
        if text not in inherited:
            raise _failure(node, text, target)
    node, text = found[0]
    where = f" ({node.name})" if node else ""
    return [
        f"Like the original, the result breaks a rule of --target {target.name}{where}: {text} "
        f"`onnxq inspect --target {target.name}` lists every one."
    ]


def _refused(found: Iterable[tuple[ir.Node | None, Breach]]) -> Iterator[Finding]:
    return ((node, breach.message) for node, breach in found if breach.severity == "refused")


def _failure(node: ir.Node | None, text: str, target: Target) -> VerificationError:
    where = f" at {node.name}" if node else ""
    return VerificationError(
        f"The converted model breaks a rule of --target {target.name}{where}, so nothing was "
        f"written: {text.partition('. ')[0]}. Undo that edit of the plan, or leave the layer out "
        "with --skip."
    )
