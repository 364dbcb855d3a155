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
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.pointwise import Pointwise
from onnxq.passes.simplify.bound_masks import MASK_DEPTH

# An integer grid trades clipping for finer steps.
_CLIPPED_SHARES = np.geomspace(1, 1 / 16, 49)
_FLAT_SHARES = np.geomspace(1, 1 / 256, 65)
# Zero must lie on the grid, which shifts its ends.
_GATE_MARGIN = 1.01
# So far under its row's largest, a score counts for nothing. Masked ones may then be clipped.
_SOFTMAX_REACH = 12.0
_MASK_LEVEL = -1e8
# A float grid has steps to spare near zero, so it gets room for larger inputs, at the best phase.
_HEADROOMS = np.geomspace(2, 4, 16, endpoint=False)
# A 16-bit grid has them to spare everywhere.
_WIDE_HEADROOM = 1.5
# To KL, a range that keeps a few distinct values and clips all the others seems to lose nothing.
_MOST_CLIPPED_BY_KLD = 0.01


def fit_activations(model: ir.Model, plan: Plan, scheme: Scheme, statistics: Statistics) -> None:
    """Fill in the scale and zero point of each activation that has stored ones."""
    values, half_nodes = values_by_name(model), set(plan.half_nodes)
    searched, is_searched = [], "range_search" in scheme.steps and plan.clipping_cost < np.inf
    for name, rounding in plan.activations.items():
        seen = statistics.token_ranges.get(name)
        if rounding.shares_scale_with is not None:
            source = plan.activations[rounding.shares_scale_with]
            rounding.scale, rounding.zero_point = source.scale, source.zero_point
        elif scheme.activation_scale is not None:
            rounding.scale = scheme.activation_scale
        elif seen is not None and seen.peak and not (rounding.is_dynamic or rounding.is_fixed):
            grid = FORMATS[rounding.format]
            may_be_half = grid.is_float or scheme.has_half_scales
            is_half = may_be_half and any(n.name in half_nodes for n in values[name].consumers())
            value, distribution = values[name], statistics.histograms[name].distribution()
            is_chained = rounding.is_kernel_output and not scheme.is_first_release
            is_gate = is_chained and (GATE_SUFFIX in name or is_op(value.producer(), *GATE_OPS))
            peaks = statistics.row_peaks.get(name) if sole_consumer(value) else None
            loss = None
            if is_searched and not (is_constant(value) or is_gate or peaks or grid.is_wide):
                loss = scheme.loss
                searched.append(name)
            low, high = _bounds(value, plan, peaks)
            if scheme.is_integer_only and seen.low < _MASK_LEVEL:  # A mask that the caller feeds.
                low = max(low, -MASK_DEPTH)
            if grid.is_wide and not (is_constant(value) or rounding.is_read_in_bytes):
                seen = statistics.ranges.get(name, seen)
                seen = Range(low=_WIDE_HEADROOM * seen.low, high=_WIDE_HEADROOM * seen.high)
            rounding.scale, rounding.zero_point = search_range(
                replace(distribution, values=distribution.values.clip(low, high)),
                Range(low=max(seen.low, low), high=min(seen.high, high)),
                grid,
                loss,
                is_half=is_half,
                function=Pointwise.after(value) if is_chained else None,
                clipping_cost=plan.clipping_cost,
            )
            rounding.scale = max(rounding.scale, least_scale(grid, scheme.target))
        elif scheme.target.least_range and is_constant(values[name]):
            # Zeros. A kernel brings both operands to the coarser scale.
            rounding.scale = least_scale(FORMATS[rounding.format], scheme.target)
    plan.record_step("range_search", searched)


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
        losses = _losses(distribution, grid, scale, zero, loss, function, clipping_cost)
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
