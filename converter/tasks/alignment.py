"""Pairing the frames of two outputs whose length depends on the values, as speech's does."""

import numpy as np

from onnxq.passes.core.graph import Array

_MOST_FRAMES, _MOST_PIECES = 2048, 4
# Warping would forgive speech at any speed, so a greater change of length counts as all lost.
_MOST_STRETCH = 1.5


def aligned_frames(want: Array, got: Array, axis: int | None = None) -> tuple[Array, Array]:
    """Return two arrays of [frames, features], warped along `axis` so that they match best."""
    want, got = np.atleast_1d(want, got)
    differing = [a for a, size in enumerate(want.shape) if got.shape[a : a + 1] != (size,)]
    if axis is None:
        axis = differing[0] if differing else int(np.argmax(want.shape))
    # Bytes of another length are a file, such as an encoded image, which no warping pairs.
    is_near = (
        want.ndim == got.ndim
        and want.dtype != np.uint8
        and (not want.size or 1 / _MOST_STRETCH <= got.size / want.size <= _MOST_STRETCH)
    )
    first, second = _frames(want, axis), _frames(got if is_near else np.zeros(0), axis)
    if not (len(first) and len(second)) or first.shape[1] != second.shape[1]:
        return (first, np.zeros_like(first)) if len(first) else (np.zeros_like(second), second)
    # Warping takes quadratic time, so of a long output a few pieces stand for the whole.
    pieces = min(-(-max(len(first), len(second)) // _MOST_FRAMES), len(first), len(second))
    step = -(-pieces // _MOST_PIECES)
    pairs = map(_warped, *(np.array_split(x, pieces)[::step] for x in (first, second)))
    wanted, found = map(np.concatenate, zip(*pairs, strict=True))
    return wanted, found


def _frames(values: Array, axis: int) -> Array:
    if not values.size:
        return np.zeros((0, 1))
    frames = np.nan_to_num(np.moveaxis(values, axis, 0).astype(np.float64), posinf=0, neginf=0)
    return frames.reshape(len(frames), -1)


def _warped(first: Array, second: Array) -> tuple[Array, Array]:
    """Dynamic time warping."""
    costs = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    totals = np.full((len(first) + 1, len(second) + 1), np.inf)
    totals[0, 0] = 0
    for row, cost in enumerate(np.maximum(costs, 0)):
        running = np.cumsum(cost)
        entering = np.minimum(totals[row, :-1], totals[row, 1:]) + cost - running
        totals[row + 1, 1:] = running + np.minimum.accumulate(entering)
    path = [(len(first), len(second))]
    while path[-1] != (1, 1):
        i, j = path[-1]
        path.append(min((i - 1, j - 1), (i - 1, j), (i, j - 1), key=totals.__getitem__))
    rows, columns = np.array(path).T - 1
    return first[rows], second[columns]
