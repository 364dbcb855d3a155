"""Make the named nodes compute in `dtype` in place of `own`, with casts where the two meet.

The inputs and outputs of every graph keep their types, so If, Loop and Scan need no change.
Constants are stored in the type that their readers want. QuantizeLinear and DequantizeLinear
take the type of the nodes that they serve. So does a Cast from an integer, unless it is one of the
nodes to keep. Without `casts_scales` those two always stay float32, and without
`casts_integer_scales` they do around integer kernels. The scales of four-bit floats always do,
since float16 would round the products of their codes and the outer scale.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, retype
from onnxq.passes.core.graph import (
    first_node,
    has_type,
    is_constant,
    is_op,
    name_of,
    operand,
    opset_of,
)
from onnxq.passes.core.schemas import Slots, retypable_slots


class CastFloats(Pass):
    def __init__(
        self,
        names: Collection[str],
        dtype: ir.DataType,
        keep: Collection[str] = (),
        *,
        own: ir.DataType = ir.DataType.FLOAT,
        casts_scales: bool = True,
        casts_integer_scales: bool = False,
    ) -> None:
        self._names, self._keep = set(names), keep
        self._dtype, self._own, self._casts_scales = dtype, own, casts_scales
        self._casts_integer_scales = casts_integer_scales

    def edit(self, editor: Editor) -> None:
        nodes = editor.nodes()
        slots = self._find_slots(nodes, opset_of(editor.model))
        retyped = {(node, index) for node, slot in slots.items() for index in slot.inputs}
        reads = [(x, i) for x in nodes for i, v in enumerate(x.inputs) if has_type(v, self._own)]
        for node, slot in slots.items():
            for result in (node.outputs[index] for index in slot.outputs):
                self._retype_result(editor, node, result)
        # One cast for each graph, placed before its first reader there.
        copies: dict[tuple[ir.Value, object], ir.Value] = {}
        for node, index in reads:
            dtype = self._dtype if (node, index) in retyped else self._own
            if (value := operand(node, index)).dtype != dtype:
                key = (value, value.graph if is_constant(value) else node.graph)
                copies[key] = copies.get(key) or _as_type(editor, node, value, dtype)
                editor.set_input(node, index, copies[key])

    def _find_slots(self, nodes: list[ir.Node], opset: int) -> dict[ir.Node, Slots]:
        slots: dict[ir.Node, Slots] = {}
        for node in reversed(nodes):
            if node.name in self._keep or _dequantizes_fp4(node):
                continue
            is_named = node.name in self._names
            if not is_named and is_op(node, "QuantizeLinear", "DequantizeLinear", "Cast"):
                result = node.outputs[0]
                readers = result.consumers()
                served = not result.is_graph_output() and all(c in slots for c in readers)
                if not is_op(node, "Cast"):
                    may = self._casts_integer_scales or not _serves_integer_kernel(node)
                    is_named = served and self._casts_scales and may
                elif served and has_type(result, self._own) and _is_only_read_anew(result, slots):
                    slots[node] = Slots((), (0,))
            if is_named and (found := retypable_slots(node, opset, self._dtype, self._own)):
                slots[node] = found
        return dict(reversed(slots.items()))

    def _retype_result(self, editor: Editor, node: ir.Node, result: ir.Value) -> None:
        if result.is_graph_output():
            readers = list(result.uses())
            editor.append_to(result, "Cast", suffix=self._dtype.short_name(), to=self._own)
            for reader, index in readers:
                editor.set_input(reader, index, result)
        if is_op(node, "Cast"):
            node.attributes["to"] = ir.AttrInt64("to", self._dtype)
        retype(result, self._dtype)
        editor.modified = True


def _dequantizes_fp4(node: ir.Node) -> bool:
    return is_op(node, "DequantizeLinear") and operand(node, 0).dtype == ir.DataType.FLOAT4E2M1


def _serves_integer_kernel(node: ir.Node) -> bool:
    stored = node.outputs[0] if is_op(node, "QuantizeLinear") else operand(node, 0)
    return not is_constant(stored) and stored.dtype is not None and stored.dtype.is_integer()


def _is_only_read_anew(value: ir.Value, slots: dict[ir.Node, Slots]) -> bool:
    return all(index in slots[node].inputs for node, index in value.uses())


def _as_type(editor: Editor, reader: ir.Node, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    if is_constant(value):
        return editor.derived(first_node(value), [value], np.asarray, dtype=dtype)
    cast = editor.cast(reader, value, f"{name_of(value)}/{dtype.short_name()}", dtype)
    if is_op(reader, "DequantizeLinear"):  # Lowering needs the shape of two-level scales.
        cast.shape = value.shape
    return cast
