"""The mean and standard deviation of pixels, from the flags and the source's config."""

import logging
from dataclasses import dataclass

from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

WHITE = 255
# Far outside any real normalization, and still well inside float32.
_SMALLEST_STD, _LARGEST_NUMBER = 1e-6, 1e6

Channels = tuple[float, ...]


@dataclass(frozen=True)
class Normalization:
    """A network sees `(pixel - mean) / std`, with pixels from 0 to 255."""

    mean: Channels
    std: Channels


def white_level(mean: Channels | None, std: Channels | None) -> int:
    """Return the value of a white pixel that the flags assume: 1 or 255."""
    means, stds = mean or (), std or ()
    if any(s < _SMALLEST_STD for s in stds):
        raise OnnxqError(f"--std is a divisor and must be above 0; got {_shown(stds)}.")
    if any(abs(number) > _LARGEST_NUMBER for number in means + stds):
        raise OnnxqError("--mean and --std are far too large for pixels from 0 to 255.")
    if all(abs(number) <= 1 for number in means + stds):
        return 1
    if all(m == 0 or abs(m) > 1 for m in means) and all(s >= 1 for s in stds):
        return WHITE
    given = [f"{flag} {_shown(v)}" for flag, v in (("--mean", mean), ("--std", std)) if v]
    raise OnnxqError(
        f"{' '.join(given)} mixes two scales. Give every figure for pixels from 0 to 1 "
        "(--mean 0.485 --std 0.229), or every figure for 0 to 255 (--mean 123.7 --std 58.4)."
    )


def choose_normalization(
    mean: Channels | None, std: Channels | None, config: Normalization | None, channels: int
) -> Normalization:
    """Return one figure for each channel. A flag wins over the config."""
    white = white_level(mean, std)
    if mean or std:
        logger.info("Taking --mean and --std as meant for pixels from 0 to %d.", white)
    elif config is None:
        logger.warning(
            "The source gives no mean and std, so pixels are only scaled to 0–1. "
            "If the model was trained otherwise, pass --mean and --std."
        )
    factor = WHITE / white
    default = config or Normalization((0.0,), (factor,))
    return Normalization(
        _per_channel(tuple(factor * m for m in mean) if mean else default.mean, channels, "--mean"),
        _per_channel(tuple(factor * s for s in std) if std else default.std, channels, "--std"),
    )


def _per_channel(numbers: Channels, channels: int, flag: str) -> Channels:
    if len(numbers) not in (1, channels):
        raise OnnxqError(
            f"The model's images have {channels} channel(s), but the {flag[2:]} has "
            f"{len(numbers)} numbers. Pass {flag} with one number, or one for each channel."
        )
    return numbers * (channels // len(numbers))


def _shown(numbers: Channels) -> str:
    return ",".join(f"{number:g}" for number in numbers)
