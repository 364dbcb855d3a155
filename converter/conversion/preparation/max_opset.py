"""Lowering a model's opset for an older runtime."""

from collections.abc import Collection

import onnx_ir as ir

from onnxq.conversion.preparation.opsets import (
    ConversionError,
    changed_ops,
    converted,
    decomposed,
    explaining,
    require_no_obstacle,
)
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import opset_of
from onnxq.passes.core.protos import flaw_of, infer_types
from onnxq.passes.core.schemas import definition_version
from onnxq.passes.simplify.downgrade_nodes import OLDEST_DOWNGRADE, DowngradeNodes, misfit_of
from onnxq.passes.simplify.store_constants import StoreConstants
from onnxq.runtime.constants import fold_constants
from onnxq.runtime.named import infer_afresh
from onnxq.runtime.session import Runtime


def within_opset(
    model: ir.Model, opset: int, runtime: Runtime, label: str, kept: Collection[str] = ()
) -> ir.Model:
    """Return `model`, or a successor that shares its weights, with at most this opset."""
    if (own := opset_of(model)) <= opset:
        return model
    failure = f"{label} has opset {own}, --max-opset is {opset}, and onnxq cannot"
    with explaining(failure, f"Export the model with opset {opset}, or raise --max-opset"):
        require_no_obstacle(model, opset)
        was_valid = not flaw_of(model)
        if _lacking(model, opset):
            model = _without_lacking(model, opset)
            run_passes(model, StoreConstants())
            infer_afresh(model)
            # A definition computes its axes, where an older opset may want them stated.
            fold_constants(model, runtime, label, kept)
        if own > (nearest := max(opset, OLDEST_DOWNGRADE)):
            _downgrade(model, nearest)
        if changed_ops(model, opset):
            model = converted(model, opset)
            run_passes(model, StoreConstants())
        model.opset_imports[""] = opset
        infer_afresh(model)
        if was_valid and (flaw := flaw_of(model)):
            raise ConversionError(flaw)
    return model


def _downgrade(model: ir.Model, opset: int) -> None:
    run_passes(model, DowngradeNodes(opset))
    for node in model.graph.all_nodes():
        if misfit := misfit_of(node, opset_of(model), opset):
            raise ConversionError(misfit)
    model.opset_imports[""] = opset


def _without_lacking(model: ir.Model, opset: int) -> ir.Model:
    """An operator that the opset lacks may be defined in terms of those that it has."""
    infer_types(model)
    while lacking := _lacking(model, opset):
        model = decomposed(model, lacking)
        if _lacking(model, opset) == lacking:
            raise ConversionError(f"opset {opset} has no {min(lacking)}")
    return model


def _lacking(model: ir.Model, opset: int) -> set[str]:
    return {op for op in changed_ops(model, opset) if definition_version(op, opset) is None}
