"""The form in which a model can be run in slices, and its parts told by name."""

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import (
    all_values,
    input_at,
    is_constant,
    is_contrib_op,
    operand,
    opset_of,
)
from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.protos import infer_types
from onnxq.passes.lower.join_products import PartProducts
from onnxq.passes.lower.pack_qkv import UnpackQkv
from onnxq.passes.simplify.name_nodes import NameNodes
from onnxq.passes.simplify.store_constants import StoreConstants
from onnxq.runtime.support import lower_to_runnable_opset

CONTRIB = "onnxq.contrib"
"""The key, in a node's `meta`, that marks a standard operator in place of ONNX Runtime's own."""
_PER_AXIS_OPSET = 13
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class Named:
    """A model without functions, in which every node and tensor has a name of its own."""

    model: ir.Model
    aliases: dict[str, str]
    """By node name. It covers the user's nodes, even those that simplification removes."""


def named_copy(source: ir.Model, label: str) -> Named:
    """Return a copy that computes what `source` does, with a node for each layer."""
    model = source.clone()
    lower_to_runnable_opset(model, label)
    for function in model.functions.values():
        # ONNX lets a function name another version only where its operators mean the same.
        function.opset_imports.update(model.opset_imports)
    if model.functions:
        run_passes(model, InlinePass())
    if record := read_record(model, label):
        run_passes(model, UnpackQkv(), PartProducts(record.lowered.joined))
    _standardize_quantizers(model)
    naming = NameNodes()
    run_passes(model, naming, StoreConstants())
    infer_afresh(model)
    return Named(model, naming.aliases | (record.aliases if record else {}))


def _standardize_quantizers(model: ir.Model) -> None:
    """ONNX Runtime's own Q/DQ compute what the standard ones do, which take 8 bits at any opset."""
    for node in model.graph.all_nodes() if opset_of(model) >= _PER_AXIS_OPSET else ():
        if not is_contrib_op(node, "DequantizeLinear", "QuantizeLinear"):
            continue
        if (input_at(node, 2) or operand(node, 0)).dtype in (None, *_BYTES):
            node.domain, node.meta[CONTRIB] = "", True


def infer_afresh(model: ir.Model) -> None:
    """Forget inner shapes first: editing tools leave stale ones, which runtimes then trust."""
    declared = {value for graph in model.graphs() for value in (*graph.inputs, *graph.outputs)}
    for value in all_values(model):
        if value not in declared and not is_constant(value):
            value.shape = None
    infer_types(model)
