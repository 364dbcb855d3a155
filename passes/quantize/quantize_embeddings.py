"""Store the tables of the named Gather nodes as int8, with a scale for each row.

Rows are looked up first and scaled afterwards, so the table is never restored whole. A table that
is tied to a layer's weight comes in `fitted`, by its name.
"""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import Array, array_of, name_of, operand
from onnxq.passes.core.plan import FittedWeight

_GRID = FORMATS["int8"]
_ROWS_AT_ONCE = 1024


class QuantizeEmbeddings(Pass):
    def __init__(
        self, names: Collection[str], fitted: Mapping[str, FittedWeight] | None = None
    ) -> None:
        self._names, self._fitted = set(names), fitted or {}

    def edit(self, editor: Editor) -> None:
        stored: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}
        for node in [node for node in editor.nodes() if node.name in self._names]:
            table, indices, name = operand(node, 0), operand(node, 1), node.outputs[0].name
            if table not in stored:
                stored[table] = _store(editor, table, self._fitted.get(name_of(table)))
            points, scales = stored[table]
            rows = editor.before(node, "Gather", [points, indices], f"{name}/rows", _GRID.onnx_type)
            wide = editor.before(node, "Cast", [rows], f"{name}/wide", to=ir.DataType.FLOAT)
            scale = editor.before(node, "Gather", [scales, indices], f"{name}/scale")
            editor.replace(node.outputs[0], editor.before(node, "Mul", [wide, scale], f"{name}/"))


def round_table(rows: Array) -> tuple[Array, Array]:
    """Return the int8 points of a table, and the column of their scales."""
    largest = np.maximum(rows.max(axis=1, keepdims=True), -rows.min(axis=1, keepdims=True))
    scales = np.maximum(largest / np.float32(_GRID.highest), np.finfo(np.float32).tiny)
    points = np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        points[part] = _GRID.round(rows[part] / scales[part])
    return points, scales


def _store(
    editor: Editor, table: ir.Value, fitted: FittedWeight | None
) -> tuple[ir.Value, ir.Value]:
    assert table.graph is not None
    if fitted is None:
        points, scales = round_table(array_of(table))
    else:
        points = fitted.values
        scales = np.broadcast_to(fitted.scale.reshape(-1, 1), (len(points), 1)).copy()
    return (
        editor.constant(table.graph[0], f"{table.name}/quantized", points),
        editor.constant(table.graph[0], f"{table.name}/scale", scales),
    )
