"""Drop the attributes that an older opset lacks, from nodes that ONNX's converter gives up on.

- A Split into a number of parts gets their sizes, where the axis has a known size.
- A Shape with a start or an end is followed by a Slice.
- A Reshape loses `allowzero`, which counts only for empty tensors.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, operand


class SpellForOpset(Pass):
    def __init__(self, opset: int) -> None:
        self._opset = opset

    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            given = node.attributes.keys()
            if is_op(node, "Split") and self._opset < 18 and "num_outputs" in given:
                _list_sizes(editor, node)
            elif is_op(node, "Shape") and self._opset < 15 and given:
                _slice_afterwards(editor, node)
            elif is_op(node, "Reshape") and self._opset < 14 and given:
                editor.change(node, "Reshape", node.inputs)


def _list_sizes(editor: Editor, split: ir.Node) -> None:
    count, shape = split.attributes.pop("num_outputs").as_int(), operand(split, 0).shape
    editor.modified = True
    if shape and isinstance(size := shape[split.attributes.get_int("axis", 0)], int):
        sizes = np.diff(np.minimum(np.arange(count + 1) * -(-size // count), size))
        editor.set_input(split, 1, editor.constant(split, f"{split.name}/sizes", sizes))


def _slice_afterwards(editor: Editor, shape: ir.Node) -> None:
    ends = shape.attributes.get_int("start", 0), shape.attributes.get_int("end", 2**31)
    editor.change(shape, "Shape", shape.inputs)
    bounds = [editor.constant(shape, f"{shape.name}/bound", np.array([x], np.int64)) for x in ends]
    editor.append_to(shape.outputs[0], "Slice", *bounds, suffix="whole")
    shape.outputs[0].shape = None
