"""Write ONNX Runtime's FusedConv, FusedGemm and FusedMatMul as the standard nodes that they fuse.

The runtime fuses them again as it loads the model. Does nothing to a FusedMatMul without a weight
or with a moved batch axis, or where the activation is not one of those below.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    input_at,
    is_constant,
    is_contrib_op,
    operand,
    opset_of,
    rank_of,
    shape_of,
)

# The attributes that each activation's parameters stand for. Those of a Clip are its inputs.
_ACTIVATIONS = {
    **dict.fromkeys(("Clip", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
_FIRST_OPSET_WITH_CLIP_INPUTS = 11


class UnfuseLayers(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if is_contrib_op(node, "FusedMatMul"):
                _unfuse_product(editor, node)
            elif is_contrib_op(node, "FusedConv", "FusedGemm"):
                _unfuse_activation(editor, node)


def _unfuse_activation(editor: Editor, node: ir.Node) -> None:
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if (activation := given.get("activation")) not in (None, *_ACTIVATIONS):
        return
    addend = input_at(node, 3)
    own = {name: x for name, x in node.attributes.items() if not name.startswith("activation")}
    editor.change(node, node.op_type.removeprefix("Fused"), node.inputs[:3], *own.values())
    result = node.outputs[0]
    if addend:
        result = editor.append_to(result, "Add", addend, suffix="product")
    if activation is None:
        return
    names, listed = _ACTIVATIONS[activation], given.get("activation_params", ())
    settings = {x: given[f"activation_{x}"] for x in names if f"activation_{x}" in given}
    settings |= zip(names, listed, strict=False)
    bounds = []
    if activation == "Clip" and opset_of(editor.model) < _FIRST_OPSET_WITH_CLIP_INPUTS:
        settings |= zip(("min", "max"), listed, strict=False)
    elif activation == "Clip":
        kind = (operand(node, 1).dtype or ir.DataType.FLOAT).numpy()
        bounds = [editor.constant(node, f"{node.name}/bound", np.array(x, kind)) for x in listed]
    editor.append_to(result, activation, *bounds, suffix="linear", **settings)


def _unfuse_product(editor: Editor, node: ir.Node) -> None:
    attributes, operands = node.attributes, [operand(node, 0), operand(node, 1)]
    flags = [attributes.get_int(name, 0) for name in ("transA", "transB")]
    moves_batch = any(attributes.get_int(name, 0) for name in ("transBatchA", "transBatchB"))
    lacks_rank = any(flag and not rank_of(x) for x, flag in zip(operands, flags, strict=True))
    if moves_batch or lacks_rank or sum(map(is_constant, operands)) != 1:
        return
    alpha = attributes.get_float("alpha", 1.0)
    plain = [_applied(editor, node, *pair, alpha) for pair in zip(operands, flags, strict=True)]
    editor.change(node, "MatMul", plain)


def _applied(editor: Editor, node: ir.Node, value: ir.Value, flag: int, alpha: float) -> ir.Value:
    """Return an operand as the product uses it. The stored one takes the factor."""
    order = list(range(rank_of(value) or 0))
    if flag:
        order[-2:] = order[:-3:-1]
    if is_constant(value):
        shape = [shape_of(value)[axis] for axis in order]
        return editor.derived(node, [value], lambda w: w.transpose(order) * alpha, shape=shape)
    if order == sorted(order):
        return value
    wish = f"{value.name}/transposed"
    return editor.before(node, "Transpose", [value], wish, value.dtype, perm=order)
