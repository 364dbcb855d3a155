"""Store a transposed constant as a constant, without reading it until it is needed.

Does nothing where the result is a graph's output, or to a constant that is named in `kept`.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_constant, is_float, is_op, operand, shape_of


class FoldTransposes(Pass):
    def __init__(self, kept: Collection[str] = ()) -> None:
        self._kept = kept

    def edit(self, editor: Editor) -> None:
        folded = {}
        for node in editor.nodes():
            if not is_op(node, "Transpose") or node.outputs[0].is_graph_output():
                continue
            if not is_constant(source := operand(node, 0)) or not is_float(source):
                continue
            if source.name in self._kept:
                continue
            shape = shape_of(source)
            axes = tuple(node.attributes.get_ints("perm") or reversed(range(len(shape))))
            # Layers that shared a weight still do.
            if (key := (source, axes, node.graph)) not in folded:
                transpose = partial(np.transpose, axes=axes)
                folded[key] = editor.derived(
                    node, [source], transpose, shape=[shape[axis] for axis in axes]
                )
            node.outputs[0].replace_all_uses_with(folded[key])
            editor.modified = True
