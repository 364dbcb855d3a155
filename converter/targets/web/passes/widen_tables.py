"""Dequantize all but one of the int8 tables of each width whole, which a runtime does as it loads.

WebGPU leaves a look-up in bytes to the CPU, and its older backend overwrites one such result with
the next of the same shape. The largest table stays narrow in memory too. Its scales are looked up
on the GPU by int32 indices, which cannot overwrite another input's int64 ones.
"""

from typing import NamedTuple

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    first_node,
    has_type,
    inputs_of,
    is_constant,
    maker_at,
    maker_of,
    operand,
    shape_of,
)

_T = ir.DataType


class _Lookup(NamedTuple):
    table: ir.Value
    scales: ir.Value
    indices: ir.Value


class WidenTables(Pass):
    def edit(self, editor: Editor) -> None:
        lookups = {node: found for node in editor.nodes("Mul") if (found := _lookup(node))}
        tables = sorted((x.table for x in reversed(lookups.values())), key=shape_of)
        largest = {shape_of(table)[1:]: table for table in tables}
        widened: dict[tuple[ir.Value, ir.Value], ir.Value] = {}
        for node, (table, scales, indices) in lookups.items():
            if table is largest[shape_of(table)[1:]]:
                if has_type(indices, _T.INT64):
                    reader, wish = maker_of(operand(node, 1)), f"{indices.name}/int32"
                    narrow = editor.cast(reader, indices, wish, _T.INT32)
                    editor.set_input(reader, 1, narrow)
                continue
            if (table, scales) not in widened:
                first, wish, dtype = first_node(table), f"{table.name}/wide", scales.dtype
                points = editor.cast(first, table, wish, dtype)
                widened[table, scales] = editor.before(first, "Mul", [points, scales], wish, dtype)
            editor.change(node, "Gather", [widened[table, scales], indices])


def _lookup(node: ir.Node) -> _Lookup | None:
    """Read the Mul of rows of a stored int8 table, and of their scales."""
    rows, factors = maker_at(maker_at(node, 0, "Cast"), 0, "Gather"), maker_at(node, 1, "Gather")
    if not (rows and factors):
        return None
    (table, indices), (scales, same) = inputs_of(rows), inputs_of(factors)
    is_plain = (
        has_type(table, _T.INT8)
        and indices is same
        and is_constant(table)
        and is_constant(scales)
        and shape_of(scales) == (shape_of(table)[0], 1)
        and not any(x.attributes.get_int("axis", 0) for x in (rows, factors))
    )
    return _Lookup(table, scales, indices) if is_plain else None
