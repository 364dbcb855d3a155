"""Holding a result to the rules of a target that cannot be asked to load it."""

import onnx_ir as ir

from onnxq.analysis.inspection.refusals import refusals
from onnxq.passes.core.errors import VerificationError
from onnxq.runtime.named import named_copy
from onnxq.targets.target import Target


def check_rules(original: ir.Model, label: str, converted: ir.Model, target: Target) -> None:
    """Raise for a refusal that the original did not have, as an edited plan can bring about."""
    if not (found := list(refusals(converted, converted, target))):
        return
    inherited = {text for _, text in refusals(original, named_copy(original, label).model, target)}
    for node, text in found:
        if text not in inherited:
            where = f" at {node.name}" if node else ""
            raise VerificationError(
                f"The converted model breaks a rule of --target {target.name}{where}, so nothing "
                f"was written: {text.partition('. ')[0]}. Undo that edit of the plan, or leave the "
                "layer out with --skip."
            )
