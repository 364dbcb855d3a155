"""Bring stored int4 to int8 before its Cast, for a build of ONNX Runtime that casts no int4.

A DequantizeLinear does it, which the runtime computes at load only if one node and a QuantizeLinear
follow. That node is a Transpose which changes nothing.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import has_type, operand, rank_of
from onnxq.passes.core.weights import is_stored

_T = ir.DataType


class WidenInt4(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Cast"):
            if has_type(points := operand(node, 0), _T.INT4) and is_stored(points):
                editor.set_input(node, 0, _as_bytes(editor, node, points))


def _as_bytes(editor: Editor, cast: ir.Node, points: ir.Value) -> ir.Value:
    wish, order = f"{points.name}/bytes", [*range(rank_of(points) or 0)]
    one, zero = (editor.constant(cast, wish, np.asarray(x)) for x in (np.float32(1), np.int8(0)))
    wide = editor.before(cast, "DequantizeLinear", [points, one], wish)
    moved = editor.before(cast, "Transpose", [wide], wish, perm=order or None)
    return editor.before(cast, "QuantizeLinear", [moved, one, zero], wish, _T.INT8)
