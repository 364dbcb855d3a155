"""Store the computed target of a Reshape that keeps its first axis, as `x.view(len(x), -1)` does.

onnxsim leaves such a target, which has two unknown sizes. Does nothing where the input's other
sizes are unknown, or in a subgraph.
"""

import math

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_constant, is_op, operand


class StoreTargets(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.model.graph:
            if not is_op(node, "Reshape") or is_constant(operand(node, 1)):
                continue
            old, new = operand(node, 0).shape, node.outputs[0].shape
            if not old or not new or old.is_unknown_dim(0) or old[0] != new[0]:
                continue
            given, kept = ([n for n in shape[1:] if isinstance(n, int)] for shape in (old, new))
            if len(given) == len(old) - 1 and len(kept) >= len(new) - 2 and all(given + kept):
                rest = math.prod(given) // math.prod(kept)
                target = [-1, *(n if isinstance(n, int) else rest for n in new[1:])]
                name = f"{node.outputs[0].name}/shape"
                editor.set_input(node, 1, editor.integers(node, name, target))
