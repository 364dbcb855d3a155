"""Give each node its operands and its results in the format that it computes in.

Where the plan gives a tensor another, a QuantizeLinear and a DequantizeLinear of the same range
come between, which a runtime makes one conversion. A constant is stored anew instead.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.formats import FORMATS, NumberFormat
from onnxq.passes.core.graph import (
    array_of,
    inputs_of,
    is_constant,
    is_op,
    maker_of,
    name_of,
    operand,
    sole_consumer,
)
from onnxq.passes.core.operands import quantized_operands, read_format
from onnxq.passes.core.plan import Plan

_BY_TYPE = {grid.onnx_type: grid for grid in FORMATS.values() if grid.lowest == 0}


class MatchFormats(Pass):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def edit(self, editor: Editor) -> None:
        converted: dict[tuple[ir.Value, NumberFormat], ir.Value] = {}
        for node in (node for node in editor.nodes() if node.name in self._plan.node_formats):
            for slot, value in quantized_operands(node).items():
                grid, maker = FORMATS[str(read_format(self._plan, node, slot))], maker_of(value)
                if _differs(maker, grid):
                    if (value, grid) not in converted:
                        converted[value, grid] = _requantized(editor, node, value, maker, grid)
                    editor.set_input(node, slot, converted[value, grid])
            grid = FORMATS[self._plan.node_formats[name_of(node)]]
            for value in node.outputs:
                reader = sole_consumer(value)
                if is_op(reader, "QuantizeLinear") and _differs(reader, grid):
                    editor.set_input(reader, 0, _requantized(editor, reader, value, reader, grid))


def _differs(qdq: ir.Node, grid: NumberFormat) -> bool:
    """A layer's weight is signed, and stays as it is."""
    dtype = operand(qdq, 2).dtype
    return dtype in _BY_TYPE and dtype != grid.onnx_type


def _requantized(
    editor: Editor, reader: ir.Node, value: ir.Value, like: ir.Node, grid: NumberFormat
) -> ir.Value:
    """Quantize `value` to `grid`, over the range of the node `like`."""
    source, *stored = inputs_of(like)
    (old_scale, old_zero), wish = map(array_of, stored), f"{value.name}/{grid.name}"
    scale, zero = grid.spanning(_BY_TYPE[stored[1].dtype or grid.onnx_type], old_scale, old_zero)
    parts = {"scale": np.asarray(scale, np.float32), "zero_point": grid.store(zero)}
    parameters = [editor.constant(reader, f"{wish}/{name}", x) for name, x in parts.items()]
    if is_constant(source):
        steps = (array_of(source) - np.float32(old_zero)) * (old_scale / scale)
        points = editor.constant(reader, wish, grid.store(grid.round(steps + zero)))
    else:
        points = editor.before(reader, "QuantizeLinear", [value, *parameters], wish, grid.onnx_type)
    return editor.before(reader, "DequantizeLinear", [points, *parameters], f"{wish}/dequantized")
