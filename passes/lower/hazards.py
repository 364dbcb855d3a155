"""Where ONNX Runtime's default optimizations can break a correct model.

A hazard is drawn widely, so that a guarded file suits older releases and other CPUs too. It has a
fault only where release 1.32 was seen to fail, and that is what `inspect` reports.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import (
    MOVING_OPS,
    array_of,
    follower_of,
    input_at,
    inputs_of,
    is_constant,
    is_float,
    is_float32,
    is_op,
    maker_at,
    operand,
    opset_of,
    rank_of,
    rectifier_ceiling,
    scalar_of,
    sole_consumer,
    source_past,
    static_shape,
    stored_input,
)
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.weights import is_stored

_T = ir.DataType
_HALF_TYPES = (_T.FLOAT16, _T.BFLOAT16)
_TYPED_OPSET = 21  # A QuantizeLinear can state its type.
_BIASED_OPS = ("Conv", "ConvTranspose", "Gemm")
# The runtime copies a QuantizeLinear or a DequantizeLinear across these.
_CROSSED_OPS = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# A number that is quantized to steps of this share of itself keeps four bits.
_COARSE = 1 / 16


@dataclass(frozen=True)
class Fault:
    text: str
    """What the runtime does, with no subject."""
    is_silent: bool = True


@dataclass(frozen=True)
class Hazard:
    """A Sum removes it: at an input of `node`, or else behind it. An Add becomes that Sum."""

    node: ir.Node
    index: int | None = None
    fault: Callable[[], Fault | None] = lambda: None


def hazards_at(node: ir.Node, model: ir.Model) -> Iterator[Hazard]:
    """Each is found only once those before it are dealt with."""
    if is_op(node, "QuantizeLinear"):
        yield from _before_quantizing(node)
    elif is_op(node, "Cast") and _casts_in_norm(node):
        yield Hazard(node, fault=partial(_mistyped_norm, node))
    elif is_op(node, *_CROSSED_OPS):
        yield from _behind_dequantizing(node, model)
    elif is_layer(node):
        yield from _float_layer(node)
    if is_op(node, "MatMul", "Gemm"):
        yield from _transposed_operands(node)
        yield from _merged_bias(node, model)
        yield from _repacked_weight(node, model)


def _before_quantizing(quantizer: ir.Node) -> Iterator[Hazard]:
    """The runtime takes every grid for one of 8-bit or 16-bit integers."""
    grid, maker = quantizer.outputs[0].dtype, source_past(operand(quantizer, 0), "Cast").producer()
    if grid is None or maker is None:
        return
    if grid.is_integer() and grid.bitwidth >= 8:
        # A Sum would cost an integer kernel.
        if fault := _rounded_bias(quantizer):
            yield Hazard(quantizer, 0, lambda: fault)
    elif is_op(maker, "Clip", "Dropout", "MaxPool", "Relu", *MOVING_OPS) or _adds_bias(maker):
        yield Hazard(quantizer, 0, lambda: _broken_rectifier(quantizer) or _rounded_bias(quantizer))


def _broken_rectifier(quantizer: ir.Node) -> Fault | None:
    zero, maker = input_at(quantizer, 2), _only_for(quantizer, *_CROSSED_OPS)
    if zero is None or zero.dtype is None or scalar_of(zero) is None:
        return None
    kind = "float8" if is_float(zero) else "4-bit"
    is_harmless = zero.dtype.is_integer() and scalar_of(zero) == zero.dtype.min
    if is_op(maker, "Relu") and is_float32(maker.outputs[0]) and not is_harmless:
        return Fault(f"drops a Relu before a {kind} QuantizeLinear")
    if is_op(maker, "Clip") and _only_for(maker) and is_float32(maker.outputs[0]):
        return Fault(f"fails on a Clip before a {kind} QuantizeLinear", is_silent=False)
    return None


def _rounded_bias(quantizer: ir.Node) -> Fault | None:
    """Between Q/DQ, a float bias becomes int32, in steps of the two operands' scales."""
    layer = _only_for(quantizer, "Clip", "Relu", *_CROSSED_OPS)
    if is_op(layer, "Add") and (product := _merged_into(layer)):
        layer, bias = product, next(filter(is_constant, inputs_of(layer)))
    elif is_op(layer, *_BIASED_OPS) and is_constant(given := input_at(layer, 2)):
        bias = given
    else:
        return None
    left, right = _dequantizer(operand(layer, 0)), maker_at(layer, 1, "DequantizeLinear")
    if not (left and right and rank_of(bias) == 1):
        return None
    first, second = scalar_of(operand(left, 1)), stored_input(right, 1)
    numbers = array_of(bias)
    if first is None or second is None or second.size not in (1, numbers.size):
        return None
    with np.errstate(all="ignore"):  # It divides in the scales' type, and float16 may overflow.
        steps = second.ravel() * second.dtype.type(first)
        counts = np.rint(numbers / steps).astype(np.float64)
        # On x86, a count that does not fit becomes the lowest one.
        errors = np.where(np.abs(counts) < 2**31, counts, -(2**31)) * steps - numbers
    if rectifier_ceiling(_only_for(quantizer, *_CROSSED_OPS)):
        # Such a bias is far below all that the products can add, and so is what it becomes.
        errors[numbers < -(2.0**31) * steps.astype(np.float64)] = 0
    tolerance = max(_COARSE * np.abs(numbers).max(initial=0), scalar_of(operand(quantizer, 1)) or 0)
    is_lost = (np.abs(errors) > tolerance).any()
    return Fault("rounds a float bias to int32 steps that cannot hold it") if is_lost else None


def _float_layer(layer: ir.Node) -> Iterator[Hazard]:
    """Between Q/DQ, the runtime quantizes a float weight itself."""
    if maker_at(layer, 1, "DequantizeLinear"):
        return
    source = source_past(operand(layer, 0), "MaxPool", *MOVING_OPS - {"Concat"}).producer()
    if is_op(source, "DequantizeLinear") and maker_at(source, 0, "QuantizeLinear"):
        yield Hazard(layer, 0, partial(_rounded_weight, layer))


def _rounded_weight(node: ir.Node) -> Fault | None:
    layer = Layer(node)
    is_between = _is_quantized_next(node, "Clip", "Relu") and _dequantizer(operand(node, 0))
    if not (is_between and is_op(node, *_BIASED_OPS) and layer.weight and is_float32(layer.weight)):
        return None
    matrix = layer.read_matrix()
    peaks = np.abs(matrix).max(-1, initial=0)
    if np.median(peaks) < _COARSE * peaks.max(initial=0):
        return Fault("quantizes a float weight between Q/DQ, with one scale for unlike channels")
    # Two neighbours from one outer quarter of int8 overflow the 16 bits that they are summed in.
    low, high = matrix.min(initial=0), matrix.max(initial=0)
    if matrix.size and abs(np.median(matrix) - (low + high) / 2) > (high - low) / 4:
        return Fault("quantizes a lopsided float weight between Q/DQ, which overflows without VNNI")
    return None


def _behind_dequantizing(node: ir.Node, model: ir.Model) -> Iterator[Hazard]:
    if not (source := maker_at(node, 0, "DequantizeLinear")):
        return
    if is_op(node, "Transpose") and is_float(operand(source, 0)):
        yield Hazard(source)  # Older releases quantize it again, to the wrong type.
    elif _is_mistyped(source, model) and not _is_quantized_next(node):
        yield Hazard(node, 0, partial(_mistyped_copy, node.op_type))


def _merged_bias(product: ir.Node, model: ir.Model) -> Iterator[Hazard]:
    """A MatMul and an Add become a Gemm between Reshapes, which a DequantizeLinear then crosses.

    Older releases have no float8 kernel for that.
    """
    source, add = maker_at(product, 0, "DequantizeLinear"), follower_of(product, "Add")
    if not (source and add):
        return
    is_mistyped = _is_mistyped(source, model)
    if (is_float(operand(source, 0)) or is_mistyped) and rank_of(product.outputs[0]) != 2:
        fault = _mistyped_copy("MatMul") if is_mistyped and _merged_into(add) else None
        yield Hazard(add, fault=lambda: fault)


def _is_mistyped(dequantizer: ir.Node, model: ir.Model) -> bool:
    """Tell whether the runtime gives its copy of the node two types, int8 and uint8."""
    is_signed = operand(dequantizer, 0).dtype == _T.INT8
    is_quantized_here = maker_at(dequantizer, 0, "QuantizeLinear") is not None
    is_plain = scalar_of(input_at(dequantizer, 2)) is not None
    return is_signed and is_quantized_here and is_plain and opset_of(model) >= _TYPED_OPSET


def _mistyped_copy(op_type: str) -> Fault:
    text = f"fails on an int8 DequantizeLinear before a {op_type}, from opset {_TYPED_OPSET} on"
    return Fault(text, is_silent=False)


def _repacked_weight(product: ir.Node, model: ir.Model) -> Iterator[Hazard]:
    """A product with an integer weight becomes MatMulNBits, unless its input has 8 bits."""
    left, direct = (operand(product, index).producer() for index in (0, 1))
    # Older releases first fold a Transpose into the weight.
    right = operand(direct, 0).producer() if is_op(direct, "Transpose") else direct
    if not is_op(right, "DequantizeLinear") or not is_stored(stored := operand(right, 0)):
        return
    if is_op(left, "DequantizeLinear"):
        if operand(left, 0).dtype == _T.UINT16 and right is direct:
            yield Hazard(product, 1)  # That kernel would round the input to 8 bits.
        return
    if product.graph is model.graph or is_float(stored):
        return
    if any(value.graph is not product.graph for value in inputs_of(right)):
        fault = Fault("fails on an outer graph's integer weight in a subgraph", is_silent=False)
    elif operand(right, 1).dtype in _HALF_TYPES:
        fault = Fault("misreads an integer weight with float16 scales in a subgraph")
    else:
        return
    is_repacked = (
        sole_consumer(right.outputs[0]) is product
        and rank_of(stored) == 2
        and not any(product.attributes.get_int(name, 0) for name in ("transA", "transB"))
    )
    yield Hazard(product, 1, lambda: fault if is_repacked else None)


def _casts_in_norm(cast: ir.Node) -> bool:
    """The runtime fuses a Cast at the start of a decomposed norm, or within it."""
    source, result = operand(cast, 0), cast.outputs[0]
    has_half = source.dtype in _HALF_TYPES or result.dtype in _HALF_TYPES
    if not (is_float(source) and is_float(result) and has_half):
        return False
    readers, maker = result.consumers(), source.producer()
    if is_op(maker, "Div") and any(is_op(n, "Mul") for n in readers):
        return is_op(source_past(operand(maker, 1), "Cast").producer(), "Sqrt")
    return any(is_op(reader, "ReduceMean", "Pow", "Sub") for reader in readers)


def _mistyped_norm(cast: ir.Node) -> Fault | None:
    near = [operand(cast, 0).producer(), *(x for n in cast.successors() for x in n.successors())]
    for division in (node for node in near if is_op(node, "Div")):
        centre, root = maker_at(division, 0, "Sub"), maker_at(division, 1, "Sqrt")
        scaling = follower_of(follower_of(division, "Cast", "Identity") or division, "Mul")
        if not (centre and root and scaling and follower_of(scaling, "Add")):
            continue
        source = operand(centre, 0)
        if is_op(first := source.producer(), "Cast") and len(source.consumers()) == 2:
            source = operand(first, 0)
        if source.dtype != scaling.outputs[0].dtype:
            return Fault("fuses a Cast into a layer norm, and mistypes it", is_silent=False)
    return None


def _transposed_operands(matmul: ir.Node) -> Iterator[Hazard]:
    """The runtime moves a Cast, its own included, from behind a Transpose of the batch axis."""
    ranks = {rank_of(source_past(value, "Cast")) for value in inputs_of(matmul)}
    if is_op(matmul, "Gemm") or (len(ranks) == 1 and None not in ranks):
        return
    for index, value in enumerate(inputs_of(matmul)):
        source = source_past(value, "Cast")
        if {value.dtype, source.dtype} & {*_HALF_TYPES} and _moves_batch_axis(source.producer()):
            yield Hazard(matmul, index, partial(_crash_behind, source))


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
        node = source_past(operand(node, 0), "Cast").producer()
    return False


def _crash_behind(value: ir.Value) -> Fault | None:
    axes = order = [*range(rank_of(value) or 0)]
    while is_op(maker := value.producer(), "Transpose"):
        step = maker.attributes.get_ints("perm") or axes[::-1]
        order, value = [step[axis] for axis in order], operand(maker, 0)
    if len(axes) > 2 and order in ([*axes[1:], 0], [*axes[1:-1], 0, axes[-1]]):
        text = "crashes on a float16 MatMul behind a Transpose of the batch axis"
        return Fault(text, is_silent=False)
    return None


def _adds_bias(node: ir.Node) -> bool:
    if is_op(node, "Add"):
        return any(
            is_op(source_past(value, "Cast").producer(), "MatMul") for value in inputs_of(node)
        )
    return is_op(node, *_BIASED_OPS) and input_at(node, 2) is not None


def _merged_into(add: ir.Node) -> ir.Node | None:
    """Return the MatMul with which the runtime makes a Gemm of `add`."""
    for result, bias in (inputs_of(add), inputs_of(add)[::-1]):
        is_fixed = rank_of(result) == 2 or static_shape(result) is not None
        is_biased = is_constant(bias) and rank_of(bias) == 1 and sole_consumer(result) is add
        if is_fixed and is_biased and is_op(product := result.producer(), "MatMul"):
            return product if rank_of(operand(product, 1)) == 2 else None
    return None


def _only_for(reader: ir.Node, *crossed: str) -> ir.Node | None:
    """Return the maker of the first input, past `crossed`, if no other operator reads that."""
    while True:
        value = operand(reader, 0)
        if value.is_graph_output() or any(x.op_type != reader.op_type for x in value.consumers()):
            return None
        maker = value.producer()
        is_idle = is_op(maker, "Cast") and operand(maker, 0).dtype == value.dtype
        if maker is None or not (is_idle or is_op(maker, "Dropout", "Identity", *crossed)):
            return maker
        reader = maker


def _is_quantized_next(node: ir.Node, *crossed: str) -> bool:
    while between := follower_of(node, *crossed, *_CROSSED_OPS):
        node = between
    return follower_of(node, "QuantizeLinear") is not None


def _dequantizer(value: ir.Value) -> ir.Node | None:
    maker = source_past(value, "Identity", *_CROSSED_OPS).producer()
    return maker if is_op(maker, "DequantizeLinear") else None
