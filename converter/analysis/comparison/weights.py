"""The weights that a converted layer stores, in whichever form its tool chose."""

import math

import numpy as np
import onnx_ir as ir

from onnxq.analysis.kernels import operands_of, stored_behind
from onnxq.passes.core.graph import Array, array_of

_SAMPLED_WEIGHTS = 2**12


def stored_weight(layer: ir.Node) -> ir.Value | None:
    """Return the constant behind a layer's right operand, if there is one."""
    return stored_behind(operands_of(layer)[1])


def codes_of(layer: ir.Node, weight: ir.Value) -> Array:
    """Return one number for each weight. MatMulNBits packs several in a byte, a row per output."""
    stored = array_of(weight)
    if layer.op_type != "MatMulNBits":
        return stored
    bits, outputs, inputs = (layer.attributes[key].as_int() for key in ("bits", "N", "K"))
    parts = [(stored >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, axis=-1).reshape(outputs, -1)[:, :inputs].T


def likeness(layer: ir.Node, twin: ir.Node) -> float:
    """Return up to 1 for layers with the same weights, whatever their scales and layout."""
    narrow, wide = stored_weight(layer), stored_weight(twin)
    if narrow is None or wide is None:
        return float(narrow is wide)
    codes, weights = codes_of(layer, narrow), array_of(wide)
    fitting = [form for form in (codes, codes.T) if form.shape == weights.shape and form.size]
    return max((_correlation(form, weights) for form in fitting), default=-math.inf)


def _correlation(first: Array, second: Array) -> float:
    """Of the distances from the median, since a block's scale may be negative."""
    samples = [array.flat[:_SAMPLED_WEIGHTS].astype(np.float64) for array in (first, second)]
    distances = [np.abs(sample - np.median(sample)) for sample in samples]
    if not all(distance.std() for distance in distances):
        return 0.0
    return float(np.corrcoef(distances)[0, 1])
