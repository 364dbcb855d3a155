"""The operators of Qualcomm's NPU and their limits: what its simulator runs with no fallback."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import is_read
from onnxq.passes.core.graph import (
    input_at,
    inputs_of,
    is_constant,
    is_float,
    is_op,
    maker_of,
    operand,
    rank_of,
    scalar_of,
    sole_consumer,
    source_past,
    static_shape,
    stored_input,
    words,
)
from onnxq.passes.core.layers import LAYER_OPS, kernel_output
from onnxq.passes.core.operands import quantized_operands
from onnxq.targets.qnn.passes.pick_nearest import nearest_picks
from onnxq.targets.qnn.passes.widen_booleans import WITHOUT_BOOLEANS
from onnxq.targets.rules import Breach, Rules, reconversion

_T = ir.DataType
TITLE = "Qualcomm's NPU"
_REMEDY = reconversion("qnn")
LEAST_RANGE = 1e-4
FIXED_SCALES = {("Sigmoid", "uint16"): (2.0**-16, 0), ("Tanh", "uint16"): (2.0**-15, 2**15)}
SCALE_SHARING_OPS = words("""
    DepthToSpace Expand Flatten Gather GatherElements GatherND GlobalMaxPool Identity MaxPool
    Reshape Resize Slice SpaceToDepth Split Squeeze Tile TopK Transpose Unsqueeze
""")
_OPS = SCALE_SHARING_OPS | words("""
    Abs Add And ArgMax ArgMin Asin Atan AveragePool BatchNormalization Cast Ceil Clip Concat Conv
    ConvTranspose Cos CumSum DequantizeLinear Div Elu Equal Exp Floor Gelu Gemm GlobalAveragePool
    Greater GreaterOrEqual GridSample HardSigmoid HardSwish InstanceNormalization LRN
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul Max Min Mul
    Neg Not Or PRelu Pad Pow QuantizeLinear Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu
    Round Sigmoid Sign Sin Softmax Softplus Sqrt Sub Tanh Where Xor
""")
_OF_FIVE_AXES = words("""
    Abs Add AveragePool Cast Clip Concat Conv DequantizeLinear Div Exp Expand Flatten Gather
    GlobalAveragePool Greater HardSigmoid Identity LeakyRelu MatMul Max Mul Pow QuantizeLinear
    ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Split Squeeze Sub Transpose Unsqueeze
    Where
""")
_OTHER_TYPES = (_T.DOUBLE, _T.FLOAT16, _T.BFLOAT16, _T.STRING)
# How a nearest Resize rounds in each system of coordinates, whatever its `nearest_mode`.
_NEAREST_MODES = {
    "align_corners": "round_prefer_ceil",
    "asymmetric": "floor",
    "half_pixel": "round_prefer_ceil",
    "pytorch_half_pixel": "round_prefer_floor",
}
_CLIP_FUSING_OPS = ("Add", "Mul", "Sub", *LAYER_OPS)
# Once the inputs are static, ONNX Runtime computes these as it loads the model.
_FOLDED_OPS = words("Constant ConstantOfShape Mod Range Shape Size")


def _lack(node: ir.Node) -> str:
    """Return what the NPU has no kernel for."""
    if (op := node.op_type) not in _OPS:
        return op
    settings = node.attributes
    rank = max(rank_of(value) or 0 for value in (*inputs_of(node), *node.outputs))
    most, dtype = 4 + (op in _OF_FIVE_AXES), operand(node, 0).dtype or _T.FLOAT
    is_dilated = max(settings.get_ints("dilations") or [1]) > 1
    is_grouped = settings.get_int("group", 1) > 1
    is_flat_conv, axis = op == "Conv" and rank < 5, settings.get_int("axis", -1)
    forms = {
        f"of over {most} axes": rank > most,
        "of integers": dtype.is_integer() and op in ("Neg", "Pad"),
        "of booleans": dtype == _T.BOOL and op in ("Pad", *WITHOUT_BOOLEANS),
        "with dilations": is_dilated and not is_flat_conv,
        "in groups": is_grouped and not is_flat_conv,
        "with indices": op == "MaxPool" and len(node.outputs) > 1,
        "by a weight, of 5 axes": op == "MatMul" and rank == 5 and rank_of(operand(node, 1)) == 2,
        "over several axes": op == "LayerNormalization" and axis not in (-1, rank - 1),
        "of an empty tensor": any(0 in (x.shape or ()) for x in quantized_operands(node).values()),
        "in reverse": op == "CumSum" and settings.get_int("reverse"),
        "by the 1-norm": op == "LpNormalization" and settings.get_int("p") == 1,
        "that crops or filters": op == "Resize" and _resizes_oddly(node),
        "of 16 bits": op == "LRN" and _grid_of(operand(node, 0)) == _T.UINT16,
    }
    return next((f"{op} {form}" for form, is_found in forms.items() if is_found), "")


def _misread_form(node: ir.Node) -> str:
    """Return what the NPU gets wrong on any grid, and no pass rewrites."""
    if is_op(node, "AveragePool") and _has_partial_window(node):
        return "AveragePool with a partial last window"
    is_fractional = is_op(node, "Resize") and _is_fractional(node)
    return "Resize whose scales give no whole size" if is_fractional else ""


def _misreadings(node: ir.Node) -> Iterator[str]:
    """Yield what the simulator runs with no error, and gets wrong."""
    if not node.inputs or not node.inputs[0] or not (grid := _grid_of(source := operand(node, 0))):
        return
    if form := _misread_form(node):
        yield f"misreads any {form}"
    elif is_op(node, "Resize") and _picks_otherwise(node):
        yield "ignores the nearest_mode of a Resize"
    elif is_op(node, "Pad") and (fill := scalar_of(input_at(node, 2))) is not None:
        low, high = _range_of(maker_of(source))
        if math.isfinite(fill) and not low <= fill <= high:
            yield "cannot pad with a number outside the input's range"
    elif is_op(node, "Clip") and grid == _T.UINT16 and _is_ignored(node):
        yield "ignores a 16-bit Clip behind arithmetic, and trusts the result's range"
    elif is_op(node, "CumSum") and grid == _T.UINT8 and not _is_along_rows(node):
        yield "misreads an 8-bit CumSum on any axis but the last"


def _is_along_rows(total: ir.Node) -> bool:
    return scalar_of(operand(total, 1)) in (-1, (rank_of(operand(total, 0)) or 0) - 1)


def _picks_otherwise(resize: ir.Node) -> bool:
    system = resize.attributes.get_string("coordinate_transformation_mode", "half_pixel")
    own, taken = nearest_picks(resize), nearest_picks(resize, _NEAREST_MODES.get(system))
    return not all(np.array_equal(own[axis], taken[axis]) for axis in own)


def _is_ignored(clip: ir.Node) -> bool:
    value, quantizer = operand(clip, 0), sole_consumer(clip.outputs[0])
    for op_types in (["DequantizeLinear"], ["QuantizeLinear"], _CLIP_FUSING_OPS):
        if not (sole_consumer(value) and is_op(maker := value.producer(), *op_types)):
            return False
        value = operand(maker, 0)
    if not is_op(quantizer, "QuantizeLinear"):
        return False
    (low, high), step = _range_of(quantizer), scalar_of(operand(quantizer, 1)) or 0
    least, most = (scalar_of(input_at(clip, index)) for index in (1, 2))
    return (least is not None and low + 2 * step < least) or (
        most is not None and high - 2 * step > most
    )


def _range_of(node: ir.Node) -> tuple[float, float]:
    """Return what rounds to the grid of a QuantizeLinear or a DequantizeLinear."""
    scale, zero = scalar_of(operand(node, 1)), input_at(node, 2)
    if scale is None or zero is None or zero.dtype is None or (offset := scalar_of(zero)) is None:
        return -math.inf, math.inf
    return (zero.dtype.min - offset - 0.5) * scale, (zero.dtype.max - offset + 0.5) * scale


def _has_partial_window(pool: ir.Node) -> bool:
    sizes, settings = (static_shape(pool.inputs[0]) or ())[2:], pool.attributes
    if not sizes or not settings.get_int("ceil_mode"):
        return False
    pads = np.reshape(settings.get_ints("pads") or [0] * 2 * len(sizes), (2, -1)).sum(0)
    spans = pads + sizes - np.array(settings.get_ints("kernel_shape"))
    return bool((spans % np.array(settings.get_ints("strides") or 1)).any())


def _resizes_oddly(node: ir.Node) -> bool:
    mode = node.attributes.get_string("coordinate_transformation_mode")
    is_filtered = bool(node.attributes.get_int("antialias"))
    return is_filtered or mode in ("half_pixel_symmetric", "tf_crop_and_resize")


def _is_fractional(node: ir.Node) -> bool:
    settings, sizes, scales = node.attributes, static_shape(node.inputs[0]), stored_input(node, 2)
    if settings.get_string("coordinate_transformation_mode") == "align_corners":
        return False  # It takes no account of the scales.
    if sizes is None or scales is None or not scales.size:
        return False
    exact = np.take(sizes, settings.get_ints("axes") or range(len(sizes))) * scales
    return not np.allclose(exact, np.rint(exact))


def _is_strided_view(node: ir.Node) -> bool:
    """Tell the flat Reshape and Gather that PyTorch writes for `as_strided`."""
    if not is_op(node, "Gather") or rank_of(source := operand(node, 0)) != 1:
        return False
    source = source_past(source, "QuantizeLinear", "DequantizeLinear")
    is_flattened = is_op(source.producer(), "Reshape") and is_float(source)
    return is_flattened and rank_of(operand(node, 1)) not in (0, 1)


def refusal(node: ir.Node) -> str:
    if lack := node.op_type if node.domain else _lack(node) or _misread_form(node):
        return f"{TITLE} has no {lack}"
    if _is_strided_view(node):
        return f"{TITLE} aborts on the Gather of as_strided"
    types = {value.dtype for value in (*inputs_of(node), *node.outputs)}
    if other := next((dtype for dtype in _OTHER_TYPES if dtype in types), None):
        return f"{TITLE} takes no {other.name.lower()} here"
    is_static = all(static_shape(value) is not None for value in node.outputs if value.name)
    return "" if is_static else f"{TITLE} needs static shapes, and these depend on the data"


def _grid_of(value: ir.Value) -> ir.DataType | None:
    maker = value.producer()
    return operand(maker, 0).dtype if maker and maker.op_type == "DequantizeLinear" else None


def _is_quantized(node: ir.Node) -> bool:
    """Tell whether the node's floats come from integers, and go to integers of the same type."""
    if node.op_type in ("Cast", "QuantizeLinear", "DequantizeLinear"):
        return True
    maker = operand(node, 0).producer()
    if maker and not _grid_of(operand(node, 0)) and kernel_output(maker) is node.outputs[0]:
        return True
    read = [*map(_grid_of, quantized_operands(node).values())]
    results = (kernel_output(node), *node.outputs[1:])
    quantizers = [sole_consumer(value) for value in results if is_float(value) and is_read(value)]
    if None in read or not all(x and x.op_type == "QuantizeLinear" for x in quantizers):
        return False
    return not read or all(x and x.outputs[0].dtype in (None, read[0]) for x in quantizers)


def _quantizer_faults(node: ir.Node) -> Iterator[str]:
    if is_op(node, "MatMul") and {*map(_grid_of, inputs_of(node))} == {_T.UINT16}:
        yield "multiplies no two matrices of 16 bits"
    if node.op_type != "QuantizeLinear" or not (zero_point := input_at(node, 2)):
        return
    if zero_point.dtype not in (_T.UINT8, _T.UINT16):
        yield "takes activations as uint8 or uint16"
    elif (scale := scalar_of(operand(node, 1))) is not None:
        if scale * np.iinfo(zero_point.dtype.numpy()).max < LEAST_RANGE * (1 - 1e-6):
            yield f"takes no range under {LEAST_RANGE}"
        maker = operand(node, 0).producer()
        fixed = maker and FIXED_SCALES.get((maker.op_type, zero_point.dtype.name.lower()))
        if maker and fixed and fixed != (scale, scalar_of(zero_point)):
            yield f"gives a uint16 {maker.op_type} the scale 1/{1 / fixed[0]:.0f}"


def _breaches(node: ir.Node) -> Iterator[Breach]:
    faults = [*_quantizer_faults(node)]
    fed = [value for value in inputs_of(node) if value.is_graph_input() and not is_constant(value)]
    if None in map(static_shape, fed):
        yield Breach(f"{TITLE} needs static shapes. Convert with --shape.", falls_back=True)
    if _is_strided_view(node):
        yield Breach(f"{TITLE} aborts on the Gather of as_strided. {_REMEDY}")
    if node.op_type not in _FOLDED_OPS and (lack := _lack(node)):
        faults.append(f"has no {lack}")
    elif node.op_type not in _FOLDED_OPS and not _is_quantized(node):
        faults.append("needs every operator quantized")
    else:
        yield from (Breach(f"{TITLE} {x}. {_REMEDY}", "wrong") for x in _misreadings(node))
    yield from (Breach(f"{TITLE} {fault}. {_REMEDY}", falls_back=True) for fault in faults)


RULES = Rules(nodes=[_breaches])
