"""Write a Gather of one index from a product's result as one that keeps its axis, and a Squeeze.

OpenVINO moves the product's scales behind the Gather in their old rank, which brings the axis back.
"""

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, is_constant, maker_at, operand, rank_of


class SqueezeGathers(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Gather"):
            product, index = maker_at(node, 0, "MatMul", "Conv"), operand(node, 1)
            if (
                maker_at(product, 0, "DequantizeLinear")
                and is_constant(index)
                and not rank_of(index)
            ):
                axis, wish = node.attributes.get_int("axis", 0), f"{node.outputs[0].name}/kept"
                one, axes = (editor.integers(node, wish, [x]) for x in (int(array_of(index)), axis))
                kept = editor.before(node, "Gather", [operand(node, 0), one], wish, axis=axis)
                editor.change(node, "Squeeze", [kept, axes])
