"""Opening an image file, and refusing by name one that is damaged."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from onnxq.data.placement import MAX_PIXELS
from onnxq.io.reads import note_read
from onnxq.passes.core.errors import OnnxqError, refuse_lfs_pointer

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
# The EXIF orientations that swap the width and the height.
_QUARTER_TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Turn = Image.Transpose | None
"""The quarter turn that made an image upright, if one did."""


def decoded(source: Path | io.BytesIO, mode: str, path: str) -> tuple[Image.Image, Turn]:
    with opened(source, path) as image:
        turn = _QUARTER_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        ImageOps.exif_transpose(image, in_place=True)
        return _in_eight_bits(image, path).convert(mode), turn


@contextmanager
def opened(source: Path | io.BytesIO, path: str) -> Iterator[Image.Image]:
    too_large = OnnxqError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    if isinstance(source, Path):
        note_read(source)
    try:
        # Pillow warns of sizes that are checked here, and of harmless flaws in metadata.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source, formats=list(_SUFFIXES_BY_FORMAT)) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        with source.open("rb") if isinstance(source, Path) else source as file:
            file.seek(0)
            refuse_lfs_pointer(file.read(64), path, "an image")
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
