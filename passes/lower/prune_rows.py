"""Leave uncomputed the rows that no output reads.

A classifier reads the first or the last token of its last block. So that block needs one query,
and everything after its attention one row. Does nothing unless that spares a product.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    inputs_of,
    is_constant,
    is_op,
    name_of,
    operand,
    rank_of,
    reduced_axes,
    scalar_of,
    source_past,
    words,
)
from onnxq.passes.core.metadata import lowered_forms
from onnxq.passes.core.weights import is_stored

_ELEMENTWISE_OPS = words("""
    Add Cast Div Erf Gelu LeakyRelu Mul Pow Reciprocal Relu Sigmoid Sqrt Sub Sum Tanh
""")
_PRODUCTS = ("MatMul", "MatMulInteger")
_END = np.iinfo(np.int64).max
_ROW_OF_BOUNDS: dict[object, int] = {(0, 1): 0, (-1, float(_END)): -1}


class PruneRows(Pass):
    def edit(self, editor: Editor) -> None:
        pruned: dict[ir.Node, int] = {}
        for node in reversed(editor.nodes()):
            result = node.outputs[0] if node.outputs else None
            if result is None or result.is_graph_output() or not _row_slots(node):
                continue
            rows = {_row_read(*use, pruned) for use in result.uses()}
            is_local = all(reader.graph is node.graph for reader in result.consumers())
            if is_local and len(rows) == 1 and (row := rows.pop()) is not None:
                pruned[node] = row
        if any(is_op(node, *_PRODUCTS) for node in pruned):
            _prune(editor, dict(reversed(pruned.items())))


def _prune(editor: Editor, pruned: dict[ir.Node, int]) -> None:
    slices: dict[tuple[ir.Value, int, object], ir.Value] = {}
    for node, row in pruned.items():
        for slot in _row_slots(node):
            value = operand(node, slot)
            if value.producer() in pruned:
                continue
            if (key := (value, row, node.graph)) not in slices:
                wish, numbers = f"{value.name}/row", (row, row + 1 or _END, -2)
                bounds = [editor.integers(node, wish, [x]) for x in numbers]
                slices[key] = editor.before(node, "Slice", [value, *bounds], wish, value.dtype)
            editor.set_input(node, slot, slices[key])
    for node, row in pruned.items():
        result = node.outputs[0]
        result.shape = result.shape and ir.Shape([*result.shape[:-2], 1, result.shape[-1]])
        lowered_forms(editor.model).single_rows[name_of(result)] = row


def _row_slots(node: ir.Node) -> list[int]:
    """Return the inputs whose rows each make one row of the result, if the node works that way."""
    if (_rank(node.outputs[0]) or 0) < 3 or any(v.uses() for v in _side_results(node)):
        return []
    ranks = [_rank(value) if value else 0 for value in node.inputs]
    if is_op(node, *_ELEMENTWISE_OPS):
        return [] if None in ranks else [i for i, rank in enumerate(ranks) if (rank or 0) > 1]
    if is_op(node, "Attention") and len(node.inputs) <= 4:
        return [] if node.attributes.get_int("is_causal", 0) else [0, 3][: len(node.inputs) - 2]
    if is_op(node, *_PRODUCTS):
        return [0] if (ranks[0] or 0) > 1 and ranks[1] in (None, 2) and _has_weight(node) else []
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return (
            [0] if scalar_of(node.inputs[1]) is not None and not is_stored(operand(node, 0)) else []
        )
    return [0] if is_op(node, "DynamicQuantizeLinear") or _works_on_channels(node) else []


def _rank(value: ir.Value) -> int | None:
    return rank_of(value) or rank_of(source_past(value, "QuantizeLinear", "DequantizeLinear"))


def _side_results(node: ir.Node) -> list[ir.Value]:
    return [] if is_op(node, "DynamicQuantizeLinear") else list(node.outputs[1:])


def _has_weight(product: ir.Node) -> bool:
    weight = source_past(operand(product, 1), "DequantizeLinear")
    return is_op(product, "MatMulInteger") or is_constant(weight)


def _works_on_channels(node: ir.Node) -> bool:
    last = (-1, (rank_of(node.outputs[0]) or 0) - 1)
    if is_op(node, "LayerNormalization", "RMSNormalization"):
        has_vectors = all(rank_of(value) in (0, 1) for value in inputs_of(node)[1:])
        return has_vectors and node.attributes.get_int("axis", -1) in last
    if not is_op(node, "ReduceMean") or not node.attributes.get_int("keepdims", 1):
        return False
    return reduced_axes(node) in [[axis] for axis in last]


def _row_read(node: ir.Node, slot: int, pruned: dict[ir.Node, int]) -> int | None:
    """Return 0 or -1 if the node needs only that row. Such a reader works on one row as it is."""
    if node in pruned:
        return pruned[node] if slot in _row_slots(node) else None
    rows = (-2, (rank_of(operand(node, slot)) or 0) - 2)
    if is_op(node, "Gather") and not slot and node.attributes.get_int("axis", 0) in rows:
        index = scalar_of(node.inputs[1])
        return int(index) if index in (0, -1) and index is not None else None
    if is_op(node, "Slice") and not slot:
        start, end, axis, step = [*map(scalar_of, node.inputs[1:]), None, None, None, None][:4]
        if axis in rows and (step == 1 or len(inputs_of(node)) == 4):
            return _ROW_OF_BOUNDS.get((start, end))
    return None
