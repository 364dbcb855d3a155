"""Decoding a sound file, and refusing by name one that is damaged or too long."""

import io
import re
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

SOUND_FORMATS = "WAV, FLAC, OGG, Opus, MP3 or AIFF"
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"),
    # libsndfile cannot decode these. They are listed so that they are refused, and not passed over.
    *(".m4a", ".aac", ".wma", ".amr"),
)
_MAX_REMOTE_BYTES = 2**28
# libsndfile reads what is left of a cut WAV, AIFF or Ogg file, and says so only in its log.
_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_CUT_PAGE = "Junk after the last page"
# A program that writes to a pipe cannot know the size, and puts about 2 or 4 GiB.
_UNKNOWN_SIZE = 0x7F000000
# The length of an MP3 may be an estimate from its bit rate.
_LEAST_SHARE = 0.98


def waveform_of(file: Location, rate: int, shortest_s: float, longest_s: float) -> Array:
    """Return the mean of the channels as float32, at `rate` samples a second."""
    soundfile, name = speech_library("soundfile"), shown(file)
    try:
        with _opened(file) as stream, soundfile.SoundFile(stream) as sound:
            if (seconds := sound.frames / sound.samplerate) > longest_s:
                raise OnnxqError(
                    f"The clip {name} is {seconds:.2f} s long, over the limit of {longest_s:g} s. "
                    "Split it, or remove it."
                )
            channels = sound.read(dtype="float32", always_2d=True)
            if _is_truncated(sound, len(channels)):
                raise _damaged(name, "it is cut off before the end that its header promises")
    except (soundfile.LibsndfileError, TypeError) as error:  # The latter for a headerless .raw.
        reason = getattr(error, "error_string", str(error)).removeprefix("Error : ").rstrip(".")
        raise OnnxqError(
            f"The clip {name} is damaged, or is none of {SOUND_FORMATS}: {reason}. "
            "Convert, replace or remove it."
        ) from error
    except OSError as error:
        raise OnnxqError(f"Cannot read the clip {name}: {error.strerror}.") from error
    if not len(channels):
        raise _damaged(name, "it holds no sound")
    if not np.isfinite(channels).all():
        raise _damaged(name, "it holds NaN or infinity")
    if seconds < shortest_s:
        raise OnnxqError(
            f"The clip {name} is {seconds:.3f} s long, under the limit of {shortest_s:g} s. "
            "Remove it."
        )
    mono = channels.mean(axis=1)
    if sound.samplerate == rate:
        return np.asarray(mono)
    return np.asarray(speech_library("soxr").resample(mono, sound.samplerate, rate))


def speech_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise OnnxqError(f"Speech needs {name}. Run `pip install 'onnxq[speech]'`.") from error


def _opened(file: Location) -> BinaryIO:
    if isinstance(file, Path):
        return file.open("rb")
    return io.BytesIO(read_bytes(file, "the clip", _MAX_REMOTE_BYTES))


def _is_truncated(sound: Any, frames: int) -> bool:
    sizes = (map(int, pair) for pair in _SHORT_CHUNK.findall(sound.extra_info))
    return (
        frames < _LEAST_SHARE * sound.frames
        or any(found < promised < _UNKNOWN_SIZE for promised, found in sizes)
        or _CUT_PAGE in sound.extra_info
    )


def _damaged(name: str, reason: str) -> OnnxqError:
    return OnnxqError(f"The clip {name} is damaged: {reason}. Replace or remove it.")
