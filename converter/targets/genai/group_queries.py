"""Write each Attention with a cache as GroupQueryAttention, which can write that in place.

Padding keeps its place in the cache, and the graph's own mask hides it, as it does what a sliding
window has left. Such a cache is longer than its content, so its length is taken from the
attention mask. Does nothing unless every layer can be rewritten; `cache.py` says why not.
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, operand, rank_of
from onnxq.passes.core.masks import LOWEST_MASK
from onnxq.targets.genai.cache import (
    LENGTH_AXIS,
    OPERATOR,
    axes_read_by,
    caches_of,
    obstacles,
    query_heads,
)
from onnxq.targets.genai.steps import StepWriter


class GroupQueries(Pass):
    def edit(self, editor: Editor) -> None:
        caches = caches_of(editor.model)
        readers = [*dict.fromkeys(node for value in caches for node in value.consumers())]
        layers = [node for node in editor.nodes("Attention") if node in readers]
        if not layers or any(obstacles(editor.model)):
            return
        step, int32 = StepWriter(editor), ir.DataType.INT32
        past = step.op("Sub", step.total, step.new)
        for node in readers:
            if is_op(node, "Shape") and LENGTH_AXIS in axes_read_by(node):
                _measure_content(editor, step, node, past)
        last = step.op("Cast", step.op("Sub", step.total, 1), to=int32)
        lengths = [step.op("Expand", last, step.op("Shape", step.mask, end=1))]
        lengths[0].dtype = int32
        lengths.append(step.op("Cast", step.op("Squeeze", step.total), to=int32))
        bias_of = cache(lambda mask, dtype: _bias(editor, layers, mask, dtype))
        for node in layers:
            mask = input_at(node, 3)
            _rewrite(editor, node, lengths, mask and bias_of(mask, operand(node, 4).dtype))
        editor.model.opset_imports["com.microsoft"] = 1


def _measure_content(editor: Editor, step: StepWriter, shape: ir.Node, past: ir.Value) -> None:
    sizes = [
        past
        if axis == LENGTH_AXIS
        else step.op("Shape", operand(shape, 0), start=axis, end=axis + 1)
        for axis in axes_read_by(shape)
    ]
    editor.change(shape, "Concat", sizes, ir.AttrInt64("axis", 0))


def _bias(editor: Editor, layers: list[ir.Node], mask: ir.Value, dtype: ir.DataType) -> ir.Value:
    """It is finite, or a row of padding would give NaN, and that would spread through the cache."""
    first, wish = next(x for x in layers if input_at(x, 3) is mask), f"{mask.name}/bias"
    lowest = max(LOWEST_MASK, float(np.finfo(dtype.numpy()).min))
    zero, floor = (editor.constant(first, wish, np.array(x, dtype.numpy())) for x in (0, lowest))
    if mask.dtype == ir.DataType.BOOL:
        return editor.before(first, "Where", [mask, zero, floor], wish, dtype)
    return editor.before(first, "Max", [mask, floor], wish, dtype)


def _rewrite(editor: Editor, node: ir.Node, lengths: list[ir.Value], bias: ir.Value | None) -> None:
    operands, heads = [operand(node, index) for index in range(3)], query_heads(node)
    _, groups, _, size = list(operand(node, 4).shape or ())
    assert isinstance(groups, int) and isinstance(size, int)
    if rank_of(operands[0]) == 4 or "q_num_heads" not in node.attributes:
        operands = [_with_joined_heads(editor, node, value) for value in operands]
        parted = editor.integers(node, f"{node.name}/heads", [0, 0, heads, size])
        editor.append_to(node.outputs[0], "Transpose", suffix="tokens", perm=[0, 2, 1, 3])
        node.outputs[0].shape = None
        editor.append_to(node.outputs[0], "Reshape", parted, suffix="joined")
    kept = [x for name, x in node.attributes.items() if name in ("scale", "softcap")]
    counts = ir.AttrInt64("num_heads", heads), ir.AttrInt64("kv_num_heads", groups)
    further = [None, None, None, bias] if bias else []
    editor.change(node, OPERATOR, [*operands, *node.inputs[4:], *lengths, *further], *counts, *kept)
    node.domain = "com.microsoft"


def _with_joined_heads(editor: Editor, node: ir.Node, value: ir.Value) -> ir.Value:
    wish, dtype = f"{value.name}/joined", value.dtype
    swapped = editor.before(node, "Transpose", [value], wish, dtype, perm=[0, 2, 1, 3])
    shape = editor.integers(node, f"{wish}/shape", [0, 0, -1])
    return editor.before(node, "Reshape", [swapped, shape], wish, dtype)
