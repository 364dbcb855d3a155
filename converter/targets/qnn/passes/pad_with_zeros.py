"""Write a Pad with a stored number as one with zeros, between a Sub and an Add of that number.

Every grid holds zero, where the input's may not hold the number. A huge or infinite one stays,
since it stands for the end of any grid, and taking it off would cost the input its digits.
"""

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_float32, operand, scalar_of

_HUGE = 1e4


class PadWithZeros(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Pad"):
            number = scalar_of(fill := input_at(node, 2))
            if fill and is_float32(fill) and number and abs(number) < _HUGE:
                source = operand(node, 0)
                shifted = editor.before(node, "Sub", [source, fill], f"{node.name}/shifted")
                editor.set_input(node, 0, shifted)
                editor.set_input(node, 2, None)
                editor.append_to(node.outputs[0], "Add", fill, suffix="padded")
