"""What a model of transformers takes, by the kind of its main input."""

import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import transformers
from PIL import Image

from onnxq.data.inputs import PIXELS
from onnxq.data.preprocessing import Preprocessing
from onnxq.exporting import from_timm
from onnxq.exporting.flags import Size
from onnxq.exporting.framework import explained_as
from onnxq.exporting.network import (
    BATCH_AXIS,
    CHECKED_BATCH,
    DEFAULT_CHANNELS,
    DEFAULT_SIDE,
    TRACED_BATCH,
    Axes,
    ImageConfig,
    Request,
)
from onnxq.exporting.processor import measure
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed

logger = logging.getLogger(__name__)

_LENGTH_AXIS = "length"
_BATCHES = (TRACED_BATCH, CHECKED_BATCH)
# The sizes to trace at, and to check at.
_TOKENS = (8, 13)
_AUDIO_SAMPLES = (16_000, 20_000)
# Patches of 14, 16 and 32 pixels all fit these.
_FREE_SIZES = ((448, 672), (672, 448))
# Whisper's stem halves the frames before it adds its fixed table of positions.
_FRAMES_PER_POSITION = 2


@dataclass(frozen=True)
class Inputs:
    traced: Feed
    probe: Feed
    """To check with. It differs from `traced` on every dynamic axis."""
    axes: Axes
    entries: dict[str, str] = field(default_factory=dict)
    """The metadata that tells how samples become these inputs."""


def of_client(name: str, module: Any, request: Request) -> Inputs:
    """Return what a client feeds the model. Images come resized and normalized."""
    if has_towers(module):
        # Any number of texts goes with any number of images.
        images = _images(name, module, request, _BATCHES[::-1], "image_batch")
        texts = sequences(module, request.label)
        parts = (texts.traced | images.traced, texts.probe | images.probe, texts.axes | images.axes)
        return Inputs(*parts, images.entries)
    if module.main_input_name == PIXELS:
        return _images(name, module, request, _BATCHES, BATCH_AXIS)
    return sequences(module, request.label)


def has_towers(module: Any) -> bool:
    return hasattr(module, "get_text_features") and hasattr(module, "get_image_features")


def sequences(module: Any, label: str) -> Inputs:
    config, name = module.config, module.main_input_name
    axes = {0: BATCH_AXIS, 1: _LENGTH_AXIS}
    if name == "input_ids":
        traced, probe = (_tokens(module, *shape) for shape in zip(_BATCHES, _TOKENS, strict=True))
        return Inputs(traced, probe, dict.fromkeys(traced, axes))
    if name == "input_values":
        return _floats(name, [*zip(_BATCHES, _AUDIO_SAMPLES, strict=True)], axes)
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        frames = _FRAMES_PER_POSITION * config.max_source_positions
        return _floats(name, [(x, config.num_mel_bins, frames) for x in _BATCHES], {0: BATCH_AXIS})
    raise OnnxqError(
        f"{label} takes {name!r}, and hf: knows tokens, images, waveforms and mel "
        "spectrograms. Save it with torch.export.save, and export the .pt2 file."
    )


def _floats(name: str, shapes: Sequence[tuple[int, ...]], axes: dict[int, str]) -> Inputs:
    random = np.random.default_rng(0)
    traced, probe = ({name: random.standard_normal(shape, np.float32)} for shape in shapes)
    return Inputs(traced, probe, {name: axes})


def _images(
    name: str, module: Any, request: Request, batches: Sequence[int], batch_axis: str
) -> Inputs:
    # The client runs the processor itself, so one that onnxq cannot reproduce is no obstacle.
    config = image_config(name, module, replace(request, given=frozenset({"mean", "std", "fit"})))
    size = config.size or Size(DEFAULT_SIDE, DEFAULT_SIDE)
    sides, axes = [(size.height, size.width)] * 2, {0: batch_axis}
    if config.resizing.fit and config.mismatch is None:  # Each image has a size of its own.
        sides, axes = [*_FREE_SIZES], axes | {2: "height", 3: "width"}
    channels = size.channels or DEFAULT_CHANNELS
    shapes = [(batch, channels, *x) for batch, x in zip(batches, sides, strict=True)]
    entries = config.resizing.entries()
    if numbers := config.normalization:
        entries |= Preprocessing(
            mean=numbers.mean, std=numbers.std, bgr=config.bgr, size=(size.height, size.width)
        ).entries()
    if not config.resizing.fit:
        logger.warning(
            "%s has no image processor that onnxq can reproduce. For exact samples, pass %s that "
            "you have prepared, in an .npz.",
            *(request.label, PIXELS),
        )
    return replace(_floats(PIXELS, shapes, axes), entries=entries)


def image_config(name: str, module: Any, request: Request) -> ImageConfig:
    """Measure the model's image processor; without one, only the size is known."""
    config = getattr(module.config, "vision_config", module.config)
    if timm_config := getattr(config, "pretrained_cfg", None):
        return from_timm.image_config(timm_config, request)
    channels = getattr(config, "num_channels", None)
    sides = np.ravel(getattr(config, "image_size", None) or []).tolist()
    size = Size(sides[0], sides[-1], channels) if sides else None
    with explained_as(f"Cannot read the image processor of {name}", "Mend or remove its config."):
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
        except OSError:
            return ImageConfig(size=size)
    measured = measure(
        partial(_processed, processor, cache(lambda: _reads_mask(module, processor))),
        channels or DEFAULT_CHANNELS,
        request,
    )
    return replace(measured, size=measured.size or size)


def _reads_mask(module: Any, processor: Any) -> bool:
    """Some models take a `pixel_mask` and discard it, so they do see the padding."""
    if "pixel_mask" not in inspect.signature(module.forward).parameters:
        return False
    inputs = processor(
        Image.effect_mandelbrot((96, 96), (-2, -1, 1, 1), 50).convert("RGB"), return_tensors="pt"
    )
    pixels, whole = inputs["pixel_values"], inputs["pixel_mask"] * 0 + 1
    half = whole.clone()
    half[..., half.shape[-1] // 2 :] = 0
    first, second = (module(pixel_values=pixels, pixel_mask=x)[0] for x in (whole, half))
    return not first.equal(second)


def _processed(
    processor: Any, reads_mask: Callable[[], bool], picture: Image.Image | Array
) -> Array:
    options = {}
    boxes = inspect.signature(processor.preprocess).parameters.get("boxes")
    if boxes and boxes.default is boxes.empty:
        # A pose model is given the box of one person, which here is the whole picture.
        options["boxes"] = [[[0, 0, *np.asarray(picture).shape[1::-1]]]]
    result = processor(picture, return_tensors="pt", **options)
    values: Array = result["pixel_values"].float().numpy()
    if "pixel_mask" not in result or not reads_mask():
        return values
    # The model never sees padding that a mask hides, and an export has no mask.
    mask = result["pixel_mask"][0].numpy()
    return values[..., mask.any(axis=1), :][..., mask.any(axis=0)]


def _tokens(module: Any, batch: int, length: int) -> Feed:
    config = module.config.get_text_config()
    ids = np.random.default_rng(0).integers(0, config.vocab_size, (batch, length))
    mask = np.ones_like(ids)
    # Padding in one row shows that the mask is really read.
    mask[-1, length // 2 :] = 0
    feed = {"input_ids": ids, "attention_mask": mask}
    if isinstance(end := getattr(config, "eos_token_id", None), int) and end < config.vocab_size:
        # Some classifiers read the state at the one closing token of each row.
        ids[ids == end] = (end + 1) % config.vocab_size
        ids[np.arange(batch), mask.sum(axis=1) - 1] = end
    if getattr(config, "type_vocab_size", 0) > 1:
        feed["token_type_ids"] = ids % 2
    accepted = inspect.signature(module.forward).parameters
    return {name: array for name, array in feed.items() if name in accepted}
