"""Write a decomposed Gelu as the operator, in whichever order its exporter multiplied.

It is told by its curve. Does nothing below opset 20.
"""

import math

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, opset_of
from onnxq.passes.core.pointwise import Pointwise

_OPSET = 20
# The far points show a Clip among the nodes, which the operator would lose.
_X = np.concatenate([np.linspace(-8, 8, 65), [-1e38, -1e4, -50, 50, 1e4, 1e38]])
_CURVES = {
    "none": _X * (1 + np.array([math.erf(x / math.sqrt(2)) for x in _X])) / 2,
    "tanh": _X * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3))) / 2,
}


class FuseGelu(Pass):
    def edit(self, editor: Editor) -> None:
        if opset_of(editor.model) < _OPSET:
            return
        results = [value for node in editor.nodes() for value in node.outputs]
        for source in (*editor.model.graph.inputs, *results):
            if len(source.uses()) > 1:
                _fuse(editor, Pointwise.after(source))


def _fuse(editor: Editor, function: Pointwise) -> None:
    if not any(is_op(node, "Erf", "Tanh") for node in function.nodes):
        return
    curves = function.evaluate(_X)
    for node in function.nodes:
        for kind, curve in _CURVES.items():
            if np.allclose(curves[node.outputs[0]], curve, rtol=1e-6, atol=2e-5):
                editor.change(node, "Gelu", [function.source], ir.AttrString("approximate", kind))
                return
