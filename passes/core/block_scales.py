"""Two-level scales: each block stores a one-byte code, which an outer scale multiplies."""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.element_types import ScaleType
from onnxq.passes.core.graph import Array, array_of, inputs_of, is_constant, is_op

_SMALLEST_OUTER = 1e-32
# About what the two nodes take that multiply the codes.
_NODE_BYTES = 1024
# A block whose scale is under one code loses its own steps. Few may, or the scales stay floats.
_MOST_FAINT_BLOCKS = 0.01
# An int8 code times a number of so many significant bits is a float16 number.
_HALF_OUTER_BITS, _LEAST_HALF_EXPONENT = 4, -24


def outer_scale(
    kind: ScaleType | None,
    wanted: Array,
    channel_axis: int | None,
    *,
    headroom: float = 1.0,
    is_half: bool = False,
) -> Array | None:
    """Return the outer scale under which `headroom` times these block scales can be stored.

    It broadcasts against them. A block of zeros wants 0. None means that the scales stay floats,
    since codes would not shrink the file or would be too coarse.
    """
    if kind is None or kind.outer is None:
        return np.ones((), np.float32) if kind else None
    sizes = np.abs(wanted, dtype=np.float32)
    if kind.outer == "tensor" or channel_axis is None:
        peaks = sizes.max()
    else:
        peaks = sizes.max(tuple(np.delete(range(sizes.ndim), channel_axis)), keepdims=True)
    outer = np.asarray(np.maximum(peaks * headroom / kind.highest, _SMALLEST_OUTER), np.float32)
    if not kind.is_optional:
        return outer
    if is_half:
        exponent = np.maximum(np.frexp(outer)[1] - _HALF_OUTER_BITS, _LEAST_HALF_EXPONENT)
        outer = np.asarray(np.ldexp(np.ceil(np.ldexp(outer, -exponent)), exponent))
    shrinks = sizes.size + outer.nbytes + _NODE_BYTES < sizes.size * (2 if is_half else 4)
    is_fine = np.mean((sizes > 0) & (sizes < outer)) <= _MOST_FAINT_BLOCKS
    return outer if shrinks and is_fine else None


def scale_codes(kind: ScaleType, scales: Array, outer: Array) -> Array:
    """Return the nearest codes other than zero, in the type that the file holds."""
    steps = np.minimum(np.maximum(np.abs(scales) / outer, kind.least), kind.highest)
    dtype = ir.DataType[kind.onnx_name]
    codes = np.copysign(np.rint(steps), scales) if dtype.is_integer() else steps
    return np.asarray(codes).astype(dtype.numpy())


def storable_scales(kind: ScaleType | None, scales: Array, outer: Array | None) -> Array:
    """Return the nearest scales that can be stored under `outer`. Without one, any can."""
    if kind is None or outer is None:
        return scales
    return np.asarray(scale_codes(kind, scales, outer).astype(np.float32) * outer)


def write_scales(
    editor: Editor, anchor: ir.Node, codes: ir.Value, outer: ir.Value, wish: str
) -> ir.Value:
    """ONNX Runtime folds a Cast and a Mul as it loads. TensorRT reads float8 in no such way."""
    if codes.dtype and codes.dtype.is_integer():
        wide = editor.cast(anchor, codes, f"{wish}/wide", ir.DataType.FLOAT)
        scales = editor.before(anchor, "Mul", [wide, outer], wish)
    else:
        scales = editor.before(anchor, "DequantizeLinear", [codes, outer], wish)
    scales.shape = codes.shape
    return scales


def read_scales(value: ir.Value) -> Array | None:
    """Return scales as float32, if they are stored, or computed from stored codes alone."""
    if is_constant(value):
        return array_of(value).astype(np.float32)
    if not is_op(maker := value.producer(), "Cast", "DequantizeLinear", "Mul", "Transpose"):
        return None
    parts = []
    for source in inputs_of(maker):
        if (part := read_scales(source)) is None:
            return None
        parts.append(part)
    if maker.op_type == "Cast":
        return parts[0].astype(value.dtype.numpy()).astype(np.float32) if value.dtype else None
    if maker.op_type == "Transpose":
        return parts[0].transpose(maker.attributes.get_ints("perm"))
    is_product = maker.op_type == "Mul" or (len(parts) == 2 and parts[1].size == 1)
    return np.asarray(parts[0] * parts[1]) if is_product else None
