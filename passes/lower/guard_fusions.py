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
                if hazard.index is None and is_op(hazard.node, "Add"):
                    hazard.node.op_type, editor.modified = "Sum", True
                elif hazard.index is None:
                    editor.append_to(hazard.node.outputs[0], "Sum", suffix="guarded")
                else:
                    value = operand(hazard.node, hazard.index)
                    parted = editor.before(
                        hazard.node, "Sum", [value], f"{value.name}/guarded", value.dtype
                    )
                    parted.shape = value.shape
                    editor.set_input(hazard.node, hazard.index, parted)
