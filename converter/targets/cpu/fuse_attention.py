"""Write decomposed attention as the Attention operator, with the nodes that part its heads.

The new node has the name of the second product. Does nothing below opset 23.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.attention import HEADS_FIRST, Attention, attentions_of, swaps_heads
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    inputs_of,
    is_op,
    maker_at,
    name_of,
    operand,
    opset_of,
    sole_consumer,
    stored_input,
)
from onnxq.passes.core.masks import LOWEST_MASK
from onnxq.passes.core.metadata import lowered_forms

ATTENTION_OPSET = 23


class FuseAttention(Pass):
    def __init__(self, head_counts: Mapping[str, int]) -> None:
        """`head_counts` has the Reshape nodes that only part channels into heads, or join them."""
        self._head_counts = head_counts

    def edit(self, editor: Editor) -> None:
        self._editor = editor
        self._masks: dict[object, ir.Value] = {}
        if opset_of(editor.model) >= ATTENTION_OPSET:
            for found in attentions_of(editor.model):
                self._fuse(found)

    def _fuse(self, found: Attention) -> None:
        editor, node = self._editor, found.mixing
        *outer, third, fourth = found.key_transpose.attributes["perm"].as_ints()
        key, order = operand(found.key_transpose, 0), [*outer, fourth, third]
        attributes = [ir.AttrFloat32("scale", found.scale)]
        parted = [_before_transpose(found.query), key, _before_transpose(found.value)]
        *partings, joining = reshapes = [*(x and x.producer() for x in parted), _joining(node)]
        counts = {x and self._head_counts.get(name_of(x)) for x in reshapes}
        if order == HEADS_FIRST and len(counts) == 1 and (heads := counts.pop()) and joining:
            operands = [operand(parting, 0) for parting in partings if parting]
            if not all(x.shape and isinstance(x.shape[-1], int) for x in operands):
                return  # The number of heads might depend on the input.
            attributes += [ir.AttrInt64(name, heads) for name in ("q_num_heads", "kv_num_heads")]
            editor.replace(joining.outputs[0], node.outputs[0])
        else:
            if order != sorted(order):
                shape = key.shape and ir.Shape([key.shape[axis] for axis in order])
                key = editor.before(node, "Transpose", [key], f"{key.name}/heads", perm=order)
                key.shape = shape
            operands = [found.query, key, found.value]
        mask = self._mask_of(found, *operands[:2])
        editor.change(node, "Attention", [*operands, *([mask] if mask else [])], *attributes)
        lowered_forms(editor.model).fused[name_of(found.scoring)] = name_of(node)

    def _mask_of(self, found: Attention, query: ir.Value, key: ir.Value) -> ir.Value | None:
        """Return a mask to add, with a row for each query: ONNX Runtime broadcasts no others."""
        if (masking := found.masking) is None:
            return None
        editor, node = self._editor, found.mixing
        sources = [None if value is found.scores else value for value in inputs_of(masking)]
        mask = next(filter(None, sources))
        if is_op(masking, "Add") and _is_zero(mask):
            return None
        sizes = [_tokens_of(value) for value in (query, key)]
        kind = (node.graph, *sources, *sizes)
        if kind not in self._masks:
            is_whole, wish = list(mask.shape or ())[-2:] == sizes, f"{mask.name}/additive"
            zero, lowest = (
                editor.constant(node, wish, np.array([x], np.float32)) for x in (0, LOWEST_MASK)
            )
            rank = max(len(mask.shape or ()), 2)
            if is_op(masking, "Where"):
                mask = editor.before(node, "Where", [x or zero for x in sources], wish)
            mask = editor.before(node, "Max", [mask, lowest], wish)
            if not is_whole:
                mask = editor.before(node, "Expand", [mask, self._sizes(node, query, key)], wish)
            mask.shape = ir.Shape([None] * rank)
            self._masks[kind] = mask
        return self._masks[kind]

    def _sizes(self, node: ir.Node, *tensors: ir.Value) -> ir.Value:
        editor, wish, long = self._editor, f"{node.name}/tokens", ir.DataType.INT64
        sizes = [editor.before(node, "Shape", [x], wish, long, start=-2, end=-1) for x in tensors]
        return editor.before(node, "Concat", sizes, wish, long, axis=0)


def _tokens_of(value: ir.Value) -> object:
    """Return something that equals the size of another axis only if the two are the same."""
    size = value.shape[-2] if value.shape else None
    return size if isinstance(size, int) or (size and size.value) else value


def _before_transpose(value: ir.Value) -> ir.Value | None:
    return operand(node, 0) if swaps_heads(node := value.producer()) else None


def _joining(mixing: ir.Node) -> ir.Node | None:
    """Return the node that may join the result's heads again, if nothing reads them before."""
    transpose = sole_consumer(mixing.outputs[0])
    return sole_consumer(transpose.outputs[0]) if swaps_heads(transpose) else None


def _is_zero(mask: ir.Value) -> bool:
    """Exporters build a mask of zeros, in the batch's size, for a model that masks nothing."""
    if not is_op(where := mask.producer(), "Where"):
        return False
    expand = maker_at(where, 0, "Expand")
    kept, added = stored_input(expand, 0) if expand else None, stored_input(where, 1)
    return kept is not None and added is not None and bool(kept.all() and not added.any())
