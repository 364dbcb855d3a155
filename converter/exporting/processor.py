"""Measuring what a source's image processor does, by running it.

Flat colours give the mean, the std and the order of channels. None of the processor's
settings is read, since each kind has its own, and some do more than their settings say.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from onnxq.config.options import flag_of
from onnxq.data.placement import Size
from onnxq.data.resizing import MODE_BY_CHANNELS
from onnxq.exporting import flags
from onnxq.exporting.framework import explained_as, unlogged
from onnxq.exporting.geometry import find_resizing
from onnxq.exporting.network import ImageConfig, Request
from onnxq.exporting.normalization import WHITE, Normalization
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.passes.simplify.add_pixel_wrapper import bgr_order

logger = logging.getLogger(__name__)

Processor = Callable[[Image.Image | Array], Array]
"""Turns a picture, or [height, width, channels] of uint8, into a batch of one NCHW image."""

_COLOUR = (200, 120, 40, WHITE)
_SQUARES = ((320, 320), (448, 448))


def measure(processor: Processor, channels: int, request: Request) -> ImageConfig:
    """Return what reproduces `processor`. Where nothing does, refuse unless flags stand in."""
    probe = _Probe(processor, channels)
    config, needed = ImageConfig(), ["mean", "std", "fit"]
    try:
        config = ImageConfig(size=probe.size())
        colours, needed = probe.colours(), ["fit"]
        config = replace(config, normalization=colours.normalization, bgr=colours.bgr)
        if channels not in MODE_BY_CHANNELS:  # No image file has as many, so nothing is resized.
            return config
        resizing, mismatch = find_resizing(
            lambda picture: colours.undone(probe.run(picture)), MODE_BY_CHANNELS[channels]
        )
    except OnnxqError as error:
        if missing := [flag_of(key) for key in needed if key not in request.given]:
            raise OnnxqError(
                f"onnxq cannot reproduce the image processor of {request.label}. {error} Nothing "
                f"was written. Pass {', '.join(missing)} to say what comes closest. The other "
                "commands also take pixels that you have resized yourself, in an .npz."
            ) from error
        return config
    if mismatch is None and not request.given & {"size", "fit"}:
        logger.warning(
            "The processor of %s gives each image a size of its own, but an export has one size, "
            "so images are stretched. Pass --size HEIGHT,WIDTH in the proportions of yours.",
            request.label,
        )
    return replace(config, resizing=resizing, mismatch=mismatch)


@dataclass(frozen=True)
class _Colours:
    normalization: Normalization
    bgr: bool

    def undone(self, values: Array) -> Array:
        """Return the pixels from which the wrapper computes `values`, with the channels last."""
        mean, std = np.array([self.normalization.mean, self.normalization.std], np.float32)
        pixels: Array = values * std + mean
        return pixels[..., bgr_order(len(mean))] if self.bgr else pixels


@dataclass(frozen=True)
class _Probe:
    processor: Processor
    channels: int

    def run(self, picture: Image.Image | Array) -> Array:
        """Return [height, width, channels]."""
        with explained_as("It fails", "onnxq gives it one picture alone."), unlogged():
            batch = np.asarray(self.processor(picture), np.float32)
        if batch.ndim != 4 or batch.shape[:2] != (1, self.channels):
            raise OnnxqError(
                f"It turns one picture into {list(batch.shape)}, and the model's input is "
                f"[1, {self.channels}, height, width]."
            )
        return batch.squeeze(0).transpose(1, 2, 0)

    def flat(self, size: Size, colour: int | Array) -> Array:
        pixels = np.full((size[1], size[0], self.channels), colour, np.uint8)
        is_picture = self.channels in (1, 3)
        return self.run(Image.fromarray(pixels.squeeze()) if is_picture else pixels)

    def size(self) -> flags.Size | None:
        """Return what a square becomes, or None if that depends on its size."""
        small, large = (self.flat(size, 0).shape for size in _SQUARES)
        return flags.Size(*small) if small == large else None

    def colours(self) -> _Colours:
        colour = np.resize(_COLOUR, self.channels)
        black, white, coloured = (self.flat(_SQUARES[0], x) for x in (0, WHITE, colour))
        # Padding is the same for black and for white, so this spot is inside the picture.
        spot = np.unravel_index((white - black).sum(axis=2).argmax(), black.shape[:2])
        offset, span = black[spot].astype(float), (white[spot] - black[spot]).astype(float)
        if (span > 0).all():
            std = WHITE / span
            # Six digits are what float32 leaves, and give the published figures back.
            mean, std = (
                tuple(float(f"{round(x, 4) + 0.0:.6g}") for x in (-offset * std).tolist()),
                tuple(float(f"{x:.6g}") for x in std),
            )
            for bgr in (False, True)[: 1 + (self.channels in (3, 4))]:
                colours = _Colours(Normalization(mean, std), bgr)
                if np.allclose(colours.undone(coloured[spot]), colour, atol=1):
                    return colours
        raise OnnxqError("It changes colours in a way that no mean and std describe.")
