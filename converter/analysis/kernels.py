"""The operators that other tools write in place of float ones."""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.graph import (
    input_at,
    inputs_of,
    is_constant,
    is_op,
    maker_of,
    name_of,
    operand,
)
from onnxq.passes.core.layers import INTEGER_LAYER_OPS, is_layer
from onnxq.passes.core.protos import infer_types

FUSED_LAYER_OPS = ("FusedConv", "FusedGemm", "FusedMatMul")
_DEQUANTIZING_OPS = (
    *("DequantizeLinear", "QuantizeLinear", "Cast", "Gather", "Mul", "Sub", "Sum", "Transpose"),
)
_TWO_OPERANDS = ("QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul")
# fmt: off
_ONE_OPERAND = (
    "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearReduceMean",
    "QLinearSigmoid", "QLinearSoftmax",
)
# fmt: on
# Where each integer operand is, followed by its scale and zero point; and the result's scale.
_LAYOUTS: dict[str, tuple[tuple[int, ...], int]] = {
    **dict.fromkeys(_ONE_OPERAND, ((0,), 3)),
    **dict.fromkeys(_TWO_OPERANDS, ((0, 3), 6)),
    "QGemm": ((0, 3), 7),
    "QLinearWhere": ((1, 4), 7),
}


def is_any_layer(node: ir.Node) -> bool:
    """Tell whether `node` is a layer, in float or as a runtime's own kernel."""
    return is_layer(node) or node.op_type in INTEGER_LAYER_OPS or node.op_type in FUSED_LAYER_OPS


def family_of(node: ir.Node) -> str:
    """Return what `node` computes, whatever the types. Tools turn Gemm into MatMul and back."""
    if is_any_layer(node) and node.op_type != "ConvTranspose":
        return "Conv" if "Conv" in node.op_type else "MatMul"
    return node.op_type.removeprefix("QLinear")


def is_fixed(value: ir.Value, depth: int = 12) -> bool:
    """Whether `value` is a constant, or a narrow one being dequantized."""
    if is_constant(value):
        return True
    if not depth or not is_op(maker := value.producer(), *_DEQUANTIZING_OPS):
        return False
    return all(is_fixed(source, depth - 1) for source in inputs_of(maker))


def stored_behind(value: ir.Value) -> ir.Value | None:
    """Return the constant that a fixed `value` is dequantized from."""
    if not is_fixed(value):
        return None
    while not is_constant(value):
        value = operand(maker_of(value), 0)
    return value


def operands_of(layer: ir.Node) -> list[ir.Value]:
    """Return the two tensors that a layer multiplies."""
    return [operand(layer, 0), operand(layer, 3 if layer.op_type in _LAYOUTS else 1)]


def layout_of(kernel: ir.Node) -> tuple[tuple[int, ...], int] | None:
    """Return where a QLinear operator has its integer operands, and its result's scale."""
    if kernel.op_type == "QLinearConcat":
        return tuple(range(2, len(kernel.inputs), 3)), 0
    return _LAYOUTS.get(kernel.op_type)


def expose_floats(model: ir.Model) -> None:
    """Put a float tensor, which can be compared, wherever QLinear operators pass on integers.

    The DequantizeLinear and QuantizeLinear around it share a grid, so the model computes the same.
    """
    editor = Editor(model)
    for node in editor.nodes():
        if (layout := layout_of(node)) is None:
            continue
        starts, scale = layout
        for index in starts:
            value = operand(node, index)
            if not is_fixed(value) and not is_op(value.producer(), "QuantizeLinear"):
                pair = _round_trip(editor, value, node, index + 1)
                node.prepend(pair)
                editor.set_input(node, index, pair[-1].outputs[0])
        if input_at(node, scale):
            uses = list(node.outputs[0].uses())
            pair = _round_trip(editor, node.outputs[0], node, scale)
            node.append(pair)
            for reader, index in uses:
                editor.set_input(reader, index, pair[-1].outputs[0])
    if editor.modified:
        infer_types(model)


def _round_trip(editor: Editor, value: ir.Value, kernel: ir.Node, scale: int) -> list[ir.Node]:
    """Return a DQ and a Q for `value`, on the grid at the kernel's input `scale`."""
    grid = [operand(kernel, scale), input_at(kernel, scale + 1)]
    narrow = grid[1].dtype if grid[1] else value.dtype
    if narrow and not value.dtype:
        value.type = ir.TensorType(narrow)
    nodes = []
    for op_type, dtype in (("DequantizeLinear", ir.DataType.FLOAT), ("QuantizeLinear", narrow)):
        result = ir.val(editor.fresh_name(f"{name_of(value)}/{op_type}"), dtype)
        nodes.append(ir.node(op_type, [value, *grid], outputs=[result], name=result.name))
        value = result
    return nodes
