"""Write a batch norm that no layer took in as a Mul and an Add, by one number for each channel.

Does nothing in training mode, or where the input's rank is unknown.
"""

import numpy as np

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, inputs_of, is_constant, is_float32, rank_of


class SplitBatchNorm(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("BatchNormalization"):
            source, *stored = inputs_of(node)
            is_plain = len(node.outputs) == 1 and all(map(is_constant, stored))
            if not (is_plain and is_float32(source)) or (rank := rank_of(source)) is None:
                continue
            shape, epsilon = [-1, *[1] * (rank - 2)], node.attributes.get_float("epsilon", 1e-5)
            gamma, beta, mean, variance = (array_of(x).reshape(shape) for x in stored)
            gain = gamma / np.sqrt(variance + np.float32(epsilon))
            factors = editor.constant(node, f"{node.name}/gain", gain)
            scaled = editor.before(node, "Mul", [source, factors], f"{node.name}/scaled")
            shifts = editor.constant(node, f"{node.name}/shift", beta - mean * gain)
            editor.change(node, "Add", [scaled, shifts])
