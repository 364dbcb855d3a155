"""NVIDIA's TensorRT, which takes portable QDQ on symmetric grids, with fp16 around it."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import (
    array_of,
    input_at,
    is_constant,
    is_op,
    operand,
    rank_of,
    scalar_of,
    shape_of,
)
from onnxq.passes.core.layers import is_layer
from onnxq.passes.lower.fold_casts import FoldCasts
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.simplify.bound_masks import BoundMasks
from onnxq.targets.target import FNUZ_TYPES, PRODUCTS, Breach, Target, Worthwhile, words

_T = ir.DataType
_RECONVERT = "Convert the float32 original with --target tensorrt."
_BLOCK_SIZES = (64, 128)
_MOST_OF_TOP_K = 3839
# By operator and attribute, the only values that it takes. ONNX's default is among them.
_SETTINGS: dict[str, dict[str, tuple[object, ...]]] = {
    **{op: {"dilations": (1,)} for op in ("AveragePool", "LpPool", "MaxPool")},
    "Attention": {"softcap": (0,)},
    "BatchNormalization": {"training_mode": (0,)},
    "LSTM": {"input_forget": (0,), "layout": (0,)},
    "Resize": {
        "antialias": (0,),
        "keep_aspect_ratio_policy": ("stretch",),
        "coordinate_transformation_mode": (
            *("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"),
            "tf_half_pixel_for_nn",
        ),
    },
    "ScatterND": {"reduction": ("none",)},
    "TopK": {"sorted": (1,)},
}
_ONE_RESULT_OPS = ("Attention", "LayerNormalization", "MaxPool")


def _operator(node: ir.Node) -> Iterator[Breach]:
    faults = []
    for name, taken in ({} if node.domain else _SETTINGS.get(node.op_type, {})).items():
        if name in node.attributes and not set(np.ravel(node.attributes[name].value)) <= {*taken}:
            faults.append(f"with {name} other than {' or '.join(map(str, taken))}")
    if is_op(node, *_ONE_RESULT_OPS) and any(value.name for value in node.outputs[1:]):
        faults.append("with more than one result")
    if is_op(node, "Attention", "GridSample") and rank_of(operand(node, 0)) not in (None, 4):
        faults.append("of other than four axes")
    if is_op(node, "TopK") and (scalar_of(input_at(node, 1)) or 0) > _MOST_OF_TOP_K:
        faults.append(f"of more than {_MOST_OF_TOP_K} values")
    if is_op(node, "STFT") and operand(node, 0).dtype == _T.FLOAT16:
        faults.append("in float16")
    for fault in faults:
        yield Breach(f"TensorRT has no {node.op_type} {fault}. Export the model without it.")


def _bytes(node: ir.Node) -> Iterator[Breach]:
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return
    for value in (value for value in node.inputs if value and value.dtype == _T.UINT8):
        if not value.is_graph_input():
            yield Breach("TensorRT takes no uint8 between nodes. Keep such tensors as floats.")
        elif not is_op(node, "Cast", "CastLike"):
            yield Breach(
                "TensorRT takes a uint8 input only straight into a Cast. Put the Cast first."
            )


def _rounding(node: ir.Node) -> Iterator[Breach]:
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        for fault in _faults_of(node):
            yield Breach(f"TensorRT {fault}. {_RECONVERT}")


def _faults_of(node: ir.Node) -> Iterator[str]:
    source, scale, zero = operand(node, 0), operand(node, 1), input_at(node, 2)
    is_restoring = is_op(node, "DequantizeLinear")
    narrow, wide = (source, node.outputs[0]) if is_restoring else (node.outputs[0], source)
    if wide.dtype and scale.dtype and wide.dtype != scale.dtype:
        yield "needs scales of the type of the tensor that they scale"
    if is_constant(scale) and not (array_of(scale).astype(np.float32) > 0).all():
        yield "needs positive scales"
    if is_constant(zero) and array_of(zero).astype(np.float32).any():
        yield "needs zero points of 0"
    is_weight = is_constant(_stored(source))
    if any(isinstance(size, int) and size > 1 for size in scale.shape or ()):
        if not is_weight:
            yield "needs one scale for a whole activation"
        elif "axis" not in node.attributes:
            yield "needs an explicit axis for a weight's scales"
    if narrow.dtype == _T.INT4:
        if not is_weight:
            yield "takes int4 for weights only"
        elif _ends_oddly(_stored(source)):
            yield "takes no int4 with an odd last axis"
        if node.attributes.get_int("block_size", 0) not in (0, *_BLOCK_SIZES):
            yield f"takes int4 in blocks of {' or '.join(map(str, _BLOCK_SIZES))}"
    if is_restoring:
        for layer, index in (use for use in wide.uses() if is_layer(use.node)):
            if index == 2 and (rank_of(source) or 0) < 2:
                yield "takes biases only as floats"
            elif not is_weight and narrow.dtype == _T.FLOAT8E4M3FN and (kind := _odd_conv(layer)):
                yield f"has no fp8 {kind} Conv"


def _stored(value: ir.Value) -> ir.Value:
    """Other tools store a weight as floats, and round it in the graph."""
    while is_op(maker := value.producer(), "Cast", "Identity", "QuantizeLinear", "Transpose"):
        value = operand(maker, 0)
    return value


def _ends_oddly(weight: ir.Value) -> bool:
    return is_constant(weight) and any(size % 2 for size in shape_of(weight)[-1:])


def _odd_conv(layer: ir.Node) -> str:
    if is_op(layer, "ConvTranspose"):
        return "transposed"
    return "grouped" if layer.attributes.get_int("group", 1) > 1 else ""


def _obstacle(node: ir.Node, precision: str) -> str:
    if is_op(node, "STFT"):
        return "TensorRT has STFT in float32 only"
    if precision == "fp8" and (kind := _odd_conv(node)):
        return f"TensorRT has no fp8 {kind} Conv"
    is_odd = precision == "int4_weight" and _ends_oddly(operand(node, 1))
    return "TensorRT takes no int4 with an odd last axis" if is_odd else ""


TARGET = Target(
    name="tensorrt",
    title="TensorRT",
    provider="Tensorrt",
    # A mask that stayed float32 would put two Casts into each attention.
    preparation=lambda: [BoundMasks(for_half=True)],
    lowering=lambda _: [FoldCasts(), GuardFusions()],
    # It is strongly typed: what a file leaves float32 runs in float32.
    fp16_fallbacks=words("fp8 fp8_weight int8 int8_weight int4_weight"),
    formats={"uint8": "int8", "int4": "int4_symmetric"},
    rules=(_operator, _bytes, _rounding),
    obstacle=_obstacle,
    opsets=range(9, 25),
    refused_ops=words("""
        AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad
        Col2Im Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder
        MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss
        Optional OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul RegexFullMatch
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer
        StringSplit TfIdfVectorizer Unique
    """),
    domains={"trt": None},
    refused_types=FNUZ_TYPES
    | {_T.FLOAT8E5M2, _T.UINT4, _T.INT16, _T.UINT16, _T.UINT32, _T.UINT64, _T.STRING}
    | {_T.COMPLEX64, _T.COMPLEX128},
    refused_grids=frozenset({_T.UINT8, _T.INT32}),
    needs_whole_blocks=True,
    block_sizes=_BLOCK_SIZES,
    has_half_integer_kernels=True,
    has_int8_lookups=False,
    slow_precisions=dict.fromkeys(
        ("int8_weight", "fp8_weight"), "has weight-only kernels for int4 alone"
    ),
    worthwhile=(
        Worthwhile(words("Conv"), words("fp8"), fewest_channels=17, largest_kernel=32),
        Worthwhile(PRODUCTS, words("fp8 int8"), fewest_channels=16),
    ),
    integer_layers=words("Conv ConvTranspose MatMul Gemm"),
    quantizes_attention=True,
    skip_precisions=words("fp8 int8"),
    fuses_as_written=True,
    bounds_weights=False,
)
