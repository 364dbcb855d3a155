"""The scales and the grid points of one weight, by rounding to nearest or by GPTQ."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxq.conversion.fitting.gptq import Spread, round_by_gptq, round_in_blocks
from onnxq.conversion.fitting.weight_scales import (
    Granularity,
    scales_to_try,
    search_scales,
    stretches_for_gptq,
)
from onnxq.passes.core.formats import NumberFormat
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.quantization import QuantSpec


class Hessian(NamedTuple):
    correlations: Array
    """[groups, blocks, width, width]. Rounding overwrites them."""
    rows: float


@dataclass(frozen=True)
class Rounder:
    layer: Layer
    grid: NumberFormat
    block_size: int | None
    loss: str
    """Scales are searched by it. If it is empty, they follow the extremes."""
    is_half: bool
    floor: Array
    fixed_scale: float | None

    def round(
        self, matrix: Array, hessian: Hessian | None, spread: Spread
    ) -> tuple[QuantSpec, Array]:
        """Take and return the weight as `Layer.as_matrix` has it."""
        layer, grid, outer = self.layer, self.grid, None
        if self.fixed_scale:
            granularity = Granularity(layer.weight_shape)
            scale, zero = np.array([[self.fixed_scale], [0]], np.float32)
        else:
            granularity = Granularity.of(layer, self.block_size)
            rows = granularity.rows(layer.from_matrix(matrix))
            outer = granularity.outer_scale(rows, grid, layer.weight_axis, is_half=self.is_half)
            by_row = None if outer is None else granularity.by_row(outer)
            if granularity.block_size and hessian and hessian.correlations.shape[:2] == (1, 1):
                del rows
                points, scale, zero = self._in_blocks(matrix, granularity, by_row, hessian, spread)
                return granularity.spec(grid, scale.ravel(), zero.ravel(), outer), points[None]
            loss = self.loss if granularity.block_size or not hessian else None
            is_half = self.is_half and outer is None
            scale, zero = search_scales(
                rows, grid, loss, is_half=is_half, floor=self.floor, outer=by_row
            )
            del rows
        step = granularity.for_matrix(scale, layer)
        offset = granularity.for_matrix(zero, layer) if zero.any() else np.zeros_like(step[..., :1])
        if hessian:
            points = round_by_gptq(matrix, step, offset, grid, *hessian)
        else:
            points = grid.round(matrix / step + offset)
        return granularity.spec(grid, scale, zero, outer), points

    def _in_blocks(
        self,
        matrix: Array,
        granularity: Granularity,
        outer: Array | None,
        hessian: Hessian,
        spread: Spread,
    ) -> tuple[Array, Array, Array]:
        grid, blocks = self.grid, granularity.blocks_of(self.layer)
        stretches = stretches_for_gptq(grid) if self.loss else np.ones(1)
        is_half, floor = self.is_half and outer is None, self.floor.max()

        def scales(low: Array, high: Array, outputs: slice) -> tuple[Array, Array]:
            own = None if outer is None else outer[:: len(blocks)][outputs]
            return scales_to_try(low, high, stretches, grid, is_half, floor, own)

        correlations = hessian.correlations[0, 0]
        return round_in_blocks(matrix[0], blocks, scales, grid, correlations, hessian.rows, spread)
