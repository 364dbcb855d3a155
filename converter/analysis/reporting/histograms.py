"""The values of the worst layers and tensors, beside the grids that they are rounded to."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.analysis.comparison.grids import Grid, Spread, format_of
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.roundings import Rounding
from onnxq.analysis.comparison.suspects import Suspect
from onnxq.analysis.comparison.weights import codes_of, stored_weight
from onnxq.analysis.kernels import operands_of
from onnxq.analysis.precisions import dequantizer_of
from onnxq.passes.core.graph import Array, array_of, nodes_by_name

_PACKED_TYPES = {2: ir.DataType.UINT2, 4: ir.DataType.UINT4}
# Weights that are this far from the original's were rescaled or folded, not only rounded.
_MOST_RELATIVE_ERROR = 0.25


@dataclass(frozen=True)
class Histogram:
    title: str
    spread: Spread
    note: str


def histograms_of(suspect: Suspect, comparer: ModelComparer) -> list[Histogram]:
    with np.errstate(all="ignore"):
        return list(_histograms(suspect, comparer))


def _histograms(suspect: Suspect, comparer: ModelComparer) -> Iterator[Histogram]:
    if not (suspect.is_layer and suspect.node):
        yield from (_of_rounding(r) for r in comparer.roundings if r.name == suspect.tensor)
        return
    yield from map(_of_rounding, comparer.roundings_of(suspect.node))
    layer = comparer.layers.pairing.nodes[suspect.node]
    original = nodes_by_name(comparer.origin.model)[suspect.node]
    if (weight := stored_weight(layer)) and weight.dtype and weight.dtype != ir.DataType.FLOAT:
        yield _of_weights(layer, weight, weight.dtype, stored_weight(original))


def _of_rounding(rounding: Rounding) -> Histogram:
    scale = rounding.grid.scale
    if scale is None:
        step = "a scale for each sample"
    else:
        step = f"scale {scale.item():.3g}" if scale.size == 1 else "a scale for each channel"
    return Histogram(rounding.name, rounding.spread, f"{_clipped(rounding.spread)}, {step}")


def _of_weights(
    layer: ir.Node, weight: ir.Value, dtype: ir.DataType, original: ir.Value | None
) -> Histogram:
    codes = codes_of(layer, weight).astype(np.float32)
    spread = Spread(format_of(_PACKED_TYPES.get(layer.attributes.get_int("bits", 0), dtype)))
    dequantizer = dequantizer_of(operands_of(layer)[1])
    grid = Grid.of(dequantizer) if dequantizer else Grid.unscaled(dtype)
    if grid and original and (steps := _steps_of(array_of(original), grid, codes)) is not None:
        spread.add(steps)
        return Histogram("Weights", spread, _clipped(spread))
    spread.add(codes)
    ends = np.isin(codes, (spread.format.lowest, spread.format.highest))
    return Histogram("Weights, as stored", spread, f"{_percent(100 * ends.mean())} at the ends")


def _steps_of(weights: Array, grid: Grid, codes: Array) -> Array | None:
    """Return the original's weights in steps of the grid, if `codes` came from just those."""
    if weights.shape != codes.shape:
        return None
    scale, zero_point = grid.parameters_for(weights)
    steps = np.asarray(weights.astype(np.float32) / scale + zero_point)
    error, size = np.abs(grid.format.round(steps) - codes), np.abs(codes - zero_point)
    return steps if error.sum() <= _MOST_RELATIVE_ERROR * size.sum() else None


def _clipped(spread: Spread) -> str:
    return f"{_percent(spread.clipped_percent)} clipped"


def _percent(share: float) -> str:
    return f"{np.format_float_positional(share, 2, fractional=False, trim='-')}%"
