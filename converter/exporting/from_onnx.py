"""An ONNX file from any framework, which only gains the wrapper."""

from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from onnxq.exporting.image_input import described, find_image, fixed_size, layout_of, pin_size
from onnxq.exporting.network import DEFAULT_CHANNELS, DEFAULT_SIDE, Network, Request
from onnxq.io.load import ModelSource, load_model
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, fed_inputs, name_of, rank_of
from onnxq.passes.simplify.add_pixel_wrapper import MIN_OPSET
from onnxq.runtime.session import Session


def load(source: ModelSource, request: Request) -> Network:
    """Read a model that takes a float image."""
    loaded = load_model(source)
    original, label = loaded.model, loaded.label
    if (opset := original.opset_imports.get("", MIN_OPSET)) < MIN_OPSET:
        raise OnnxqError(
            f"{label} has opset {opset}, and the oldest supported is {MIN_OPSET}. "
            "Raise it with onnx.version_converter, or export the model again."
        )
    model = original.clone()
    RemoveInitializersFromInputsPass()(model)
    image = find_image(model, label)
    if image is None:
        raise _no_image(model, label)
    if request.size:
        pin_size(image, request.size, label)

    @cache
    def session() -> Session:
        return request.runtime.open(original, label)

    def reference(feed: Feed) -> list[Any]:
        opened = session()
        try:
            return opened.run(feed)
        except OnnxqError as error:
            # The session's advice names flags that export does not have.
            reason = str(error).partition(" Check that")[0]
            raise OnnxqError(
                f"{reason} It was given an image of {list(feed[name_of(image)].shape)}, and ones "
                "for any other input. If it needs another size, pass --size HEIGHT,WIDTH."
            ) from error

    sizes = {"n": 1, "c": DEFAULT_CHANNELS, "h": DEFAULT_SIDE, "w": DEFAULT_SIDE}
    probe = {
        name_of(value): _ones(value, [1] * (rank_of(value) or 0)) for value in fed_inputs(model)
    }
    probe[name_of(image)] = _ones(image, [sizes[axis] for axis in layout_of(image)])
    return Network(model, "the original", reference, probe, name_of(image))


def _ones(value: ir.Value, defaults: list[int]) -> Array:
    dims = zip(value.shape or (), defaults, strict=True)
    dtype = value.dtype or ir.DataType.FLOAT
    return np.ones([fixed_size(dim) or default for dim, default in dims], dtype.numpy())


def _no_image(model: ir.Model, label: str) -> OnnxqError:
    inputs = fed_inputs(model)
    if raw := [value for value in inputs if value.dtype == ir.DataType.UINT8]:
        return OnnxqError(
            f"{label} already takes uint8 ({described(raw)}), so it needs no wrapper. "
            "Pass it straight to `onnxq convert`."
        )
    return OnnxqError(
        f"{label} has no image input, which is a float tensor with four axes; it takes "
        f"{described(inputs) or 'nothing'}. Pass it straight to `onnxq convert`."
    )
