"""Giving an image network its uint8 input, and checking the result."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.data.config import Fit, Resize
from onnxq.data.placement import Rounding, Size
from onnxq.data.resizing import Interpolation, Resizing
from onnxq.exporting.batch import fixed_batch, with_dynamic_batch
from onnxq.exporting.check import Check, check_export
from onnxq.exporting.config import ExportConfig
from onnxq.exporting.image_input import layout_of
from onnxq.exporting.network import ImageConfig, Network, Request
from onnxq.exporting.normalization import Channels, choose_normalization
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, fed_inputs, name_of
from onnxq.passes.simplify.add_pixel_wrapper import (
    AddPixelWrapperPass,
    Layout,
    axis_order,
    bgr_order,
)

logger = logging.getLogger(__name__)

_BLOCK = 8


@dataclass(frozen=True)
class Pixels:
    """What the wrapper expects of images, and does to them."""

    layout: Layout
    mean: Channels
    std: Channels
    """Both are for pixels from 0 to 255."""
    resize: Resize
    """The shorter side that the source resizes images to, before the centre crop."""
    fit: Fit | None
    """None if neither the source nor a flag tells."""
    bgr: bool
    """Whether the graph turns RGB into BGR, which is then the order of `mean` and `std`."""
    frame: Size | None
    rotate: bool
    rounding: tuple[Rounding, Rounding]
    interpolation: Interpolation
    antialias: bool
    padding: tuple[int, ...]
    """These six are as in `Resizing`."""
    mismatch: float | None
    """Levels from the source's processor. None if it has none, or the export departs from it."""


def wrap(
    network: Network,
    request: Request,
    mean: Channels | None,
    std: Channels | None,
    config: ExportConfig,
) -> tuple[ir.Model, Pixels, Check]:
    """Return the wrapped model, with a dynamic batch if it still answers the same with one."""
    image = next(value for value in network.model.graph.inputs if value.name == network.image)
    own_layout = layout_of(image)
    sizes = dict(zip(own_layout, network.probe[name_of(image)].shape, strict=True))
    chosen = choose_normalization(mean, std, network.config.normalization, sizes["c"])
    own = network.config
    bgr = config.bgr or own.bgr
    if bgr and sizes["c"] not in (3, 4):
        raise OnnxqError(
            f"--bgr swaps red and blue, but the images of {request.label} have {sizes['c']} "
            "channel(s). Leave it out."
        )
    size = sizes["w"], sizes["h"]
    resizing = _scaled_to(size, own).with_fit(config.fit)
    is_own = (chosen, resizing, bgr) == (own.normalization, own.resizing, own.bgr)
    mismatch = own.mismatch if is_own and request.size in (None, own.size) else None
    pixels = Pixels(
        config.layout, chosen.mean, chosen.std, bgr=bgr, mismatch=mismatch, **dict(resizing)
    )
    network.model.metadata_props.update(resizing.entries())

    batch = fixed_batch(network)
    if batch is not None:
        try:
            freed = with_dynamic_batch(network, batch)
            model, check = _wrap_and_check(freed, request, pixels, own_layout)
            return model, pixels, check
        except OnnxqError as error:
            logger.debug("With a dynamic batch: %s", error)
    model, check = _wrap_and_check(network, request, pixels, own_layout)
    if batch is not None:
        logger.warning(
            "The graph of %s is built for a batch of %d, so the batch stays fixed. "
            "To free it, export the model from its framework with a dynamic first axis.",
            request.label,
            batch,
        )
    return model, pixels, check


def _scaled_to(size: Size, config: ImageConfig) -> Resizing:
    """Under --size, a crop keeps the same share of the image."""
    resizing, own = config.resizing, config.size
    if own is None or size == (own.width, own.height):
        return resizing
    if isinstance(resizing.resize, int):
        width, height = (resizing.resize * x // min(own.width, own.height) for x in size)
        if width == height or resizing.fit == "stretch":
            return resizing.but(resize=min(width, height))
        # No one shorter side covers such an input for images of both orientations.
        return resizing.but(resize=None, frame=(width, height))
    if frame := resizing.frame:
        scaled = frame[0] * size[0] / own.width, frame[1] * size[1] / own.height
        return resizing.but(frame=tuple(map(math.ceil, scaled)))
    return resizing


def _wrap_and_check(
    network: Network, request: Request, chosen: Pixels, own_layout: Layout
) -> tuple[ir.Model, Check]:
    model, name, layout = network.model, network.image, chosen.layout
    assert name is not None
    pixels = _test_pattern(network.probe[name].shape)
    per_channel = [-1 if axis == "c" else 1 for axis in own_layout]
    # The wrapper's own arithmetic, as a last-bit difference grows in an already quantized model.
    mean, scale = np.array([chosen.mean, np.reciprocal(chosen.std)], np.float32)
    seen = pixels.take(bgr_order(len(mean)), own_layout.index("c")) if chosen.bgr else pixels
    floats = (seen - mean.reshape(per_channel)) * scale.reshape(per_channel)
    source_feed = network.probe | {name: floats.astype(network.probe[name].dtype)}
    raw = network.probe | {name: pixels.transpose(axis_order(own_layout, layout)).copy()}

    # The pass may rename inputs, but keeps their order.
    arrays = [raw[name_of(value)] for value in fed_inputs(model)]
    add_wrapper = AddPixelWrapperPass(
        name, chosen.mean, chosen.std, network_layout=own_layout, layout=layout, bgr=chosen.bgr
    )
    add_wrapper(model)
    feed = dict(zip(map(name_of, fed_inputs(model)), arrays, strict=True))
    return check_export(model, network, source_feed, feed, request.runtime, request.label)


def _test_pattern(shape: tuple[int, ...]) -> Array:
    """Return noisy blocks. Plain noise averages out, and every sample gives much the same."""
    random = np.random.default_rng(0)
    block = [1, *(_BLOCK if size >= 2 * _BLOCK else 1 for size in shape[1:])]
    coarse = [math.ceil(size / step) for size, step in zip(shape, block, strict=True)]
    blocks = np.kron(random.integers(0, 225, coarse, np.uint8), np.ones(block, np.uint8))
    pattern: Array = blocks[tuple(map(slice, shape))] + random.integers(0, 32, shape, np.uint8)
    return pattern
