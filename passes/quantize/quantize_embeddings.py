"""Store the tables of the named Gather nodes as int8, with a scale for each row.

Rows are looked up first and scaled afterwards, so the table is never dequantized whole. One that
is tied to a layer's weight comes in `fitted`, by its name, and may be int4 in blocks. Gather takes
no int4, so a Cast comes first, which a runtime computes as it loads the model.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, NamedNodesPass
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import Array, array_of, is_float32, name_of, operand, shape_of
from onnxq.passes.core.quantization import FittedWeight, QuantSpec

_GRID = FORMATS["int8"]
_BYTE = _GRID.onnx_type
_ROWS_AT_ONCE = 1024


class QuantizeEmbeddings(NamedNodesPass):
    def __init__(
        self, names: Collection[str], fitted: Mapping[str, FittedWeight] | None = None
    ) -> None:
        super().__init__(names)
        self._fitted = fitted or {}

    def edit(self, editor: Editor) -> None:
        stored: dict[ir.Value, tuple[QuantSpec, list[ir.Value]]] = {}
        for node in self.named(editor):
            table, name = operand(node, 0), node.outputs[0].name
            if table not in stored:
                fitted = self._fitted.get(name_of(table)) or quantize_table(array_of(table))
                stored[table] = replace(fitted.spec, axis=-1), _store(editor, table, fitted)
            spec, (values, *parameters) = stored[table]
            points = _rows(editor, node, values, replace(spec, block_size=None))
            scale, *zero_point = (_rows(editor, node, part, spec) for part in parameters)
            if zero_point:
                points = editor.before(node, "Sub", [points, *zero_point], f"{name}/centered")
            editor.replace(node.outputs[0], editor.before(node, "Mul", [points, scale], f"{name}/"))


def quantize_table(rows: Array) -> FittedWeight:
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    scales = np.maximum(largest / np.float32(_GRID.highest), np.finfo(np.float32).tiny)
    points = np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        points[part] = QuantSpec(_GRID, scales[part], axis=0).quantize(rows[part])
    return FittedWeight(points, scales, None, axis=0)


def _store(editor: Editor, table: ir.Value, fitted: FittedWeight) -> list[ir.Value]:
    """Return the points, the scales and any zero points, each with a row for each of the table."""
    if not fitted.block_size:
        column = np.broadcast_to(fitted.scale.reshape(-1, 1), (len(fitted.values), 1))
        fitted = replace(fitted, scale=column.copy(), zero_point=None)
    assert table.graph is not None
    first = table.graph[0]
    return [
        editor.cast(first, part, f"{part.name}/bytes", _BYTE)
        if part.dtype and part.dtype.bitwidth < 8
        else part
        for part in fitted.write_parts(editor, first, table.name)
    ]


def _rows(editor: Editor, lookup: ir.Node, part: ir.Value, spec: QuantSpec) -> ir.Value:
    """Return the rows of a part as floats. Those of blocks get an entry for each weight."""
    wish = f"{lookup.outputs[0].name}/{'scale' if is_float32(part) else 'rows'}"
    rows = editor.before(lookup, "Gather", [part, operand(lookup, 1)], wish, part.dtype)
    return spec.write_broadcast(editor, lookup, rows, wish, shape_of(operand(lookup, 0)))
