"""Cholesky factors in float32, a panel at a time. NumPy's own take float64, and far longer."""

import numpy as np

from onnxq.passes.core.graph import Array

_PANEL = 128


def cholesky(matrices: Array) -> Array:
    """Return the lower factor of each positive definite matrix."""
    lower = np.zeros_like(matrices)
    for start in range(0, matrices.shape[-1], _PANEL):
        own, below = slice(start, start + _PANEL), slice(start + _PANEL, None)
        panel = matrices[:, start:, own] - lower[:, start:, :start] @ lower[:, own, :start].mT
        lower[:, own, own] = corner = np.linalg.cholesky(panel[:, :_PANEL])
        if panel.shape[1] > _PANEL:
            lower[:, below, own] = panel[:, _PANEL:] @ np.linalg.inv(corner).mT
    return lower


def solve(lower: Array, sides: Array) -> Array:
    """Return x, where `lower @ lower.mT @ x` is `sides`."""
    result, starts = np.array(sides), range(0, lower.shape[-1], _PANEL)
    inverses = {x: np.linalg.inv(lower[:, x : x + _PANEL, x : x + _PANEL]) for x in starts}
    for start in starts:
        own = slice(start, start + _PANEL)
        known = lower[:, own, :start] @ result[:, :start]
        result[:, own] = inverses[start] @ (result[:, own] - known)
    for start in reversed(starts):
        own, below = slice(start, start + _PANEL), slice(start + _PANEL, None)
        known = lower[:, below, own].mT @ result[:, below]
        result[:, own] = inverses[start].mT @ (result[:, own] - known)
    return result


def damp(correlations: Array, rows: float, doubt: float) -> Array:
    """Raise the diagonals in place. Few rows show correlations that are not there."""
    diagonal = np.einsum("bii->bi", correlations)
    mean = diagonal.mean(1, keepdims=True)
    diagonal *= 1 + min(doubt * diagonal.shape[1] / rows, 16 * doubt)
    diagonal += np.where(mean > 0, 0.01 * mean, 1)
    return correlations
