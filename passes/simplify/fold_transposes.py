"""Store a transposed constant as a constant, without reading it until it is needed.

Does nothing where the result is a graph's output, or to a constant that is named in `kept`.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_constant, is_float, operand, shape_of


class FoldTransposes(Pass):
    def __init__(self, kept: Collection[str] = ()) -> None:
        self._kept = kept

    def edit(self, editor: Editor) -> None:
        folded = {}
        for node in editor.nodes("Transpose"):
            source, result = operand(node, 0), node.outputs[0]
            is_stored = is_constant(source) and is_float(source)
            if not is_stored or source.name in self._kept or result.is_graph_output():
                continue
            shape = shape_of(source)
            axes = tuple(node.attributes.get_ints("perm") or reversed(range(len(shape))))
            # Layers that shared a weight still do.
            if (key := (source, axes, node.graph)) not in folded:
                transpose = partial(np.transpose, axes=axes)
                sizes = [shape[axis] for axis in axes]
                folded[key] = editor.derived(node, [source], transpose, shape=sizes)
            result.replace_all_uses_with(folded[key])
            editor.modified = True
