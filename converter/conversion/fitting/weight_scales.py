"""The scales of a weight: one for the tensor, for each output channel or for each block."""

import math
from dataclasses import dataclass

import numpy as np

from onnxq.conversion.calibration.moments import split_columns
from onnxq.conversion.fitting.losses import LOSSES
from onnxq.conversion.fitting.scales import parameters_for
from onnxq.passes.core.block_scales import outer_scale, storable_scales
from onnxq.passes.core.formats import NumberFormat
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import SHORTEST_BLOCK, Layer
from onnxq.passes.core.quantization import QuantSpec, broadcast

_VALUES_AT_ONCE = 2**16
# Each has a few float64 numbers for every range that is tried.
_ROWS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Granularity:
    """The values of a weight that share a scale, as the rows that the search takes."""

    shape: tuple[int, ...]
    axis: int | None = None
    block_size: int | None = None

    @staticmethod
    def of(layer: Layer, block_size: int | None) -> "Granularity":
        shape, summed = layer.weight_shape, layer.summed_axis
        if block_size and summed is not None and shape[summed] >= min(block_size, SHORTEST_BLOCK):
            return Granularity(shape, summed, block_size)
        return Granularity(shape, layer.weight_axis)

    def rows(self, weight: Array) -> Array:
        """Return one row for each scale."""
        if self.axis is None:
            return weight.reshape(1, -1)
        if self.block_size is None:
            return np.moveaxis(weight, self.axis, 0).reshape(self.shape[self.axis], -1)
        width = min(self.block_size, self.shape[self.axis])
        count = math.ceil(self.shape[self.axis] / self.block_size)
        blocks = split_columns(np.moveaxis(weight, self.axis, -1), count, width)
        return blocks.reshape(-1, width)

    def stored(self, by_row: Array) -> Array:
        """Return one number for each row, shaped as DequantizeLinear takes them."""
        if self.axis is None or self.block_size is None:
            return by_row.reshape(() if self.axis is None else -1)
        others = np.delete(self.shape, self.axis)
        return np.ascontiguousarray(np.moveaxis(by_row.reshape(*others, -1), -1, self.axis))

    def for_matrix(self, by_row: Array, layer: Layer) -> Array:
        """Return one number for each row, shaped to broadcast against `layer.as_matrix`."""
        groups, outputs, _ = layer.matrix_shape
        if self.block_size is None:
            return np.broadcast_to(by_row, groups * outputs).reshape(groups, outputs, 1)
        stored = self.stored(by_row)
        return layer.as_matrix(broadcast(stored, self.shape, self.axis, self.block_size))

    def blocks_of(self, layer: Layer) -> list[Array]:
        """Return the columns of `layer.as_matrix` in each block, in the order of the rows."""
        assert self.axis is not None and self.block_size is not None
        by_tap = np.arange(layer.matrix_shape[2]).reshape(self.shape[self.axis], -1).T
        cuts = range(self.block_size, by_tap.shape[1], self.block_size)
        return [block for columns in by_tap for block in np.split(columns, cuts)]

    def outer_scale(
        self, rows: Array, grid: NumberFormat, channel_axis: int | None, *, is_half: bool
    ) -> Array | None:
        """Return the one that has room for every scale that is tried, if the blocks get one."""
        if self.block_size is None:
            return None
        low, high = rows.min(1), rows.max(1)
        scale, _ = parameters_for(low, high, grid, is_half=False)
        wanted, room = self.stored(scale * ((low < 0) | (high > 0))), max(abs(_stretches(grid)))
        return outer_scale(grid.scale_type, wanted, channel_axis, headroom=room, is_half=is_half)

    def by_row(self, outer: Array) -> Array:
        """Return the outer scale of each row."""
        assert self.axis is not None and self.block_size is not None
        shape = [*self.shape]
        shape[self.axis] = math.ceil(shape[self.axis] / self.block_size)
        return np.moveaxis(np.broadcast_to(outer, shape), self.axis, -1).ravel()

    def spec(
        self, grid: NumberFormat, scale: Array, zero: Array | None, outer: Array | None = None
    ) -> QuantSpec:
        """Return the spec with this scale and zero point for each row."""
        zero_point = None if zero is None else self.stored(zero)
        return QuantSpec(grid, self.stored(scale), zero_point, self.axis, self.block_size, outer)


def search_scales(
    rows: Array,
    grid: NumberFormat,
    loss: str | None,
    *,
    is_half: bool,
    floor: Array | float = 0.0,
    outer: Array | None = None,
) -> tuple[Array, Array]:
    """Return the scale and zero point of each row: by the least loss, else by its extremes."""
    if len(rows) > _ROWS_AT_ONCE and not np.ndim(floor):
        parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(rows), _ROWS_AT_ONCE))
        pairs = ((rows[part], None if outer is None else outer[part]) for part in parts)
        found = (
            search_scales(x, grid, loss, is_half=is_half, floor=floor, outer=o) for x, o in pairs
        )
        scale, zero = map(np.concatenate, zip(*found, strict=True))
        return scale, zero
    stretches = _stretches(grid) if loss else np.ones(1)
    scales, zeros = scales_to_try(rows.min(1), rows.max(1), stretches, grid, is_half, floor, outer)
    best = np.zeros(len(rows), np.intp)
    if loss:
        # In units of the largest value, so that squares neither overflow nor vanish.
        unit = np.abs(scales[0]).max() * np.float32(grid.highest)
        weights = _column_weights(rows, unit, loss)
        count = max(_VALUES_AT_ONCE // rows.shape[1], 1)
        for part in (slice(start, start + count) for start in range(0, len(rows), count)):
            values = np.ascontiguousarray(rows[part]) / unit
            losses = [
                LOSSES[loss](values, grid.fake_quantize(values, scale / unit, zero), weights)
                for scale, zero in zip(scales[:, part, None], zeros[:, part, None], strict=True)
            ]
            best[part] = np.argmin(losses, axis=0)
    return scales[best, np.arange(len(rows))], zeros[best, np.arange(len(rows))]


def scales_to_try(
    low: Array,
    high: Array,
    stretches: Array,
    grid: NumberFormat,
    is_half: bool,
    floor: Array | float,
    outer: Array | None,
) -> tuple[Array, Array]:
    """Return storable scales and zero points, as [stretches, ranges]."""
    low, high = (np.abs(stretches[:, None]) * end for end in (low, high))
    scales, zeros = parameters_for(low, high, grid, is_half=is_half, floor=floor)
    if grid.has_signed_scale:
        scales *= np.where(high > -low, -1, 1) * np.sign(stretches[:, None])
    if outer is not None:
        scales = storable_scales(grid.scale_type, scales, outer)
        zeros = zeros if grid.is_symmetric else grid.round(grid.lowest - low.clip(max=0) / scales)
    return scales, zeros


def stretches_for_gptq(grid: NumberFormat) -> Array:
    """It tries each through a block's rounding, so it gains from close ones too."""
    if grid.has_signed_scale:
        return np.asarray(grid.highest / np.linspace(7, 9, 10))
    return grid.highest / np.linspace(4, 7, 12) if grid.is_float else np.linspace(1.08, 0.88, 10)


def _stretches(grid: NumberFormat) -> Array:
    """Return the ranges to try, as multiples of a row's own."""
    if grid.has_signed_scale:  # The peak falls on these points: mostly the longer end, or past it.
        return np.asarray(grid.highest / np.array([8, 8.5, 9, 9.5, 10, 7.5, 7, -7, -7.7]))
    if grid.block_size:  # Four-bit floats: the peak falls on one of the last two points, or near.
        return np.asarray(grid.highest / np.array([6, 6.5, 7, 5.5, 5, 4.5, 4]))
    if grid.is_float:  # Clipping gains nothing, but the phase within an octave matters a little.
        return np.geomspace(1, 2, 4, endpoint=False)
    return np.linspace(1, 0.8, 6) if grid.highest < 16 else np.linspace(1, 0.94, 4)


def _column_weights(rows: Array, unit: float, loss: str) -> Array:
    if loss != "snr" or len(rows) == 1:
        return np.ones(rows.shape[1], np.float32)
    # A weight has no samples, so each input's column counts as one.
    energy = np.square(rows / unit).sum(0)
    return np.asarray(1 / (energy + 0.01 * energy.mean() + 1e-30))
