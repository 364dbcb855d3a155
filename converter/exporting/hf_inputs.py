"""What a model of transformers takes, by the kind of its main input."""

import inspect
from typing import Any

import numpy as np
import transformers

from onnxq.data.config import Fit
from onnxq.exporting import from_timm
from onnxq.exporting.flags import Size
from onnxq.exporting.framework import explained_as
from onnxq.exporting.network import BATCH_AXIS, CHECKED_BATCH, TRACED_BATCH, ImageConfig
from onnxq.exporting.normalization import Normalization
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed

_LENGTH_AXIS = "length"
# The sizes to trace at, and to check at.
_TOKENS = (8, 13)
_AUDIO_SAMPLES = (16_000, 20_000)
# Whisper's stem halves the frames before it adds its fixed table of positions.
_FRAMES_PER_POSITION = 2
_CONVNEXT_STRETCHES_FROM = 384


def sequences(module: Any, label: str) -> tuple[Feed, Feed, list[str]]:
    """Return a feed to trace with, another to check with, and the names of the dynamic axes."""
    config, name = module.config, module.main_input_name
    random = np.random.default_rng(0)
    batches = (TRACED_BATCH, CHECKED_BATCH)
    if name == "input_ids":
        traced, probe = (_tokens(module, *shape) for shape in zip(batches, _TOKENS, strict=True))
        return traced, probe, [BATCH_AXIS, _LENGTH_AXIS]
    shapes: list[tuple[int, ...]]
    if name == "input_values":
        shapes, axes = list(zip(batches, _AUDIO_SAMPLES, strict=True)), [BATCH_AXIS, _LENGTH_AXIS]
    elif name == "input_features" and hasattr(config, "num_mel_bins"):
        frames = _FRAMES_PER_POSITION * config.max_source_positions
        shapes, axes = [(batch, config.num_mel_bins, frames) for batch in batches], [BATCH_AXIS]
    else:
        raise OnnxqError(
            f"{label} takes {name!r}, and hf: knows tokens, images, waveforms and mel "
            "spectrograms. Save it with torch.export.save, and export the .pt2 file."
        )
    traced, probe = ({name: random.standard_normal(shape, np.float32)} for shape in shapes)
    return traced, probe, axes


def image_config(name: str, config: Any) -> ImageConfig:
    """Read the model's image processor; without one, only the size is known."""
    if timm_config := getattr(config, "pretrained_cfg", None):
        return from_timm.image_config(timm_config)
    channels = getattr(config, "num_channels", None)
    with explained_as(f"Cannot read the image processor of {name}", "Mend or remove its config."):
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
        except OSError:
            sides = _sides(getattr(config, "image_size", None))
            return ImageConfig(size=sides and Size(*sides, channels))

    resized = _sides(processor.size) or _sides(getattr(config, "image_size", None))
    cropped = _sides(processor.crop_size) if processor.do_center_crop else None
    sides = cropped or resized
    fit, resize = _fit(processor), None
    if resized and (cropped or fit == "crop"):
        resize = min(resized) / (getattr(processor, "crop_pct", None) or 1)
    bgr = bool(getattr(processor, "do_flip_channel_order", False))
    return ImageConfig(
        _normalization(processor), sides and Size(*sides, channels), resize, fit, bgr
    )


def _fit(processor: Any) -> Fit:
    size, has_share = processor.size or {}, getattr(processor, "crop_pct", None)
    if size.get("height"):
        return "stretch"
    if processor.do_center_crop:
        return "crop"
    if has_share:
        return "crop" if (size.get("shortest_edge") or 0) < _CONVNEXT_STRETCHES_FROM else "stretch"
    # It keeps the whole image and its proportions, and pads a batch at the right and the bottom.
    # A model that is told of that padding by a mask has never seen any, and the export has no mask.
    return "stretch" if "pixel_mask" in processor.model_input_names else "letterbox-corner"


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


def _normalization(processor: Any) -> Normalization:
    scale = processor.rescale_factor if processor.do_rescale else 1
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    means, stds = (tuple((np.atleast_1d(figures) / scale).tolist()) for figures in (mean, std))
    return Normalization(means, stds)


def _sides(size: Any) -> tuple[int, int] | None:
    """Return the height and width, from any of the forms that configs give them in."""
    if not size:
        return None
    if isinstance(size, int):
        return size, size
    if isinstance(size, list | tuple):
        return size[0], size[-1]
    if size.get("height"):
        return size["height"], size["width"]
    return _sides(size.get("shortest_edge"))
