"""The mean and the correlations of what a layer's weights are multiplied by."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.windows import Window

# Products of few rows are limited by memory, not arithmetic.
_ROWS_AT_ONCE = 512


class Moments:
    """Sums over a seeded choice of the rows, or for a Conv the patches, of a layer's input.

    Correlations are kept within blocks of at most `widest` columns, and not at all if that is 0.
    """

    def __init__(self, layer: Layer, rows_of_a_run: int, widest: int) -> None:
        self._layer, self._rows_of_a_run = layer, rows_of_a_run
        self._random = np.random.default_rng(0)
        self._pending: list[Array] = []
        groups, _, columns = layer.matrix_shape
        blocks, width = block_layout(columns, widest) if widest else (0, 0)
        self._sum = np.zeros((groups, columns))
        self._gram = np.zeros((groups, blocks, width, width), np.float32)
        self.rows = 0

    def add(self, values: Array) -> None:
        if not values.size:
            return
        rows = self._pick_rows(values) if self._layer.is_product else self._pick_patches(values)
        self._pending.append(rows.reshape(len(rows), *self._sum.shape))
        if sum(map(len, self._pending)) >= _ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        rows, self._pending = np.concatenate(self._pending), []
        self.rows += len(rows)
        self._sum += rows.sum(0)
        if self._gram.size:
            blocks = np.ascontiguousarray(np.moveaxis(self._in_blocks(rows), 0, -2))
            self._gram += blocks.swapaxes(-1, -2) @ blocks

    @property
    def is_usable(self) -> bool:
        diagonal = np.diagonal(self._gram, axis1=-1, axis2=-2)
        return self.rows > 0 and bool(np.isfinite(self._sum).all() and np.isfinite(diagonal).all())

    @property
    def mean(self) -> Array:
        """[groups, columns]"""
        return self._sum / self.rows

    def correlations(self, *, centered: bool) -> Array | None:
        """Return the mean products of columns, as [groups, blocks, width, width], if kept."""
        if not self._gram.size:
            return None
        products = self._gram / np.float32(self.rows)
        if centered:
            # A trace of the mean stays, so that rounding noise cannot make a variance negative.
            mean = self._in_blocks(self.mean * 0.995).astype(np.float32)
            products -= mean[..., :, None] * mean[..., None, :]
        return products

    def state(self) -> dict[str, Array]:
        counts = {"rows": np.array(self.rows), "rows_of_a_run": np.array(self._rows_of_a_run)}
        return {**counts, "sum": self._sum, "gram": self._gram}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.rows, self._sum, self._gram = state["rows"].item(), state["sum"], state["gram"]

    def _in_blocks(self, rows: Array) -> Array:
        _, blocks, width, _ = self._gram.shape
        return split_columns(rows, blocks, width)

    def _choose(self, count: int) -> Array:
        size = min(self._rows_of_a_run, count)
        return np.sort(self._random.choice(count, size, replace=False))

    def _pick_rows(self, values: Array) -> Array:
        rows = values.reshape(-1, values.shape[-1])
        return np.asarray(rows[self._choose(len(rows))])

    def _pick_patches(self, values: Array) -> Array:
        windows = np.moveaxis(_windows(self._layer, values), 1, values.ndim - 1)
        positions = windows.shape[: values.ndim - 1]
        return np.asarray(windows[np.unravel_index(self._choose(math.prod(positions)), positions)])


def block_layout(columns: int, widest: int) -> tuple[int, int]:
    """Return the number and the width of equal blocks that cover `columns`."""
    blocks = math.ceil(columns / widest)
    return blocks, math.ceil(columns / blocks)


def split_columns(matrix: Array, blocks: int, width: int, fill: float = 0) -> Array:
    """Turn the last axis into two, [blocks, width], filling up the last block."""
    if missing := blocks * width - matrix.shape[-1]:
        matrix = np.pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(0, missing)], constant_values=fill)
    return matrix.reshape(*matrix.shape[:-1], blocks, width)


def _windows(layer: Layer, values: Array) -> Array:
    """Return a view of what each output of a Conv sees: [batch, channels, *positions, *kernel]."""
    window = Window(layer.node, layer.weight_shape[2:])
    before, after = window.conv_pads(values.shape[2:])
    if any(before + after):
        values = np.pad(values, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    windows = sliding_window_view(values, window.spans, tuple(range(2, values.ndim)))
    steps = tuple(slice(None, None, step) for step in (1, 1, *window.strides, *window.dilations))
    return np.asarray(windows[steps])
