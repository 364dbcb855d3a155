"""Which layers have a shape that suits a target's narrow kernels."""

import math
from collections.abc import Callable

import onnx_ir as ir

from onnxq.passes.core.graph import (
    inputs_of,
    is_constant,
    is_op,
    operand,
    rank_of,
    shape_of,
    sole_consumer,
)
from onnxq.passes.core.layers import SHORTEST_BLOCK, Layer
from onnxq.targets.target import Target


def lack_of_gain(layer: ir.Node, precision: str, target: Target) -> str:
    """Return why the layer would run no faster in `precision`, or the empty string."""
    sizes = [size if isinstance(size, int) else None for size in operand(layer, 1).shape or ()]
    is_product = is_op(layer, "MatMul", "Gemm")
    # A vector on the right makes one output.
    channels, kernel = ([1, *sizes][-2:], []) if is_product else (sizes[:2], sizes[2:])
    for rule in target.worthwhile:
        if not sizes or layer.op_type not in rule.ops or precision not in rule.precisions:
            continue
        opening = f"{target.title} gains nothing from {precision}"
        if any(size is not None and size < rule.fewest_channels for size in channels):
            return f"{opening} with under {rule.fewest_channels} channels"
        if rule.largest_kernel and math.prod(size or 1 for size in kernel) > rule.largest_kernel:
            return f"{opening} with over {rule.largest_kernel} kernel taps"
    return ""


def fitting_block_size(layer: Layer, wanted: int, target: Target) -> int | None:
    """Return the largest size up to `wanted` that the target takes for the layer's weight."""
    if not target.needs_whole_blocks:
        return wanted
    assert layer.weight is not None
    shape, axis = shape_of(layer.weight), layer.summed_axis
    if axis is None or (target.block_sizes and len(shape) != 2):
        return None
    sizes = target.block_sizes or range(min(wanted, SHORTEST_BLOCK), min(wanted, shape[axis]) + 1)
    whole = [size for size in sizes if size <= wanted and shape[axis] % size == 0]
    return max(
        (size for size in whole if not (target.needs_even_blocks and size % 2)), default=None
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


def is_padded_matrix(layer: ir.Node) -> bool:
    """Tell whether the right operand of a MatMul is one matrix behind two or more axes of 1."""
    leading = list(operand(layer, 1).shape or ())[:-2]
    return is_op(layer, "MatMul") and len(leading) > 1 and all(size == 1 for size in leading)
