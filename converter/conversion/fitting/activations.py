"""The scale of each activation, searched on its histogram."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.histogram import Distribution
from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import Range, RowPeaks
from onnxq.conversion.fitting.losses import LOSSES, histogram_divergence
from onnxq.conversion.fitting.scales import least_scale, parameters_for
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.planning.whole_numbers import whole_number_outputs
from onnxq.passes.core.formats import FORMATS, NumberFormat
from onnxq.passes.core.gates import GATE_OPS, GATE_SUFFIX, reach_of
from onnxq.passes.core.graph import (
    Array,
    is_constant,
    is_op,
    name_of,
    rectifier_ceiling,
    sole_consumer,
    values_by_name,
)
from onnxq.passes.core.masks import DEEP_MASK, MASK_DEPTH
from onnxq.passes.core.plan import ActivationPlan, Plan
from onnxq.passes.core.pointwise import Pointwise

_SUMS = ("mse", "mae", "snr")
# An integer grid trades clipping for finer steps.
_CLIPPED_SHARES = np.geomspace(1, 1 / 16, 49)
_FLAT_SHARES = np.geomspace(1, 1 / 256, 65)
# Zero must lie on the grid, which shifts its ends.
_GATE_MARGIN = 1.01
# So far under its row's largest, a score counts for nothing. Masked ones may then be clipped.
_SOFTMAX_REACH = 12.0
# A float grid has steps to spare near zero, so it gets room for larger inputs, at the best phase.
_HEADROOMS = np.geomspace(2, 4, 16, endpoint=False)
# A 16-bit grid has them to spare everywhere.
_WIDE_HEADROOM = 1.5
# Under an outer scale, the codes of blocks span 15 octaves. One is kept for larger inputs.
_BLOCK_HEADROOM = 2
# To KL, a range that keeps a few distinct values and clips all the others seems to lose nothing.
_MOST_CLIPPED_BY_KLD = 0.01


def fit_activations(model: ir.Model, plan: Plan, scheme: Scheme, statistics: Statistics) -> None:
    """Fill in the scale and zero point of each activation that has stored ones."""
    values, half_nodes = values_by_name(model), set(plan.half_nodes)
    may_clip = plan.clipping_cost < np.inf and not scheme.activation_scale
    searches = scheme.steps.range_search and may_clip
    whole = {} if scheme.has_floats else whole_number_outputs(model)
    for name, activation in plan.activations.items():
        value, grid = values[name], FORMATS[activation.format]
        seen = statistics.token_ranges.get(name)
        pinned = None if activation.is_fixed else plan.pinned_scales.get(name)
        has_range = bool(pinned or (seen and seen.peak))
        activation.is_searched = searches and has_range and _is_free(value, activation, statistics)
        # An edit may give a tensor another format. It is then measured, or keeps its range.
        if pinned and (pinned.format == grid.name or seen is None):
            scale, zero = grid.spanning(FORMATS[pinned.format], pinned.scale, pinned.zero_point)
            activation.scale, activation.zero_point = float(scale), int(zero)
            activation.is_dynamic = False
        elif activation.shares_scale_with is not None:
            source = plan.activations[activation.shares_scale_with]
            activation.scale, activation.zero_point = source.scale, source.zero_point
        elif scheme.activation_scale is not None:
            activation.scale = scheme.activation_scale
        elif grid.scale_type and grid.block_size and seen is not None and seen.peak:
            activation.scale = _BLOCK_HEADROOM * seen.peak / grid.highest / grid.scale_type.highest
        elif seen is not None and seen.peak and not (activation.is_dynamic or activation.is_fixed):
            is_half = scheme.has_half_scale(grid, value, half_nodes)
            _measure(value, plan, scheme, statistics, is_half)
        elif scheme.target.support.least_range and is_constant(value):
            # Zeros. A kernel brings both operands to the coarser scale.
            activation.scale = least_scale(grid, scheme.target)
        is_own = not (pinned or activation.is_fixed or activation.shares_scale_with)
        if value in whole and seen and is_own:
            _hold_whole_numbers(activation, whole[value], seen)
        activation.scale = float(np.float32(activation.scale))  # As a saved plan has it.


def _hold_whole_numbers(activation: ActivationPlan, largest: int, seen: Range) -> None:
    """A power of two up to 1 divides them exactly, in float32 too."""
    grid = FORMATS[activation.format]
    low = -activation.zero_point * activation.scale
    high = low + grid.highest * activation.scale if seen.peak else 1
    if (scale := 2 ** np.ceil(np.log2((max(high, largest) - low) / grid.highest))) <= 1:
        activation.scale, activation.zero_point = float(scale), round(-low / scale)


def _is_free(value: ir.Value, activation: ActivationPlan, statistics: Statistics) -> bool:
    """Tell whether the tensor has a static range of its own, which clipping may improve."""
    is_gate = GATE_SUFFIX in name_of(value) or is_op(value.producer(), *GATE_OPS)
    is_scores = value.name in statistics.row_peaks and sole_consumer(value)
    is_exact = is_constant(value) or (is_gate and activation.is_kernel_output) or is_scores
    is_given = activation.is_dynamic or activation.is_fixed or activation.shares_scale_with
    grid = FORMATS[activation.format]
    return not (is_exact or is_given or grid.is_wide or grid.block_size)


def _measure(
    value: ir.Value, plan: Plan, scheme: Scheme, statistics: Statistics, is_half: bool
) -> None:
    activation = plan.activations[name := name_of(value)]
    grid, seen = FORMATS[activation.format], statistics.token_ranges[name]
    peaks = statistics.row_peaks.get(name) if sole_consumer(value) else None
    low, high = _bounds(value, plan, peaks)
    if not scheme.has_floats and seen.low < DEEP_MASK / 10:  # A mask that the caller feeds.
        low = max(low, -MASK_DEPTH)
    if grid.is_wide and not (is_constant(value) or activation.is_read_in_bytes):
        seen = statistics.ranges.get(name, seen)
        seen = Range(low=_WIDE_HEADROOM * seen.low, high=_WIDE_HEADROOM * seen.high)
    distribution = statistics.histograms[name].distribution()
    scale, activation.zero_point = search_range(
        replace(distribution, values=distribution.values.clip(low, high)),
        Range(low=max(seen.low, low), high=min(seen.high, high)),
        grid,
        scheme.loss if activation.is_searched else None,
        is_half=is_half,
        function=Pointwise.after(value) if activation.is_kernel_output else None,
        clipping_cost=plan.clipping_cost,
    )
    activation.scale = max(scale, least_scale(grid, scheme.target))


def _bounds(value: ir.Value, plan: Plan, peaks: RowPeaks | None) -> tuple[float, float]:
    """Return the values that a tensor cannot pass, or beyond which it changes nothing."""
    if peaks:
        return peaks.low - _SOFTMAX_REACH, np.inf
    if GATE_SUFFIX in name_of(value) and is_op(gate := sole_consumer(value), *GATE_OPS):
        low, high = reach_of(gate)
        return _GATE_MARGIN * low, _GATE_MARGIN * high
    return plan.floors.get(name_of(value), -np.inf), rectifier_ceiling(value.producer()) or np.inf


def search_range(
    distribution: Distribution,
    seen: Range,
    grid: NumberFormat,
    loss: str | None,
    *,
    is_half: bool,
    function: Pointwise | None = None,
    clipping_cost: float = 1,
) -> tuple[float, int]:
    """Return the scale and zero point with the least loss; without one, those of the extremes.

    The loss is taken behind the activation `function`, so no steps go where that is flat.
    """
    function = function if function and function.nodes else None
    side_shares = _FLAT_SHARES if function else _CLIPPED_SHARES
    ends = np.array([min(seen.low, 0), max(seen.high, 0)])

    def best(candidates: Array) -> Array:
        if loss is None or not distribution.values.size:
            return np.asarray(candidates[0])
        scale, zero = parameters_for(candidates[:, :1], candidates[:, 1:], grid, is_half=is_half)
        telling = distribution
        if loss in _SUMS:  # What every candidate rounds to zero adds the same to each.
            telling = distribution.beyond(0 if grid.is_float else float(scale.min()) / 2)
        losses = _losses(telling, grid, scale, zero, loss, function, clipping_cost)
        return np.asarray(candidates[np.argmin(losses)])

    if grid.is_float:
        chosen = best(_HEADROOMS[:, None] * ends)
    else:
        # Both ends together first, since two-sided tails hide each other's cost.
        chosen = best(_CLIPPED_SHARES[:, None] * ends)
        for side in (0, 1) if ends.all() else ():
            candidates = np.tile(chosen, (len(side_shares), 1))
            candidates[:, side] = side_shares * ends[side]
            chosen = best(candidates)
    scale, zero = parameters_for(chosen[0], chosen[1], grid, is_half=is_half)
    return float(scale), int(zero)


def _losses(
    seen: Distribution,
    grid: NumberFormat,
    scale: Array,
    zero: Array,
    loss: str,
    function: Pointwise | None,
    clipping_cost: float,
) -> Array:
    rounded = grid.fake_quantize(seen.values, scale, zero).astype(np.float64)
    steps = seen.values / scale + zero
    clipped = (steps < grid.lowest - 0.5) | (steps > grid.highest + 0.5)
    if loss != "kld":
        pairs = [(seen.values, rounded)]
        if function:
            exact, near = function.evaluate(seen.values), function.evaluate(rounded)
            pairs = [(exact[value], near[value]) for value in function.exits]
        if clipping_cost != 1:
            pairs = [(x, np.where(clipped, x + (y - x) * clipping_cost, y)) for x, y in pairs]
        weights = seen.shares if loss == "snr" else seen.counts
        return np.nan_to_num(sum(LOSSES[loss](*pair, weights) for pair in pairs), nan=np.inf)
    divergences = [histogram_divergence(seen, *row) for row in zip(rounded, clipped, strict=True)]
    clips_much = clipped @ seen.counts > _MOST_CLIPPED_BY_KLD * seen.counts.sum()
    return np.where(clips_much, np.inf, divergences)
