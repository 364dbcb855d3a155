"""Keeping int8 weights clear of the overflow of x86 CPUs without VNNI.

Their kernels add each two neighbouring uint8 × int8 products in 16 bits, with saturation. The sum
always fits if the two weights add up to at most 128, which costs far less than giving up a bit.
"""

import numpy as np

from onnxq.passes.core.graph import Array, is_op, shape_of
from onnxq.passes.core.layers import Layer

_LARGEST_SUM = 128


class Neighbours:
    """The pairs of columns of `layer.as_matrix` that a kernel adds first."""

    def __init__(self, order: Array) -> None:
        self._first, self._second = order[:, : order.shape[1] // 2 * 2].reshape(-1, 2).T

    def scale_floor(self, matrix: Array) -> Array:
        """Return the least scale of each output at which rounding to nearest is safe."""
        peaks = np.abs(self._sums(matrix)).max(-1, initial=0)
        return np.asarray(peaks.ravel() / (_LARGEST_SUM - 1))

    def limit(self, points: Array) -> None:
        """Pull in the pairs of grid points that other rounding has pushed too far."""
        sums = self._sums(points)
        group, output, pair = found = np.nonzero(np.abs(sums) > _LARGEST_SUM)
        excess = sums[found] - np.copysign(_LARGEST_SUM, sums[found])
        points[group, output, self._first[pair]] -= np.floor(excess / 2)
        points[group, output, self._second[pair]] -= np.ceil(excess / 2)

    def _sums(self, matrix: Array) -> Array:
        return np.asarray(matrix[..., self._first] + matrix[..., self._second])


def neighbours_of(layer: Layer, *, within_taps: bool) -> list[Neighbours]:
    """Return ONNX Runtime's pairs, and those of a runtime that starts afresh at each tap.

    Pulling a pair in shrinks both weights, so it never pushes another pair out.
    """
    orders = [_summing_order(layer)]
    if within_taps and not layer.is_product:
        orders.append(_order_within_taps(layer))
    return [Neighbours(order) for order in orders]


def _order_within_taps(layer: Layer) -> Array:
    assert layer.weight is not None and layer.summed_axis is not None
    # The columns of a ConvTranspose span all of its groups.
    groups = layer.node.attributes.get_int("group", 1) // layer.groups
    channels = shape_of(layer.weight)[layer.summed_axis] // groups
    columns = np.arange(layer.matrix_shape[2]).reshape(groups, channels, -1)
    return columns.swapaxes(1, 2).reshape(-1, channels)


def _summing_order(layer: Layer) -> Array:
    """Return the columns in ONNX Runtime's order, with a row for each dot product."""
    assert layer.weight is not None
    shape, (_, outputs, width) = shape_of(layer.weight), layer.matrix_shape
    columns = np.arange(width)
    if layer.is_product and len(shape) > 2:
        return columns.reshape(shape).swapaxes(-1, -2).reshape(-1, shape[-2])
    if layer.is_product:
        return columns[None]
    # Depthwise kernels widen before they multiply, and ConvTranspose has no integer kernel.
    if not is_op(layer.node, "Conv") or shape[1] == outputs == 1:
        return columns[None, :0]
    return columns.reshape(shape[1], -1).T.reshape(1, -1)
