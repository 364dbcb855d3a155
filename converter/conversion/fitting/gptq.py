"""Rounding that keeps a layer's output, rather than each weight (Frantar et al., GPTQ).

Columns are rounded in turn, the most used first, and each makes up for the errors before it as far
as its input correlates with theirs. This is the LDL form of Chee et al. (QuIP), which needs one
factorization and no inverse.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onnxq.conversion.calibration.moments import split_columns
from onnxq.conversion.fitting.cholesky import cholesky, damp
from onnxq.passes.core.formats import NumberFormat
from onnxq.passes.core.graph import Array

_COLUMNS_AT_ONCE = 64
# Rounding holds several copies of them, and an output layer may have a quarter of a billion.
_WEIGHTS_AT_ONCE = 2**23
# With every scale that is tried, a block of so many outputs stays in the processor's cache.
_OUTPUTS_AT_ONCE = 768
_DOUBT = 0.25

Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""`map`, or that of a pool."""
Scales = Callable[[Array, Array, slice], tuple[Array, Array]]
"""From the extremes of a block in some outputs, the scales and zero points to try for each."""


def round_by_gptq(
    matrix: Array, scale: Array, zero: Array, grid: NumberFormat, correlations: Array, rows: float
) -> Array:
    """Return the grid points for a [groups, outputs, columns] matrix.

    `scale` and `zero` have one column or all. `correlations` is [groups, blocks, width, width],
    from `rows` inputs, and is overwritten.
    """
    groups, blocks, width, _ = correlations.shape
    products = correlations.reshape(-1, width, width)
    order = np.argsort(-np.diagonal(products, axis1=1, axis2=2), axis=1, kind="stable")
    batch = np.arange(len(products))[:, None]

    def by_column(array: Array, fill: float) -> Array:
        """Return [groups × blocks, width, outputs], with the columns in rounding order."""
        if array.shape[-1] == 1:
            repeated = np.repeat(array.swapaxes(1, 2), blocks, axis=0)
            return np.broadcast_to(repeated, (len(products), width, array.shape[1]))
        split = split_columns(array, blocks, width, fill).transpose(0, 2, 3, 1)
        return np.asarray(split.reshape(len(products), width, -1)[batch, order])

    feedback, _ = _feedback(products, order, rows)
    points = np.empty((len(products), width, matrix.shape[1]), matrix.dtype)
    count = max(_WEIGHTS_AT_ONCE // (len(products) * width), 1)
    for outputs in (slice(start, start + count) for start in range(0, matrix.shape[1], count)):
        weights, steps = np.array(by_column(matrix[:, outputs], 0)), by_column(scale[:, outputs], 1)
        offsets = by_column(zero[:, outputs], 0)
        points[batch, order, outputs] = _round_in_turn(weights, steps, offsets, grid, feedback)
    return points.reshape(groups, blocks * width, -1)[:, : matrix.shape[-1]].swapaxes(1, 2)


def round_in_blocks(
    matrix: Array,
    blocks: list[Array],
    scales: Scales,
    grid: NumberFormat,
    correlations: Array,
    rows: float,
    spread: Spread = map,
) -> tuple[Array, Array, Array]:
    """Return the grid points of [outputs, columns], and each block's scale and zero point.

    A block is rounded on every scale, once it has taken on the errors before it, and the least
    error wins. `blocks` holds their columns. `correlations` is overwritten.
    """
    energy = np.diagonal(correlations)
    turns = sorted(range(len(blocks)), key=lambda index: -energy[blocks[index]].mean())
    order = np.concatenate([blocks[i][np.argsort(-energy[blocks[i]], stable=True)] for i in turns])
    [feedback], [costs] = _feedback(correlations[None], order[None], rows)
    ends = np.cumsum([0, *(len(blocks[index]) for index in turns)])
    spans = [*map(slice, ends, ends[1:])]
    # From what rounding takes off each column, the errors that a block is left with.
    within = [np.linalg.inv(feedback[span, span]) for span in spans]
    points = np.empty_like(matrix)
    chosen = np.empty((2, len(matrix), len(blocks)), np.float32)

    def round_some(outputs: slice) -> None:
        errors = np.ascontiguousarray(matrix[outputs].T[order])
        rounded = np.empty_like(errors)
        for index, span, inverse in zip(turns, spans, within, strict=True):
            earlier = feedback[span, : span.start] @ errors[: span.start]
            wanted = errors[span] + inverse @ earlier
            tried = scales(wanted.min(0), wanted.max(0), outputs)
            rounded[span], scale, zero = _round_block(wanted, *tried, grid, inverse, costs[span])
            errors[span] -= (rounded[span] - zero) * scale
            chosen[:, outputs, index] = scale, zero
        points[outputs] = rounded[np.argsort(order)].T

    count = -(-len(matrix) // -(-len(matrix) // _OUTPUTS_AT_ONCE))
    list(spread(round_some, (slice(x, x + count) for x in range(0, len(matrix), count))))
    return points, chosen[0], chosen[1]


def _round_block(
    wanted: Array, scales: Array, zeros: Array, grid: NumberFormat, inverse: Array, costs: Array
) -> tuple[Array, Array, Array]:
    """Return the points, the scale and the zero point that cost each output least."""
    steps = wanted[:, None] / scales
    if not grid.is_symmetric:
        steps += zeros
    rests, mixing = steps.reshape(len(steps), -1), 2 * np.eye(len(steps), dtype="f4") - inverse
    for column, shares in enumerate(mixing, 1):
        aim = shares[:column] @ rests[:column]
        np.subtract(aim, grid.round(aim), out=rests[column - 1])
    losses = ((costs / costs.max()) @ np.square(rests)).reshape(scales.shape)
    best = np.argmin(losses * np.square(scales / scales[0]), 0), np.arange(scales.shape[1])
    scale, zero = scales[best], zeros[best]
    return grid.round(wanted / scale + zero - inverse @ steps[:, *best]), scale, zero


def _feedback(products: Array, order: Array, rows: float) -> tuple[Array, Array]:
    """Return F, where F[j, i] is the share of column i's error that a later column j takes on.

    Also return what the squared error of each column costs, after the later ones made up for it.
    """
    count, width, _ = damp(products, rows, _DOUBT).shape
    back = order[:, ::-1]
    if count > width:
        flipped = products[np.arange(count)[:, None, None], back[:, :, None], back[:, None, :]]
    else:
        flipped = np.stack([p.take(b, 0).take(b, 1) for p, b in zip(products, back, strict=True)])
    lower = cholesky(flipped)
    pivots = np.diagonal(lower, axis1=1, axis2=2).copy()
    lower /= pivots[:, None, :]
    return np.ascontiguousarray(lower[:, ::-1, ::-1].mT), np.square(pivots[:, ::-1])


def _round_in_turn(
    weights: Array, scale: Array, zero: Array, grid: NumberFormat, feedback: Array
) -> Array:
    """Return the grid points. `weights` becomes the errors."""
    points = np.empty_like(weights)
    for start in range(0, weights.shape[1], _COLUMNS_AT_ONCE):
        stop = min(start + _COLUMNS_AT_ONCE, weights.shape[1])
        targets = weights[:, start:stop] + feedback[:, start:stop, :start] @ weights[:, :start]
        for column in range(start, stop):
            recent = feedback[:, column : column + 1, start:column] @ weights[:, start:column]
            step, offset = scale[:, column], zero[:, column]
            point = grid.round((targets[:, column - start] + recent[:, 0]) / step + offset)
            points[:, column] = point
            weights[:, column] -= (point - offset) * step
    return points
