"""Which layers have a shape that suits a target's narrow kernels."""

from collections.abc import Callable

import onnx_ir as ir

from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import (
    inputs_of,
    is_constant,
    is_op,
    rank_of,
    shape_of,
    sole_consumer,
)
from onnxq.passes.core.layers import SHORTEST_BLOCK, Layer
from onnxq.targets.target import Support


def fitting_block_size(
    layer: Layer, wanted: int, support: Support, weight_format: str | None = None
) -> int | None:
    """Return the largest size up to `wanted` that the target takes for the layer's weight."""
    if own := weight_format and FORMATS[weight_format].block_size:
        is_matrix = layer.is_product and layer.is_linear_map
        return own if is_matrix and layer.matrix_shape[2] % own == 0 else None
    if not support.needs_whole_blocks:
        return wanted
    assert layer.weight is not None
    shape, axis = shape_of(layer.weight), layer.summed_axis
    if axis is None or (support.block_sizes and len(shape) != 2):
        return None
    sizes = support.block_sizes or range(min(wanted, SHORTEST_BLOCK), min(wanted, shape[axis]) + 1)
    whole = [size for size in sizes if size <= wanted and shape[axis] % size == 0]
    return max(
        (size for size in whole if not (support.needs_even_blocks and size % 2)), default=None
    )


def are_alike(first: ir.Value, second: ir.Value) -> bool:
    """Tell whether neither is known to be broadcast."""
    if first.shape is None or second.shape is None:
        return True
    pairs = zip(first.shape, second.shape, strict=False)
    return rank_of(first) == rank_of(second) and all((a == 1) == (b == 1) for a, b in pairs)


def bias_add(
    result: ir.Value, is_stored: Callable[[ir.Value], bool] = is_constant
) -> ir.Node | None:
    """Return the Add of a number for each channel, if nothing else reads a layer's `result`."""
    if not is_op(add := sole_consumer(result), "Add"):
        return None
    shapes = (value.shape or () for value in inputs_of(add) if is_stored(value))
    return add if any(sum(size != 1 for size in shape) <= 1 for shape in shapes) else None
