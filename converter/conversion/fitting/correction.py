"""Least squares that take a layer from the quantized model's inputs to the float results."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from onnxq.conversion.calibration.moments import Sums, gram_of
from onnxq.conversion.fitting.cholesky import cholesky, damp, solve
from onnxq.passes.core.graph import Array
from onnxq.runtime.cores import in_order

# The first fold of the samples is held back, and says how much of the correction is real.
_FOLDS = 8
_DOUBT = 1
# A full correction shrinks what it cannot predict, which costs the later layers more.
_STRENGTH = 0.65
_CHECKED_OUTPUTS, _OUTPUTS_AT_ONCE = 128, 512
# A few tokens, such as a text's first, may be a thousand times louder than the others.
_LOUDEST_ROW, _USUAL_ROWS_PERCENT = 2, 95


class Rows(NamedTuple):
    """Each is [groups, channels, rows]."""

    inputs: Array
    """In the quantized model."""
    errors: Array
    """What the inputs lack of the float model's, or what the results do."""
    scales: Sequence[Array] = ()
    """The tensors whose loud rows count less."""


class Correction(NamedTuple):
    """Predicts `Rows.errors` from the inputs."""

    slopes: Array
    """[groups, errors, columns]"""
    mean: Array
    """[groups, errors, 1]"""
    is_of_inputs: bool

    def of(self, matrix: Array) -> tuple[Array, Array]:
        """Return what to add to a layer's weight, and what its results lack on average."""
        if self.is_of_inputs:
            return matrix @ self.slopes, matrix @ self.mean
        return np.array(self.slopes), self.mean


class _Totals(NamedTuple):
    rows: Array
    inputs: Array
    errors: Array
    gram: Array
    cross: Array

    def plus(self, other: "_Totals") -> "_Totals":
        for own, more in zip(self, other, strict=True):
            own += more
        return self

    def sums(self) -> Sums:
        return Sums(float(self.rows), self.inputs[..., 0] / self.rows, self.gram)

    def moments(self, *, centered: bool) -> tuple[Array, Array]:
        """Return the mean products of the inputs with themselves, and with the errors."""
        own = self.sums().correlations(centered=centered)
        assert own is not None
        cross = self.cross - self.inputs * (self.errors.mT / self.rows) if centered else self.cross
        return own[:, 0], cross / self.rows


def regress(
    rows_of: Callable[[range], Rows | None],
    runs: int,
    widest: int,
    pool: Executor,
    *,
    centered: bool,
    is_of_inputs: bool,
) -> tuple[Sums, Correction] | None:
    """Return None if the rows are of no use. With `centered`, a bias will take the mean error."""
    folds = (range(first, runs, _FOLDS) for first in range(min(_FOLDS, runs)))
    found = filter(None, in_order(pool, lambda fold: _totals(rows_of(fold), widest), folds))
    if not (held_back := next(found, None)):
        return None
    slopes = np.zeros((len(held_back.errors), held_back.errors.shape[1], 1), np.float32)
    if seen := next(found, None):
        seen = reduce(_Totals.plus, found, seen)
        if seen.cross.size:
            slopes = _slopes(seen, held_back, pool, centered).mT
    whole = held_back.plus(seen) if seen else held_back
    slopes = np.broadcast_to(slopes, (*slopes.shape[:2], whole.inputs.shape[1]))
    return whole.sums(), Correction(slopes, whole.errors / whole.rows, is_of_inputs)


def _totals(rows: Rows | None, widest: int) -> _Totals | None:
    if rows is None or not rows.inputs.size:
        return None
    with np.errstate(all="ignore"):
        weights = _weights(rows.scales, rows.inputs.shape[-1])
        inputs, errors = (x * weights if weights.min() < 1 else x for x in rows[:2])
        gram = gram_of(inputs, widest)
        # Parts of the columns would each explain the same errors.
        cross = inputs @ errors.mT if gram.shape[1] == 1 else np.zeros(0, np.float32)
        sums = inputs @ weights[:, None], errors @ weights[:, None]
    is_finite = all(np.isfinite(x).all() for x in (*sums, cross, np.einsum("gbii->gbi", gram)))
    return _Totals(np.array(weights @ weights), *sums, gram, cross) if is_finite else None


def _weights(scales: Iterable[Array], rows: int) -> Array:
    weights = np.ones(rows, np.float32)
    for lengths in (np.sqrt(np.einsum("gcr,gcr->r", x, x)) for x in scales):
        if (loudest := _LOUDEST_ROW * np.percentile(lengths, _USUAL_ROWS_PERCENT)) > 0:
            weights = np.minimum(weights, loudest / np.maximum(lengths, loudest), dtype=np.float32)
    return weights


def _slopes(seen: _Totals, held_back: _Totals, pool: Executor, centered: bool) -> Array:
    products, cross = seen.moments(centered=centered)
    lower = cholesky(damp(products, float(seen.rows), _DOUBT))
    parts = np.array_split(cross, -(-cross.shape[-1] // _OUTPUTS_AT_ONCE), axis=-1)
    slopes = np.concatenate([*pool.map(partial(solve, lower), parts)], axis=-1)
    products, cross = held_back.moments(centered=centered)
    some = np.s_[..., :: -(-cross.shape[-1] // _CHECKED_OUTPUTS)]
    checked = np.ascontiguousarray(slopes[some])
    gained, spent = (
        float(np.sum(checked * x, dtype=np.float64)) for x in (cross[some], products @ checked)
    )
    slopes *= _STRENGTH * min(gained / spent, 1) if min(gained, spent) > 0 else 0
    return np.asarray(slopes)
