"""Finding the input of a graph that takes images, and the order of its axes."""

import onnx_ir as ir

from onnxq.exporting.flags import Size
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, is_op, name_of, rank_of
from onnxq.passes.simplify.add_pixel_wrapper import Layout, axis_order

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
_MAX_COLOURS = 4


def find_image(model: ir.Model, label: str) -> ir.Value | None:
    """Return the float input with four axes; of several, the one with a picture's channels."""
    images = [v for v in fed_inputs(model) if rank_of(v) == 4 and v.dtype in _FLOATS]
    if len(images) > 1:
        pictures = [v for v in images if (_fixed(v, layout_of(v), "c") or 0) <= _MAX_COLOURS]
        if len(pictures) != 1:
            raise OnnxqError(
                f"{label} has several inputs that could be images: {described(images)}. "
                "The wrapper takes one. Convert the model as it is, with float data."
            )
        images = pictures
    return images[0] if images else None


def layout_of(image: ir.Value) -> Layout:
    """Tell the layout from the nodes that read the image, or else from its shape."""
    for node in image.consumers():
        if is_op(node, "Conv"):
            return "nchw"
        order = node.attributes.get_ints("perm") if is_op(node, "Transpose") else None
        if order is not None and list(order) == axis_order("nhwc", "nchw"):
            return "nhwc"
    first, last = _fixed(image, "nchw", "c"), _fixed(image, "nhwc", "c")
    return "nhwc" if last is not None and last < (first or _MAX_COLOURS + 1) else "nchw"


def pin_size(image: ir.Value, size: Size, label: str) -> None:
    """Fix the image's dynamic axes to `size`, and refuse to change the fixed ones."""
    assert image.shape is not None
    layout = layout_of(image)
    dims = list(image.shape)
    for axis, wanted in (("c", size.channels), ("h", size.height), ("w", size.width)):
        if wanted is None:
            continue
        if _fixed(image, layout, axis) not in (None, wanted):
            raise OnnxqError(
                f"{label} is built for {described([image])} in {layout.upper()}, which --size "
                "cannot change. Leave --size out, or export it again from its framework."
            )
        dims[layout.index(axis)] = wanted
    image.shape = ir.Shape(dims)


def described(values: list[ir.Value]) -> str:
    """Return the names, types and shapes of tensors, for a message."""
    return ", ".join(
        f"{name_of(v)!r} {str(v.type).lower()} {'of unknown shape' if v.shape is None else v.shape}"
        for v in values
    )


def fixed_size(dim: int | ir.SymbolicDim) -> int | None:
    """Return the size of an axis, or None if it is dynamic, which some exporters write as -1."""
    return dim if isinstance(dim, int) and dim > 0 else None


def _fixed(image: ir.Value, layout: Layout, axis: str) -> int | None:
    assert image.shape is not None
    return fixed_size(image.shape[layout.index(axis)])
