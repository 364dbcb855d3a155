"""How much a rounding loses, by each measure that `--loss` offers.

A loss takes rows of values, what rounding made of them, and how much each column counts. It
returns one figure for each row.
"""

from collections.abc import Callable

import numpy as np

from onnxq.conversion.calibration.histogram import Distribution
from onnxq.passes.core.graph import Array

Loss = Callable[[Array, Array, Array], Array]


def squared_error(values: Array, rounded: Array, weights: Array) -> Array:
    return np.asarray(np.square(values - rounded) @ weights)


def absolute_error(values: Array, rounded: Array, weights: Array) -> Array:
    return np.asarray(np.abs(values - rounded) @ weights)


def cosine_distance(values: Array, rounded: Array, weights: Array) -> Array:
    # Half the squared distance of the unit vectors, as 1 - cos cancels to nothing in float32.
    return squared_error(_unit(values, weights), _unit(rounded, weights), weights) / 2


def magnitude_divergence(values: Array, rounded: Array, weights: Array) -> Array:
    """The KL divergence between the shares that the values have in a row's total magnitude."""
    floor = 0.01 * np.abs(values).mean(-1, keepdims=True, dtype=np.float64) + 1e-45
    p, q = (np.abs(side) + floor for side in (values, rounded))
    p, q = (side / (side @ weights)[..., None] for side in (p, q))
    return np.asarray((p * np.log(p / q)) @ weights)


LOSSES: dict[str, Loss] = {
    "mse": squared_error,
    "mae": absolute_error,
    "snr": squared_error,  # The caller weights it by each sample's energy.
    "kld": magnitude_divergence,
    "cos_dist": cosine_distance,
}


def histogram_divergence(seen: Distribution, rounded: Array, is_clipped: Array) -> float:
    """The KL divergence of a rounded histogram from the original, as entropy calibration has it.

    Rounding spreads each grid cell's mass evenly over the cell. Clipped mass joins the original's
    end bins and is missing from the rounded histogram, which is what clipping costs.
    """
    inside = np.flatnonzero(~is_clipped)
    if not inside.size:
        return np.inf
    counts, widths = seen.counts[inside], seen.widths[inside]
    p = counts.copy()
    p[0] += seen.counts[: inside[0]].sum()
    p[-1] += seen.counts[inside[-1] + 1 :].sum()
    cell = np.cumsum(np.diff(rounded[inside], prepend=rounded[inside[0]]) != 0)
    q = (np.bincount(cell, counts) / np.bincount(cell, widths))[cell] * widths
    p, q = p / p.sum(), q / q.sum()
    return float(p @ np.log(p / q))


def _unit(rows: Array, weights: Array) -> Array:
    lengths = np.sqrt(np.square(rows) @ weights)[..., None]
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))
