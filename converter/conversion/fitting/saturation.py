"""Keeping int8 weights clear of the overflow of x86 CPUs without VNNI.

Their kernels add each two neighbouring uint8 × int8 products in 16 bits, with saturation. The sum
always fits if the two weights add up to at most 128, which costs far less than giving up a bit.
"""

import numpy as np

from onnxq.passes.core.graph import Array, is_op
from onnxq.passes.core.layers import Layer

_LARGEST_SUM = 128


class Neighbours:
    """The pairs of columns of `layer.as_matrix` that a kernel adds first.

    They are ONNX Runtime's, and with `within_taps` also those of a runtime that starts afresh at
    each tap. Pulling a pair in shrinks both weights, so it never pushes another pair out.
    """

    def __init__(self, layer: Layer, *, within_taps: bool) -> None:
        orders = [_summing_order(layer)]
        if within_taps and not layer.is_product:
            orders.append(_order_within_taps(layer))
        self._pairs = [order[:, : order.shape[1] // 2 * 2].reshape(-1, 2).T for order in orders]

    def scale_floor(self, matrix: Array) -> Array:
        """Return the least scale of each output at which rounding to nearest is safe."""
        sums = (matrix[..., first] + matrix[..., second] for first, second in self._pairs)
        peaks = np.max([np.abs(part).max(-1, initial=0) for part in sums], axis=0)
        return np.asarray(peaks.ravel() / (_LARGEST_SUM - 1))

    def limit(self, points: Array) -> None:
        """Pull in the pairs of grid points that other rounding has pushed too far."""
        for first, second in self._pairs:
            sums = points[..., first] + points[..., second]
            group, output, pair = found = np.nonzero(np.abs(sums) > _LARGEST_SUM)
            excess = sums[found] - np.copysign(_LARGEST_SUM, sums[found])
            points[group, output, first[pair]] -= np.floor(excess / 2)
            points[group, output, second[pair]] -= np.ceil(excess / 2)


def _order_within_taps(layer: Layer) -> Array:
    assert layer.summed_axis is not None
    # The columns of a ConvTranspose span all of its groups.
    groups = layer.node.attributes.get_int("group", 1) // layer.groups
    channels = layer.weight_shape[layer.summed_axis] // groups
    columns = np.arange(layer.matrix_shape[2]).reshape(groups, channels, -1)
    return columns.swapaxes(1, 2).reshape(-1, channels)


def _summing_order(layer: Layer) -> Array:
    """Return the columns in ONNX Runtime's order, with a row for each dot product."""
    shape, (_, outputs, width) = layer.weight_shape, layer.matrix_shape
    columns = np.arange(width)
    if layer.is_product and len(shape) > 2:
        return columns.reshape(shape).swapaxes(-1, -2).reshape(-1, shape[-2])
    if layer.is_product:
        return columns[None]
    # Depthwise kernels widen before they multiply, and ConvTranspose has no integer kernel.
    if not is_op(layer.node, "Conv") or shape[1] == outputs == 1:
        return columns[None, :0]
    return columns.reshape(shape[1], -1).T.reshape(1, -1)
