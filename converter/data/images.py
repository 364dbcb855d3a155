"""Image files as samples: decoded, turned upright, resized and cropped to a model's input."""

import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from onnxq.data.config import ReadingConfig, Resize, parse_resize
from onnxq.data.inputs import RESIZE_KEY, InputSpec
from onnxq.data.stacks import Sample
from onnxq.io.remote.transfers import read_ahead
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

MAX_PIXELS = 80_000_000
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
IMAGE_SUFFIXES = tuple(suffix for group in _SUFFIXES_BY_FORMAT.values() for suffix in group)
_MODE_BY_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on the disk or in a store, and its class if it is known."""

    path: Location
    label: int | None = None


def image_samples(
    files: Sequence[ImageFile], inputs: Sequence[InputSpec], config: ReadingConfig, where: str
) -> Iterator[Sample]:
    """Yield one sample an image, decoding each when it is asked for."""
    spec, shape, channel_axis = _image_input(inputs, where)
    height, width = (shape[a] for a in range(len(shape) - 3, len(shape)) if a != channel_axis)
    mode = _MODE_BY_CHANNELS[shape[channel_axis] or 3]
    resize = parse_resize(config.resize)
    side = resize or parse_resize(spec.resize, f"The model's metadata entry {RESIZE_KEY}")
    downloads = read_ahead((f.path for f in files if isinstance(f.path, Url)), "the image")
    for file in files:
        source = file.path if isinstance(file.path, Path) else io.BytesIO(next(downloads))
        image = _decoded(source, mode, shown(file.path))
        if resize is not None or image.size != (width, height):
            image = _fitted(image, width, height, side, shown(file.path))
        pixels: Array = np.atleast_3d(np.asarray(image))
        if channel_axis != len(shape) - 1:
            pixels = pixels.transpose(2, 0, 1)
        labels = None if file.label is None else np.array([file.label])
        if len(shape) == 3:
            yield Sample({spec.name: pixels.copy()}, labels)
        else:
            yield Sample({spec.name: pixels[None].copy()}, labels, (spec,))


def _image_input(
    inputs: Sequence[InputSpec], where: str
) -> tuple[InputSpec, tuple[int | None, ...], int]:
    if len(inputs) == 1:
        (spec,) = inputs
        if spec.shape is not None and (axis := spec.channel_axis) is not None:
            if spec.dtype == np.uint8:
                return spec, spec.shape, axis
            raise OnnxqError(
                f"{where} holds images, but the input {spec.name!r} takes {spec}, and the model "
                "does not say how pixels are normalized. Give it a uint8 input with `onnxq export "
                "MODEL.onnx -o wrapped.onnx --mean R,G,B --std R,G,B`, or pass preprocessed "
                "arrays in an .npz."
            )
    takes = ", ".join(f"{spec.name!r} ({spec})" for spec in inputs) or "no input"
    raise OnnxqError(
        f"{where} holds images, but the model takes {takes}. Images need a single uint8 input, "
        "NCHW or NHWC, with 1, 3 or 4 channels. Pin dynamic channels with --shape, or pass "
        "arrays in an .npz."
    )


def _decoded(source: Path | io.BytesIO, mode: str, path: str) -> Image.Image:
    too_large = OnnxqError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        # Pillow warns of sizes that are checked here, and of harmless flaws in metadata.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source, formats=list(_SUFFIXES_BY_FORMAT)) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            ImageOps.exif_transpose(image, in_place=True)
            return _in_eight_bits(image, path).convert(mode)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        with source.open("rb") if isinstance(source, Path) else source as file:
            file.seek(0)
            if file.read(23) == b"version https://git-lfs":
                raise OnnxqError(
                    f"{path} is a Git LFS pointer, not an image. Run `git lfs pull`."
                ) from error
        raise OnnxqError(
            f"{path} is empty, or is none of {', '.join(_SUFFIXES_BY_FORMAT)}. "
            "Replace or remove it."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OnnxqError(
            f"Cannot read the image {path}: {reason}. Replace or remove it."
        ) from error


def _in_eight_bits(image: Image.Image, path: str) -> Image.Image:
    # Pillow's own conversion clips wider pixels to white.
    if not image.mode.startswith(("I", "F")):
        return image
    pixels = np.asarray(image)
    if image.mode == "F" or pixels.min() < 0 or pixels.max() > 65535:
        raise OnnxqError(
            f"{path} has float or 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits."
        )
    return Image.fromarray((pixels >> 8).astype(np.uint8))


def _fitted(
    image: Image.Image, width: int | None, height: int | None, side: Resize, path: str
) -> Image.Image:
    """Resize `image`, then crop its centre to the sides that the input fixes."""
    if side == "none":
        ratio = (1, 1)
    elif side is not None:
        ratio = (side, min(image.size))
    else:
        covers = [
            (want, has) for want, has in zip((width, height), image.size, strict=True) if want
        ]
        ratio = max(covers, key=lambda pair: pair[0] / pair[1], default=(1, 1))
    full_width, full_height = (size * ratio[0] // ratio[1] for size in image.size)
    width, height = width or full_width, height or full_height
    if full_width < width or full_height < height:
        raise OnnxqError(
            f"{path} is {full_width}×{full_height} with --resize {side}, smaller than the model's "
            f"input of {width}×{height}. Pass --resize {max(width, height)} or more."
        )
    if width * height > MAX_PIXELS:
        raise OnnxqError(
            f"{path} would become {width}×{height}, over the limit of {MAX_PIXELS:,} pixels. "
            "Pin a smaller input with --shape."
        )
    left, top = (full_width - width) // 2, (full_height - height) // 2
    if (full_width, full_height) == image.size:
        return image.crop((left, top, left + width, top + height))
    # Only the part that is kept is resized, so a long thin image costs no more than another.
    x0, x1 = (x * image.width / full_width for x in (left, left + width))
    y0, y1 = (y * image.height / full_height for y in (top, top + height))
    return image.resize((width, height), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
