"""What TensorRT refuses or gains nothing from, by its documentation and its parser's source."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.dynamic_blocks import GRID, quantizes_blocks
from onnxq.passes.core.graph import (
    array_of,
    input_at,
    is_constant,
    is_op,
    operand,
    rank_of,
    scalar_of,
    shape_of,
    source_past,
)
from onnxq.passes.core.layers import is_layer
from onnxq.targets.rules import Breach, Rules, any_conversion, reconversion
from onnxq.targets.target import PRODUCTS

_T = ir.DataType
_RECONVERT = reconversion("tensorrt")
BLOCK_SIZES = (64, 128)
_MOST_OF_TOP_K, _MOST_TAPS = 3839, 32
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
# Of a product's two operands.
_FIRST_IN_BLOCKS = {"nvfp4": 0, "nvfp4_weight": 1}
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
    is_mended = is_op(node, "Attention")
    remedy = any_conversion("tensorrt") if is_mended else "Export the model without it."
    for fault in faults:
        yield Breach(f"TensorRT has no {node.op_type} {fault}. {remedy}")


def is_refused_attention(node: ir.Node) -> bool:
    """Such as a decoder's, which returns its cache. TensorRT fuses the decomposed form itself."""
    return is_op(node, "Attention") and any(_operator(node))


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
    if is_op(node, "Gather", "Cast") and operand(node, 0).dtype == _T.INT8:
        yield Breach(f"TensorRT has no Gather or Cast of int8. {_RECONVERT}")


def _quantizers(node: ir.Node) -> Iterator[Breach]:
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        yield from (Breach(f"TensorRT {fault}. {_RECONVERT}") for fault in _faults_of(node))


def _faults_of(node: ir.Node) -> Iterator[str]:
    source, scale, zero = operand(node, 0), operand(node, 1), input_at(node, 2)
    dequantizes = is_op(node, "DequantizeLinear")
    narrow, wide = (source, node.outputs[0]) if dequantizes else (node.outputs[0], source)
    if narrow.dtype and narrow.dtype in (_T.UINT8, _T.INT32):
        yield f"does not quantize to {narrow.dtype.name.lower()}"
    if wide.dtype and scale.dtype and wide.dtype != scale.dtype:
        yield "needs scales of the type of the tensor that they scale"
    if is_constant(scale) and not (array_of(scale).astype(np.float32) > 0).all():
        yield "needs positive scales"
    if is_constant(zero) and array_of(zero).astype(np.float32).any():
        yield "needs zero points of 0"
    is_weight = is_constant(_stored(source))
    if any(isinstance(size, int) and size > 1 for size in scale.shape or ()):
        if not (is_weight or quantizes_blocks(source.producer())):
            yield "needs one scale for a whole activation"
        elif "axis" not in node.attributes:
            yield "needs an explicit axis for a weight's scales"
    if narrow.dtype == _T.INT4:
        if not is_weight:
            yield "takes int4 for weights only"
        elif _ends_oddly(_stored(source)):
            yield "takes no int4 with an odd last axis"
        if node.attributes.get_int("block_size", 0) not in (0, *BLOCK_SIZES):
            yield f"takes int4 in blocks of {' or '.join(map(str, BLOCK_SIZES))}"
    if narrow.dtype == GRID.onnx_type and node.attributes.get_int("block_size") != GRID.block_size:
        yield f"takes four-bit floats in blocks of {GRID.block_size}"
    if dequantizes and (rank_of(source) or 0) < 2:
        for reader, index in wide.uses():
            if is_layer(reader) and index == 2:
                yield "takes biases only as floats"


def _stored(value: ir.Value) -> ir.Value:
    """Other tools store a weight as floats, and quantize it in the graph."""
    return source_past(value, "Cast", "Identity", "QuantizeLinear", "Transpose")


def _ends_oddly(weight: ir.Value) -> bool:
    return is_constant(weight) and any(size % 2 for size in shape_of(weight)[-1:])


def _odd_conv(layer: ir.Node) -> str:
    if is_op(layer, "ConvTranspose"):
        return "transposed"
    return "grouped" if layer.attributes.get_int("group", 1) > 1 else ""


def _takes_blocks(value: ir.Value) -> bool:
    """Planning needs to know the rank. A finished file gets the benefit of the doubt."""
    is_quantized = quantizes_blocks(source_past(value, "Cast", "DequantizeLinear").producer())
    return rank_of(value) in (2, 3) or (is_quantized and rank_of(value) is None)


def _may_be_one_block(value: ir.Value | None) -> bool:
    sizes = (size for size in (value and value.shape) or () if isinstance(size, int))
    return [size for size in sizes if size != 1] == [GRID.block_size]


def _precision(node: ir.Node, precision: str) -> Iterator[Breach]:
    if is_op(node, "STFT"):
        yield Breach("TensorRT has STFT in float32 only.")
    elif precision == "fp8" and (kind := _odd_conv(node)):
        yield Breach(f"TensorRT has no fp8 {kind} Conv. {_RECONVERT}")
    elif precision == "nvfp4" and is_op(node, "MatMul") and not _takes_blocks(operand(node, 0)):
        yield Breach(f"TensorRT quantizes to nvfp4 only inputs of two or three axes. {_RECONVERT}")
    elif any(map(_may_be_one_block, node.inputs[_FIRST_IN_BLOCKS.get(precision, 2) : 2])):
        yield Breach(f"TensorRT takes no nvfp4 operand of a single block. {_RECONVERT}")
    elif precision == "int4_weight" and _ends_oddly(operand(node, 1)):
        yield Breach(f"TensorRT takes no int4 with an odd last axis. {_RECONVERT}")


def _gain(node: ir.Node, precision: str) -> Iterator[Breach]:
    is_product = is_op(node, *PRODUCTS) and precision in ("fp8", "int8")
    if not (is_product or (is_op(node, "Conv") and precision == "fp8")):
        return
    sizes = [size if isinstance(size, int) else None for size in operand(node, 1).shape or ()]
    # A vector on the right makes one output.
    channels, kernel = ([1, *sizes][-2:], []) if is_product else (sizes[:2], sizes[2:])
    fewest, opening = 16 if is_product else 17, f"TensorRT gains nothing from {precision}"
    if sizes and any(size is not None and size < fewest for size in channels):
        yield Breach(f"{opening} with under {fewest} channels. {_RECONVERT}", "slow")
    elif math.prod(size or 1 for size in kernel) > _MOST_TAPS:
        yield Breach(f"{opening} with over {_MOST_TAPS} kernel taps. {_RECONVERT}", "slow")


RULES = Rules(layers=[_precision, _gain], nodes=[_operator, _bytes, _quantizers])
