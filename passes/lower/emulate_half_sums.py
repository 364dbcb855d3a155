"""Give each float16 layer the error of a kernel that also adds in float16, as ARM's do.

Each of K additions rounds a partial sum, which on average has half the energy of the result. So
the result's own rounding error is taken √(K/2) times. That has the right size, not the same bits.
"""

import math

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import has_type, name_of, nodes_by_name, operand, static_shape
from onnxq.passes.core.layers import is_layer


def terms_of_half_sums(model: ir.Model) -> dict[str, int]:
    """Return how many terms each float16 layer adds, where the shapes tell."""
    terms = {}
    for node in filter(is_layer, model.graph.all_nodes()):
        shape = static_shape(weight := operand(node, 1))
        if node.name and shape and len(shape) > 1 and has_type(weight, ir.DataType.FLOAT16):
            if node.op_type == "Conv" or node.attributes.get_int("transB"):
                terms[node.name] = math.prod(shape[1:])
            else:
                terms[node.name] = shape[0 if node.op_type == "ConvTranspose" else -2]
    return terms


class EmulateHalfSums(Pass):
    def __init__(self, terms: dict[str, int]) -> None:
        """The layers must compute in float32 by now, with a Cast that rounds each result."""
        self._terms = terms

    def edit(self, editor: Editor) -> None:
        nodes = nodes_by_name(editor.model)
        for name, count in self._terms.items():
            exact = nodes[name].outputs[0]
            for cast in [
                x for x in exact.consumers() if has_type(x.outputs[0], ir.DataType.FLOAT16)
            ]:
                wish = f"{name_of(exact)}/summed"
                half = editor.cast(cast, exact, wish, ir.DataType.FLOAT16)
                wide = editor.cast(cast, half, wish, ir.DataType.FLOAT)
                gain = editor.constant(cast, wish, np.array(math.sqrt(count / 2 + 1), np.float32))
                error = editor.before(cast, "Sub", [wide, exact], wish)
                grown = editor.before(cast, "Mul", [error, gain], wish)
                editor.set_input(cast, 0, editor.before(cast, "Add", [exact, grown], wish))
