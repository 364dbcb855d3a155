"""Store the Shape and the Size of each tensor whose shape is static."""

import math

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, name_of, static_shape


class StoreShapes(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Shape", "Size"):
            result, settings = node.outputs[0], node.attributes
            if (shape := static_shape(node.inputs[0])) is None:
                continue
            part = shape[settings.get_int("start") : settings.get_int("end")]
            sizes = part if is_op(node, "Shape") else math.prod(shape)
            editor.change(node, "Identity", [editor.integers(node, name_of(result), sizes)])
