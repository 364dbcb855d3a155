"""Store the tables of the named Gather nodes as int8, with a scale for each row.

Rows are looked up first and scaled afterwards, so the table is never restored whole. A table that
is tied to a layer's weight comes in `fitted`, by its name, and may be int4 in blocks. Gather takes
no int4, so a Cast comes first, which a runtime computes as it loads the model.
"""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import Array, array_of, is_float32, name_of, operand, shape_of
from onnxq.passes.core.quantization import FittedWeight

_GRID = FORMATS["int8"]
_BYTE = _GRID.onnx_type
_ROWS_AT_ONCE = 1024


class QuantizeEmbeddings(Pass):
    def __init__(
        self, names: Collection[str], fitted: Mapping[str, FittedWeight] | None = None
    ) -> None:
        self._names, self._fitted = set(names), fitted or {}

    def edit(self, editor: Editor) -> None:
        stored: dict[ir.Value, list[ir.Value]] = {}
        for node in [node for node in editor.nodes() if node.name in self._names]:
            table, name = operand(node, 0), node.outputs[0].name
            fitted = self._fitted.get(name_of(table))
            if table not in stored:
                stored[table] = _store(editor, table, fitted)
            block_size = fitted.block_size if fitted else None
            points, scale, *zero_point = (
                _rows(editor, node, part, block_size if index else None)
                for index, part in enumerate(stored[table])
            )
            if zero_point:
                points = editor.before(node, "Sub", [points, *zero_point], f"{name}/centered")
            editor.replace(node.outputs[0], editor.before(node, "Mul", [points, scale], f"{name}/"))


def round_table(rows: Array) -> tuple[Array, Array]:
    """Return the int8 points of a table, and the column of their scales."""
    largest = np.maximum(rows.max(axis=1, keepdims=True), -rows.min(axis=1, keepdims=True))
    scales = np.maximum(largest / np.float32(_GRID.highest), np.finfo(np.float32).tiny)
    points = np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        points[part] = _GRID.round(rows[part] / scales[part])
    return points, scales


def _store(editor: Editor, table: ir.Value, fitted: FittedWeight | None) -> list[ir.Value]:
    """Return the points, the scales and any zero points, each with a row for each of the table."""
    assert table.graph is not None
    first, parts = table.graph[0], list[Array]()
    if fitted is None:
        parts += round_table(array_of(table))
    elif fitted.block_size:
        parts += fitted.parts.values()
    else:
        scales = np.broadcast_to(fitted.scale.reshape(-1, 1), (len(fitted.values), 1))
        parts += [fitted.values, scales.copy()]
    stored = []
    for name, part in zip(("quantized", "scale", "zero_point"), parts, strict=False):
        value = editor.constant(first, wish := f"{table.name}/{name}", part)
        if value.dtype and value.dtype.bitwidth < 8:
            value = editor.before(first, "Cast", [value], f"{wish}/bytes", _BYTE, to=_BYTE)
        stored.append(value)
    return stored


def _rows(editor: Editor, lookup: ir.Node, part: ir.Value, block_size: int | None) -> ir.Value:
    """Return the rows of a part as floats. Those of blocks get an entry for each weight."""
    wish = f"{lookup.outputs[0].name}/{'scale' if is_float32(part) else 'rows'}"
    rows = editor.before(lookup, "Gather", [part, operand(lookup, 1)], wish, part.dtype)
    if not is_float32(rows):
        rows = editor.before(lookup, "Cast", [rows], f"{wish}/wide", to=ir.DataType.FLOAT)
    if not block_size:
        return rows
    blocks = np.arange(shape_of(operand(lookup, 0))[1], dtype=np.int32) // block_size
    indices = editor.constant(lookup, f"{wish}/blocks", blocks)
    return editor.before(lookup, "Gather", [rows, indices], f"{wish}/spread", axis=-1)
