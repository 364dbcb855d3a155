"""Holding a result to the rules of a target that cannot be asked to load it."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.analysis.inspection.refusals import Finding, findings
from onnxq.passes.core.errors import VerificationError
from onnxq.runtime.named import named_copy
from onnxq.targets.target import Target


def check_rules(original: ir.Model, label: str, converted: ir.Model, target: Target) -> list[str]:
    """Raise for a refusal that the original did not have, as an edited plan can bring about.

    Return a warning for any that it had too.
    """
    if not (found := list(_refused(converted, converted, target))):
        return []
    inherited = set()
    # Where every operator must be quantized, the float original breaks the rules throughout.
    if target.integer_fallback is None:
        flat = named_copy(original, label).model
        inherited = {text for _, text in _refused(original, flat, target)}
    for node, text in found:
        if text not in inherited:
            where = f" at {node.name}" if node else ""
            raise VerificationError(
                f"The converted model breaks a rule of --target {target.name}{where}, so nothing "
                f"was written: {text.partition('. ')[0]}. Undo that edit of the plan, or leave the "
                "layer out with --skip."
            )
    node, text = found[0]
    where = f" ({node.name})" if node else ""
    return [
        f"Like the original, the result breaks a rule of --target {target.name}{where}: {text} "
        f"`onnxq inspect --target {target.name}` lists every one."
    ]


def _refused(source: ir.Model, flat: ir.Model, target: Target) -> Iterator[Finding]:
    found = findings(source, flat, target)
    return ((node, breach.message) for node, breach in found if breach.severity == "refused")
