"""The mean and the correlations of what a layer's weights are multiplied by."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxq.conversion.calibration.collector import Collector
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.windows import Window

# A product of fewer rows than its block is wide is limited by memory, and waiting rows fill that.
_FEWEST_ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE = 64, 512


class Moments(Collector):
    """Sums over a seeded choice of the rows, or for a Conv the patches, of a layer's input.

    Correlations are kept within blocks of at most `widest` columns, and not at all if that is 0.
    """

    def __init__(self, layer: Layer, rows_of_a_run: int, widest: int) -> None:
        self._layer, self._rows_of_a_run, self._widest = layer, rows_of_a_run, widest
        self._random = np.random.default_rng(0)
        self._pending: list[Array] = []
        self._pending_rows = 0
        groups, _, columns = layer.matrix_shape
        blocks, width = block_layout(columns, widest) if widest else (0, 0)
        self._sum = np.zeros((groups, columns))
        self._gram = np.zeros((groups, blocks, width, width), np.float32)
        self._rows_at_once = min(max(width, _FEWEST_ROWS_AT_ONCE), _MOST_ROWS_AT_ONCE)
        self.rows = 0

    def add(self, values: Array) -> None:
        if not values.size:
            return
        choose = partial(choose_rows, self._rows_of_a_run, self._random)
        picked = columns_of(self._layer, values, choose)
        self._pending.append(picked)
        self._pending_rows += picked.shape[-1]
        if self._pending_rows >= self._rows_at_once:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        count, pending = self._pending_rows, self._pending
        self.rows, self._pending_rows, self._pending = self.rows + count, 0, []
        columns = np.concatenate(pending, -1)
        self._sum += columns @ np.ones(count, np.float32)
        if self._gram.size:
            self._gram += gram_of(columns, self._widest)

    def sums(self) -> "Sums | None":
        """Return None if they are of no use."""
        diagonal = np.diagonal(self._gram, axis1=-1, axis2=-2)
        is_finite = np.isfinite(self._sum).all() and np.isfinite(diagonal).all()
        if not (self.rows and is_finite):
            return None
        return Sums(self.rows, self._sum / self.rows, self._gram)


class Sums(NamedTuple):
    rows: float
    mean: Array
    """[groups, columns]"""
    gram: Array

    def correlations(self, *, centered: bool) -> Array | None:
        """Return the mean products of columns, as [groups, blocks, width, width], if kept."""
        if not self.gram.size:
            return None
        products = self.gram / np.float32(self.rows)
        if centered:
            # A trace of the mean stays, so that rounding noise cannot make a variance negative.
            _, blocks, width, _ = self.gram.shape
            mean = split_columns(self.mean * 0.995, blocks, width).astype(np.float32)
            products -= mean[..., :, None] * mean[..., None, :]
        return products


class MomentStore:
    """Keeps the sums out of memory, for weights that a revised plan has fitted again."""

    def __init__(self, collectors: dict[tuple[str, str], Moments]) -> None:
        """It empties `collectors`, which go by tensor and layer."""
        places = {x: place for place, x in enumerate(dict.fromkeys(collectors.values()))}
        self._places = {layer: places[x] for (_, layer), x in collectors.items()}
        self._sums = Spool(x.sums() for x in places)
        collectors.clear()

    def of(self, layer: str) -> Sums | None:
        return self._sums[self._places[layer]] if layer in self._places else None


def choose_rows(most: int, random: np.random.Generator, count: int) -> Array:
    return np.arange(count) if count <= most else np.sort(random.choice(count, most, replace=False))


def columns_of(layer: Layer, values: Array, choose: Callable[[int], Array]) -> Array:
    """Return [groups, columns, rows] of an input, for the rows that `choose` picks of so many."""
    if layer.is_product:
        rows = values.reshape(-1, values.shape[-1])
        return np.asarray(rows[choose(len(rows))].T[None])
    kernel, (batch, channels, *sizes) = layer.weight_shape[2:], values.shape
    window = Window(layer.node, kernel)
    taps = np.indices(kernel).reshape(len(kernel), -1, 1) * np.reshape(window.dilations, (-1, 1, 1))
    before, after = window.conv_pads(sizes)
    axes = zip(sizes, before, after, window.spans, window.strides, strict=True)
    outputs = [(size + a + b - span) // stride + 1 for size, a, b, span, stride in axes]
    samples, *places = np.unravel_index(choose(batch * math.prod(outputs)), (batch, *outputs))
    # A Conv's rows are its patches, which are gathered with no padded copy of the input.
    index, is_padding = samples, np.False_
    for axis, size in enumerate(sizes):
        reached = taps[axis] + (places[axis] * window.strides[axis] - before[axis])
        index = index * size + reached
        if before[axis] or after[axis]:
            is_padding = is_padding | (reached < 0) | (reached >= size)
    taken = values.swapaxes(0, 1).reshape(channels, -1).take(index.ravel(), 1, mode="clip")
    if is_padding.any():
        taken[:, is_padding.ravel()] = 0
    return taken.reshape(layer.groups, -1, len(samples))


def gram_of(columns: Array, widest: int) -> Array:
    """Return the sums of their products over the rows, as [groups, blocks, width, width]."""
    split = split_columns(columns.mT, *block_layout(columns.shape[1], widest))
    blocks = np.moveaxis(split, 1, -1)
    return np.asarray(blocks @ blocks.mT)


def block_layout(columns: int, widest: int) -> tuple[int, int]:
    """Return the number and the width of equal blocks that cover `columns`."""
    blocks = math.ceil(columns / widest)
    return blocks, math.ceil(columns / blocks)


def split_columns(matrix: Array, blocks: int, width: int, fill: float = 0) -> Array:
    """Turn the last axis into two, [blocks, width], filling up the last block."""
    if missing := blocks * width - matrix.shape[-1]:
        matrix = np.pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(0, missing)], constant_values=fill)
    return matrix.reshape(*matrix.shape[:-1], blocks, width)
