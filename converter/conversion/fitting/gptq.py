"""Rounding that keeps a layer's output, rather than each weight (Frantar et al., GPTQ).

Columns are rounded in turn, the most used first, and each makes up for the errors before it as far
as its input correlates with theirs. This is the LDL form of Chee et al. (QuIP), which needs one
factorization and no inverse.
"""

import numpy as np

from onnxq.conversion.calibration.moments import split_columns
from onnxq.passes.core.formats import NumberFormat
from onnxq.passes.core.graph import Array

_COLUMNS_AT_ONCE = 64
# Rounding holds several copies of them, and an output layer may have a quarter of a billion.
_WEIGHTS_AT_ONCE = 2**23
_DAMPING = 0.01


def round_by_gptq(
    matrix: Array, scale: Array, zero: Array, grid: NumberFormat, correlations: Array, rows: int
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

    feedback = _feedback(products, order, rows)
    points = np.empty((len(products), width, matrix.shape[1]), matrix.dtype)
    count = max(_WEIGHTS_AT_ONCE // (len(products) * width), 1)
    for outputs in (slice(start, start + count) for start in range(0, matrix.shape[1], count)):
        weights, steps = np.array(by_column(matrix[:, outputs], 0)), by_column(scale[:, outputs], 1)
        offsets = by_column(zero[:, outputs], 0)
        points[batch, order, outputs] = _round_in_turn(weights, steps, offsets, grid, feedback)
    return points.reshape(groups, blocks * width, -1)[:, : matrix.shape[-1]].swapaxes(1, 2)


def _feedback(products: Array, order: Array, rows: int) -> Array:
    """Return F, where F[j, i] is the share of column i's error that a later column j takes on."""
    count, width, _ = products.shape
    diagonal = np.einsum("bii->bi", products)
    mean = diagonal.mean(1, keepdims=True)
    # Few rows show correlations that are not there, so they are trusted less.
    diagonal *= 1 + min(0.25 * width / rows, 4)
    diagonal += np.where(mean > 0, _DAMPING * mean, 1)
    back = order[:, ::-1]
    if count > width:
        flipped = products[np.arange(count)[:, None, None], back[:, :, None], back[:, None, :]]
    else:
        flipped = np.stack([p.take(b, 0).take(b, 1) for p, b in zip(products, back, strict=True)])
    lower = np.linalg.cholesky(flipped)
    lower /= np.diagonal(lower, axis1=1, axis2=2)[:, None, :].copy()
    return np.ascontiguousarray(lower[:, ::-1, ::-1].swapaxes(1, 2))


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
