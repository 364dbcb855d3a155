"""Keep ONNX Runtime from rewrites that break a correct model.

- It drops a Relu before a float8 QuantizeLinear, as if the type were unsigned. LeakyRelu with
  alpha 0 computes the same and stays.
- It rounds the bias of a Conv or Gemm before a float8 QuantizeLinear to int32, at a scale where it
  overflows. A Sum with one input parts the two nodes. It also parts a Clip, on which it fails.
- It moves a float8 QuantizeLinear up through the nodes that only pick values, and a
  DequantizeLinear down through the Reshape with which it makes a Gemm of a MatMul and an Add. Older
  releases have no float8 kernels for those, and from opset 21 it mistypes the second for int8.
  Such a Sum stops the first, and replaces the Add.
- Older releases round a transposed float8 weight again, to the wrong type. Such a Sum prevents it.
- It fuses a Cast at either end of a spelled-out norm, or within it, and mistypes the result.
- It crashes as it moves a Cast, its own included, from between a MatMul and a Transpose of the
  batch axis, unless both operands have one rank. Such a Sum prevents both.
- In a subgraph, it repacks the integer weight of a float product wrongly if the scales are float16,
  and fails if an outer graph holds the weight. Such a Sum leaves the weight as it is.
- It would round to 8 bits the 16-bit input of a product. The same Sum prevents that.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    MOVING_OPS,
    input_at,
    inputs_of,
    is_float,
    is_op,
    operand,
    opset_of,
    rank_of,
    sole_consumer,
)
from onnxq.passes.core.weights import is_stored

_HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_TYPED_OPSET = 21  # A QuantizeLinear can state its type.


class GuardFusions(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if is_op(node, "QuantizeLinear") and is_float(node.outputs[0]):
                _protect_maker(editor, operand(node, 0))
            elif is_op(node, "Transpose") and _restores_float8(operand(node, 0).producer()):
                editor.append_to(operand(node, 0), "Sum", suffix="restored")
            elif _casts_in_norm(node):
                editor.append_to(node.outputs[0], "Sum", suffix="cast")
            elif is_op(node, "MatMul", "Gemm"):
                _part_from_transposes(editor, node)
                _part_from_bias(editor, node)
                is_inner = node.graph is not editor.model.graph
                if _has_wide_input(node) or (is_inner and _is_repacked_badly(node)):
                    editor.append_to(operand(node, 1), "Sum", suffix="plain")


def _protect_maker(editor: Editor, value: ir.Value) -> None:
    if (node := _before_casts(value).producer()) is None:
        return
    if is_op(node, "MaxPool", *MOVING_OPS):
        editor.append_to(value, "Sum", suffix="moved")
    elif is_op(node, "Clip"):
        editor.append_to(node.outputs[0], "Sum", suffix="clipped")
    elif _adds_bias(node):
        editor.append_to(node.outputs[0], "Sum", suffix="biased")
    elif is_op(node, "Relu") and is_float(node.outputs[0]):
        node.op_type = "LeakyRelu"
        node.attributes["alpha"] = ir.AttrFloat32("alpha", 0.0)
        editor.modified = True


def _restores_float8(node: ir.Node | None) -> bool:
    return is_op(node, "DequantizeLinear") and is_float(operand(node, 0))


def _adds_bias(node: ir.Node) -> bool:
    if is_op(node, "Add"):  # The runtime merges it with a MatMul into a Gemm.
        return any(is_op(_before_casts(value).producer(), "MatMul") for value in inputs_of(node))
    return is_op(node, "Conv", "ConvTranspose", "Gemm") and input_at(node, 2) is not None


def _casts_in_norm(node: ir.Node) -> bool:
    if not is_op(node, "Cast"):
        return False
    source, result = operand(node, 0), node.outputs[0]
    if not (
        is_float(source) and is_float(result) and {source.dtype, result.dtype} & {*_HALF_TYPES}
    ):
        return False
    readers, maker = result.consumers(), source.producer()
    if is_op(maker, "Div") and any(is_op(n, "Mul") for n in readers):
        return is_op(_before_casts(operand(maker, 1)).producer(), "Sqrt")
    return any(is_op(reader, "ReduceMean", "Pow", "Sub") for reader in readers)


def _part_from_bias(editor: Editor, product: ir.Node) -> None:
    source, add = operand(product, 0).producer(), sole_consumer(product.outputs[0])
    if not (is_op(source, "DequantizeLinear") and is_op(add, "Add")):
        return
    rounded = operand(source, 0)
    is_mistyped = rounded.dtype == ir.DataType.INT8 and opset_of(editor.model) >= _TYPED_OPSET
    if (is_float(rounded) or is_mistyped) and rank_of(product.outputs[0]) != 2:
        add.op_type, editor.modified = "Sum", True


def _part_from_transposes(editor: Editor, matmul: ir.Node) -> None:
    ranks = {rank_of(_before_casts(value)) for value in inputs_of(matmul)}
    if is_op(matmul, "Gemm") or (len(ranks) == 1 and None not in ranks):
        return
    for index, value in enumerate(inputs_of(matmul)):
        source = _before_casts(value)
        if {value.dtype, source.dtype} & {*_HALF_TYPES} and _moves_batch_axis(source.producer()):
            parted = editor.before(matmul, "Sum", [value], f"{value.name}/parted", value.dtype)
            editor.set_input(matmul, index, parted)


def _moves_batch_axis(node: ir.Node | None) -> bool:
    """The runtime may first merge other nodes into the Transpose, so any such move counts."""
    is_reshaped = False
    while is_op(node, "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
        if is_op(node, "Transpose"):
            order = node.attributes.get_ints("perm")
            is_matrix = rank_of(operand(node, 0)) == 2 or len(order or ()) == 2
            if (is_reshaped or not is_matrix) and (not order or order[0] != 0):
                return True
        else:
            is_reshaped = True
        node = _before_casts(operand(node, 0)).producer()
    return False


def _has_wide_input(product: ir.Node) -> bool:
    left, right = (operand(product, index).producer() for index in (0, 1))
    if not (is_op(left, "DequantizeLinear") and is_op(right, "DequantizeLinear")):
        return False
    return operand(left, 0).dtype == ir.DataType.UINT16 and is_stored(operand(right, 0))


def _is_repacked_badly(product: ir.Node) -> bool:
    left, right = (operand(product, index).producer() for index in (0, 1))
    if is_op(right, "Transpose"):  # The runtime first folds it into the weight.
        right = operand(right, 0).producer()
    if not is_op(right, "DequantizeLinear") or is_op(left, "DequantizeLinear"):
        return False
    stored, scale = operand(right, 0), operand(right, 1)
    is_integer_weight = is_stored(stored) and not is_float(stored)
    is_outer = any(value.graph is not product.graph for value in inputs_of(right))
    return is_integer_weight and (scale.dtype in _HALF_TYPES or is_outer)


def _before_casts(value: ir.Value) -> ir.Value:
    while is_op(maker := value.producer(), "Cast"):
        value = operand(maker, 0)
    return value
