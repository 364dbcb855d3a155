"""Write a residual Add and the RMSNormalization of its sum as one of ONNX Runtime's operators.

The runtime does that itself only for layer norms. Does nothing to an Add that may broadcast.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import inputs_of, is_constant, is_op, maker_at, operand

_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_DEFAULT_EPSILON = 1e-5


class FuseSkipNorms(Pass):
    def edit(self, editor: Editor) -> None:
        for norm in editor.model.graph:
            add = maker_at(norm, 0, "Add") if is_op(norm, "RMSNormalization") else None
            if add and _fits(add, norm):
                _fuse(editor, add, norm)


def _fits(add: ir.Node, norm: ir.Node) -> bool:
    (first, second), gain = inputs_of(add), operand(norm, 1)
    if not (first.shape and len(first.shape) == 3 and is_constant(gain)):
        return False
    return (
        first.shape == second.shape
        and not first.shape.has_unknown_dim()
        and gain.shape == ir.Shape(first.shape[2:])
        and gain.dtype == first.dtype in _TYPES
        and norm.attributes.get_int("axis", -1) in (-1, 2)
    )


def _fuse(editor: Editor, add: ir.Node, norm: ir.Node) -> None:
    """It stands where the Add did, since other nodes may read the sum before the norm."""
    normed, total = (ir.val(editor.fresh_name(f"{norm.name}/fused")) for _ in range(2))
    fused = editor.insert(
        add,
        "SkipSimplifiedLayerNormalization",
        [*add.inputs, operand(norm, 1)],
        [normed, ir.Value(name=""), ir.Value(name=""), total],
        epsilon=norm.attributes.get_float("epsilon", _DEFAULT_EPSILON),
    )
    fused.domain = "com.microsoft"
    editor.model.opset_imports[fused.domain] = 1
    editor.replace(norm.outputs[0], normed)
    editor.replace(add.outputs[0], total)
    editor.remove(norm)
    fused.name = norm.name
