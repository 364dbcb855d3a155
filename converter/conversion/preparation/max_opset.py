"""Lowering a model's opset for an older runtime."""

from collections.abc import Collection

import onnx
import onnx.inliner
import onnx_ir as ir

from onnxq.conversion.preparation.opsets import (
    ConversionError,
    changed_ops,
    converted,
    explaining,
    require_no_obstacle,
    successor,
)
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import opset_of
from onnxq.passes.core.protos import flaw_of, skeleton
from onnxq.passes.core.schemas import definition_version
from onnxq.passes.simplify.spell_for_opset import FIRST_SPELLED_OPSET, SpellForOpset, misfit_of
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
        if _lacking(proto := skeleton(model), opset):
            model = successor(model, _inlined(proto, opset))
            run_passes(model, StoreConstants())
            infer_afresh(model)
            # A definition computes its axes, where an older opset may want them stated.
            fold_constants(model, runtime, label, kept)
        if own > (spelled := max(opset, FIRST_SPELLED_OPSET)):
            _respell(model, spelled)
        if changed_ops(model, opset):
            model = converted(model, opset)
            run_passes(model, StoreConstants())
        model.opset_imports[""] = opset
        infer_afresh(model)
        if was_valid and (flaw := flaw_of(model)):
            raise ConversionError(flaw)
    return model


def _respell(model: ir.Model, opset: int) -> None:
    run_passes(model, SpellForOpset(opset))
    for node in model.graph.all_nodes():
        if misfit := misfit_of(node, opset_of(model), opset):
            raise ConversionError(misfit)
    model.opset_imports[""] = opset


def _inlined(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """An operator that the opset lacks may be defined in terms of those that it has."""
    while lacking := _lacking(proto, opset):
        proto = onnx.shape_inference.infer_shapes(proto)
        # The inliner looks for every type in the main graph.
        _, *inner = nodes_and_graphs(proto)[1]
        own = len(proto.graph.value_info)
        proto.graph.value_info.extend(
            x for g in inner for x in (*g.value_info, *g.input, *g.output)
        )
        proto = onnx.inliner.inline_selected_functions(proto, lacking, inline_schema_functions=True)
        del proto.graph.value_info[own:]
        if _lacking(proto, opset) == lacking:
            raise ConversionError(f"opset {opset} has no {lacking[0][1]}")
    return proto


def _lacking(proto: onnx.ModelProto, opset: int) -> list[tuple[str, str]]:
    op_types = {node.op_type for node in nodes_and_graphs(proto)[0] if not node.domain}
    return [("", op) for op in sorted(op_types) if definition_version(op, opset) is None]
