"""Put QuantizeLinear and DequantizeLinear on the tensors that the plan quantizes.

Quantized nodes read the dequantized tensor and others the original, unless an integer kernel makes
it: then there is no original, and everything reads the dequantized one.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.dynamic_blocks import write_dynamic_blocks
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import array_of, is_constant, maker_of, name_of, values_by_name
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.operands import quantized_operands
from onnxq.passes.core.plan import ActivationPlan, Plan


class QuantizeActivations(Pass):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._other_readers = {*plan.integer_nodes, *plan.residual_adds}

    def edit(self, editor: Editor) -> None:
        values = values_by_name(editor.model)
        position = {node: index for index, node in enumerate(editor.nodes())}
        readers = {
            name: quantized_reads(values[name], self._plan, self._other_readers)
            for name in self._plan.activations
        }
        for name, activation in self._plan.activations.items():
            value, size = values[name], FORMATS[activation.format].block_size
            blocks: dict[str, Any] = {"axis": -1, "block_size": size} if size else {}
            # A runtime only fuses a DequantizeLinear that is in its reader's own graph.
            by_graph: dict[object, ir.Value] = {}
            shared = _requantize(editor, value, activation) if activation.is_kernel_output else None
            for node, index in sorted(readers[name], key=lambda use: position[use[0]]):
                if shared and node.graph is value.graph:
                    continue
                if node.graph not in by_graph:
                    operands = shared or _quantize(editor, node, value, activation)
                    wish = f"{name}/dequantized"
                    by_graph[node.graph] = editor.before(
                        node, "DequantizeLinear", operands, wish, **blocks
                    )
                editor.set_input(node, index, by_graph[node.graph])


def quantized_reads(
    value: ir.Value, plan: Plan, other_readers: Collection[str]
) -> list[tuple[ir.Node, int]]:
    """Return the uses of `value` by quantized layers, and by the nodes in `other_readers`."""

    def is_quantized(node: ir.Node, index: int) -> bool:
        if is_layer(node):
            return plan.layers[name_of(node)].quantizes_inputs and index < len(Layer(node).inputs)
        return node.name in other_readers and index in quantized_operands(node)

    return [(node, index) for node, index in value.uses() if is_quantized(node, index)]


def _parameters(
    editor: Editor, near: ir.Node, name: str, activation: ActivationPlan
) -> list[ir.Value]:
    zero_point = FORMATS[activation.format].store(np.array(activation.zero_point))
    return [
        editor.constant(near, f"{name}/scale", np.array(activation.scale, np.float32)),
        editor.constant(near, f"{name}/zero_point", zero_point),
    ]


def _quantize(
    editor: Editor, reader: ir.Node, value: ir.Value, activation: ActivationPlan
) -> list[ir.Value]:
    """Return the operands of the DequantizeLinear that stands for `value`."""
    name, grid = name_of(value), FORMATS[activation.format]
    if grid.block_size:
        outer = editor.constant(reader, f"{name}/outer", np.array(activation.scale, np.float32))
        return write_dynamic_blocks(editor, reader, value, outer)
    if activation.is_dynamic:
        parts = {"quantized": grid.onnx_type, "scale": ir.DataType.FLOAT, "zero": grid.onnx_type}
        results = [ir.val(editor.fresh_name(f"{name}/{p}"), dtype) for p, dtype in parts.items()]
        editor.insert(reader, "DynamicQuantizeLinear", [value], results)
        return results
    parameters, wish = _parameters(editor, reader, name, activation), f"{name}/quantized"
    if is_constant(value):
        points = grid.round(array_of(value) / np.float32(activation.scale) + activation.zero_point)
        return [editor.constant(reader, wish, grid.store(points)), *parameters]
    quantized = editor.before(reader, "QuantizeLinear", [value, *parameters], wish, grid.onnx_type)
    return [quantized, *parameters]


def _requantize(editor: Editor, value: ir.Value, activation: ActivationPlan) -> list[ir.Value]:
    """Quantize `value` for all of its readers, who find the result under the same name."""
    wish, dtype = f"{value.name}/quantized", FORMATS[activation.format].onnx_type
    parameters = _parameters(editor, maker_of(value), name_of(value), activation)
    last = maker_of(editor.append_to(value, "DequantizeLinear", *parameters, suffix="unrounded"))
    quantized = editor.before(last, "QuantizeLinear", [value, *parameters], wish, dtype)
    editor.set_input(last, 0, quantized)
    return [quantized, *parameters]
