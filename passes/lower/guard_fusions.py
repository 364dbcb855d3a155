"""Keep ONNX Runtime from the rewrites that `hazards.py` lists, each with a Sum of one input.

That computes nothing, and no rewrite of ONNX Runtime reaches across it. OpenVINO and TensorRT
drop it as they read the file.
"""

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, operand
from onnxq.passes.lower.hazards import hazards_at


class GuardFusions(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            for hazard in hazards_at(node, editor.model):
                guarded, index = hazard.node, hazard.index
                if index is not None:
                    value = operand(guarded, index)
                    parted = editor.alike(guarded, "Sum", [value], f"{value.name}/guarded")
                    editor.set_input(guarded, index, parted)
                elif is_op(guarded, "Add"):
                    guarded.op_type, editor.modified = "Sum", True
                else:
                    editor.append_to(guarded.outputs[0], "Sum", suffix="guarded")
