"""The grid that a tensor is rounded to, as a file states it, and how values fall on it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS, NumberFormat
from onnxq.passes.core.graph import Array, array_of, input_at, is_constant, is_op, operand

_BINS = 128
# How far a histogram goes past the grid: a share of an integer range, or octaves.
_MARGIN, _MARGIN_OCTAVES = 0.25, 3
_NAMES = {kind.onnx_type: name for name, kind in (FORMATS | FLOAT_TYPES).items()}


def format_of(dtype: ir.DataType) -> NumberFormat:
    """Return the whole range of a type, which other tools use and onnxq's int8 does not."""
    if dtype.is_floating_point():
        highest = float(dtype.max)
        return NumberFormat(_NAMES.get(dtype, dtype.name.lower()), dtype, -highest, highest, 0)
    lowest, highest = int(dtype.min), int(dtype.max)
    return NumberFormat(dtype.name.lower(), dtype, lowest, highest, 0, is_symmetric=False)


@dataclass(frozen=True)
class Grid:
    format: NumberFormat
    scale: Array | None
    """None where each sample gets its own."""
    zero_point: Array
    axis: int = 1
    block_size: int = 0

    @classmethod
    def unscaled(cls, dtype: ir.DataType) -> "Grid":
        return cls(format_of(dtype), np.ones((), np.float32), np.zeros((), np.float32))

    @classmethod
    def of(cls, node: ir.Node) -> "Grid | None":
        """Read a QuantizeLinear or one of its kin. None if its scale or zero point is computed."""
        if is_op(node, "DynamicQuantizeLinear"):
            return replace(cls.unscaled(ir.DataType.UINT8), scale=None)
        scale, zero = operand(node, 1), input_at(node, 2)
        narrow = node.outputs[0] if node.op_type == "QuantizeLinear" else operand(node, 0)
        if not is_constant(scale) or (zero and not is_constant(zero)):
            return None
        return cls(
            format_of((zero or narrow).dtype or ir.DataType.UINT8),
            array_of(scale).astype(np.float32),
            (array_of(zero) if zero else np.zeros(())).astype(np.float32),
            node.attributes.get_int("axis", 1),
            node.attributes.get_int("block_size", 0),
        )

    def parameters_for(self, values: Array) -> tuple[Array, Array]:
        """Return the scale and the zero point, shaped to go with `values`."""
        if self.scale is not None:
            return self._spread(self.scale, values), self._spread(self.zero_point, values)
        low, high = values.min(initial=0), values.max(initial=0)
        scale = np.asarray((high - low) / self.format.highest or 1, np.float32)
        return scale, np.rint(-low / scale)

    def _spread(self, parameter: Array, values: Array) -> Array:
        if parameter.size == 1:
            return parameter.reshape(())
        if self.block_size:
            blocks = np.arange(values.shape[self.axis]) // self.block_size
            return parameter.take(blocks, self.axis)
        return parameter.reshape(-1, *[1] * (values.ndim - 1 - self.axis % values.ndim))


class Spread:
    """A histogram in steps of a grid: of the values on integers, of log2 magnitudes on floats."""

    def __init__(self, number_format: NumberFormat) -> None:
        self.format = number_format
        if number_format.is_float:
            smallest = float(number_format.onnx_type.tiny) * float(number_format.onnx_type.eps)
            low, high = math.log2(smallest), math.log2(number_format.highest)
            self.edges = np.linspace(low - _MARGIN_OCTAVES, high + _MARGIN_OCTAVES, _BINS + 1)
        else:
            levels = number_format.highest - number_format.lowest + 1
            margin, width = math.ceil(levels * _MARGIN), math.ceil(levels / _BINS)
            low, high = number_format.lowest - margin, number_format.highest + margin + 1
            self.edges = np.arange(low, high + width, width) - 0.5
        self.counts = np.zeros(len(self.edges) - 1, np.int64)
        self._total = self._clipped = 0

    @property
    def clipped_percent(self) -> float:
        return 100 * self._clipped / max(self._total, 1)

    def add(self, steps: Array) -> None:
        """Count values that were divided by the scale. The outer bins take all beyond them."""
        steps = steps[~np.isnan(steps)]
        # An integer within half a step of the end is only rounded.
        slack = 0 if self.format.is_float else 0.5
        is_beyond = (steps < self.format.lowest - slack) | (steps > self.format.highest + slack)
        self._total += steps.size
        self._clipped += int(is_beyond.sum())
        places = np.log2(np.abs(steps[steps != 0])) if self.format.is_float else steps
        start, width = float(self.edges[0]), float(self.edges[1] - self.edges[0])
        bins = np.clip((places - start) / width, 0, len(self.counts) - 1).astype(np.intp)
        self.counts += np.bincount(bins, minlength=len(self.counts))
