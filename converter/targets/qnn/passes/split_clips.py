"""Write a Clip of floats as a Max and a Min. One that is a rectifier, from 0 up, stays."""

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_float32, operand, rectifier_ceiling


class SplitClips(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Clip"):
            if rectifier_ceiling(node) or not is_float32(node.inputs[0]):
                continue
            source, low, high = operand(node, 0), input_at(node, 1), input_at(node, 2)
            if low and high:
                source = editor.before(node, "Max", [source, low], f"{node.name}/raised")
            if bound := high or low:
                editor.change(node, "Min" if high else "Max", [source, bound])
