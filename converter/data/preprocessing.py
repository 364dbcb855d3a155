"""How images become the float input of a graph in the Hub's layout.

`export` measures the model's image processor, and stores that in the metadata. For a published
graph, its `preprocessor_config.json` is read.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from onnxq.data.beside import FEATURES_FILE, file_beside, read_object
from onnxq.data.config import MAX_RESIZE
from onnxq.data.inputs import FIT_KEY, PIXELS, PIXELS_KEY, RESIZE_KEY, RESIZING_KEY, InputSpec
from onnxq.data.resizing import Resizing
from onnxq.io.remote.urls import shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.passes.simplify.add_pixel_wrapper import bgr_order

# From this size on, ConvNeXt's processor stretches and does not crop.
_UNCROPPED_SIDE = 384
_Side = Annotated[int, Field(ge=1, le=MAX_RESIZE)]


class Preprocessing(BaseModel):
    """The graph takes `(pixel - mean) / std` in NCHW, with pixels from 0 to 255."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    mean: Annotated[tuple[float, ...], Field(min_length=1)]
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1)]
    bgr: bool = False
    size: tuple[_Side, _Side]
    """The height and the width, where the graph leaves them free."""

    def entries(self) -> dict[str, str]:
        return {PIXELS_KEY: self.model_dump_json(exclude_defaults=True)}

    def normalized(self, pixels: Array) -> Array:
        """Take and return [height, width, channels]."""
        channels = pixels.shape[-1]
        ordered = pixels[..., bgr_order(channels)] if self.bgr else pixels
        mean, std = (np.resize(x, channels).astype(np.float32) for x in (self.mean, self.std))
        return np.asarray((ordered - mean) / std)


def preprocessing_of(spec: InputSpec) -> tuple[InputSpec, Preprocessing] | None:
    """Also return the input with its size and its resizing. None if the model does not tell."""
    is_image = spec.name == PIXELS and spec.dtype.kind == "f" and len(spec.shape or ()) == 4
    file = file_beside(spec.model_file, FEATURES_FILE) if is_image and not spec.pixels else None
    if not (is_image and (spec.pixels or file)):
        return None
    try:
        if file is None:
            found = Preprocessing.model_validate_json(spec.pixels or "")
        else:
            found, resizing = _of_settings(read_object(file))
            fit, resize, rest = map(resizing.entries().get, (FIT_KEY, RESIZE_KEY, RESIZING_KEY))
            spec = replace(spec, fit=fit, resize=resize, resizing=rest)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        where = shown(file) if file else f"The model's metadata entry {PIXELS_KEY}"
        raise OnnxqError(
            f"{where} does not give the size, mean and std of images in a form that onnxq knows. "
            f"Pass {PIXELS} that the model's own processor made, in an .npz."
        ) from error
    sizes = zip(spec.shape or (), (None, 3, *found.size), strict=True)
    return replace(spec, shape=tuple(own or usual for own, usual in sizes)), found


def _of_settings(settings: Mapping[str, Any]) -> tuple[Preprocessing, Resizing]:
    size, resizing = _geometry(settings)
    resampling = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR))
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    is_normalized = settings.get("do_normalize", "image_mean" in settings)
    numbers = (settings["image_mean"], settings["image_std"]) if is_normalized else (0, 1)
    mean, std = (tuple(np.ravel(x) / float(factor)) for x in numbers)
    bgr = bool(settings.get("do_flip_channel_order"))
    found = Preprocessing(mean=mean, std=std, bgr=bgr, size=size)
    return found, resizing.but(interpolation=resampling.name.lower())


def _geometry(settings: Mapping[str, Any]) -> tuple[tuple[int, int], Resizing]:
    size = settings["size"]
    height, width = _sides(size)
    if settings.get("do_center_crop"):
        crop = _sides(settings["crop_size"])
        if isinstance(size, dict) and "height" in size:
            return crop, Resizing(fit="stretch", frame=(width, height))
        return crop, Resizing(fit="crop", resize=max(height, *crop))
    if (share := settings.get("crop_pct")) and height < _UNCROPPED_SIDE:
        return (height, width), Resizing(fit="crop", resize=int(height / share))
    return (height, width), Resizing(fit="stretch")


def _sides(size: Any) -> tuple[int, int]:
    """Return the height and the width. One number stands for a square."""
    if isinstance(size, dict) and "height" in size:
        return int(size["height"]), int(size["width"])
    side = int(size["shortest_edge"] if isinstance(size, dict) else size)
    return side, side
