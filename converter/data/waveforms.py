"""Decoding a sound file, and refusing by name one that is damaged or too long."""

import io
import re
from functools import partial

import numpy as np

from onnxq.data.sound_headers import FLAC_FRAMES, Stream, streams_in
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError, import_extra
from onnxq.passes.core.graph import Array

SOUND_FORMATS = "WAV, FLAC, OGG, Opus, MP3 or AIFF"
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"),
    # libsndfile cannot decode these. They are listed so that they are refused, and not passed over.
    *(".m4a", ".aac", ".wma", ".amr"),
)
_MAX_BYTES = 2**28
# libsndfile reads what is left of a cut WAV, AIFF or Ogg file, and says so only in its log.
_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_CUT_PAGE = "Junk after the last page"
# A program that writes to a pipe cannot know the size, and puts about 2 or 4 GiB.
_UNKNOWN_SIZE = 0x7F000000
_BLOCK_FRAMES = 2**14

speech_library = partial(import_extra, extra="speech")


def waveform_of(file: Location, rate: int, shortest_s: float, longest_s: float) -> Array:
    """Return the mean of the channels as float32, at `rate` samples a second."""
    soundfile, name = speech_library("soundfile"), shown(file)
    content, parts, seconds = read_bytes(file, "the clip", _MAX_BYTES), list[Array](), 0.0
    try:
        for stream in streams_in(content):
            mono, own_rate = _decoded(stream, longest_s - seconds)
            if (seconds := seconds + len(mono) / own_rate) > longest_s:
                frames = stream.frames or soundfile.info(io.BytesIO(stream.content)).frames
                is_told = not parts and len(mono) <= frames < FLAC_FRAMES
                length = f"{frames / own_rate:.2f} s long, " if is_told else ""
                raise OnnxqError(
                    f"The clip {name} is {length}over the limit of {longest_s:g} s. "
                    "Split it, or remove it."
                )
            if not np.isfinite(mono).all():
                raise _damaged(name, "it holds NaN or infinity")
            is_ready = own_rate == rate
            parts += [mono if is_ready else speech_library("soxr").resample(mono, own_rate, rate)]
    except soundfile.LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise OnnxqError(
            f"The clip {name} is damaged, or is none of {SOUND_FORMATS}: {reason}. "
            "Convert, replace or remove it."
        ) from error
    except EOFError:
        raise _damaged(name, "it is cut off before the end that its header promises") from None
    if not seconds:
        raise _damaged(name, "it holds no sound")
    if seconds < shortest_s:
        raise OnnxqError(
            f"The clip {name} is {seconds:.3f} s long, under the limit of {shortest_s:g} s. "
            "Remove it."
        )
    return np.concatenate(parts)


def _decoded(stream: Stream, most_s: float) -> tuple[Array, int]:
    """Return the mean of the channels, to the end or to just past `most_s`, and its rate."""
    soundfile = speech_library("soundfile")

    class Unseekable(soundfile.SoundFile):  # type: ignore[misc, name-defined]
        def seekable(self) -> bool:
            """soundfile would seek after each read, which fails where the length is unknown."""
            return False

    blocks, count = [np.zeros(0, np.float32)], 0
    with Unseekable(io.BytesIO(stream.content)) as sound:
        sizes = (map(int, pair) for pair in _SHORT_CHUNK.findall(sound.extra_info))
        while (left := int(most_s * sound.samplerate) + 1 - count) > 0:
            to_stated_end = max((stream.frames or 0) - count, 0)
            size = min(left, to_stated_end or left, _BLOCK_FRAMES)
            try:
                block = sound.read(size, "float32", always_2d=True)
            except soundfile.LibsndfileError:
                if count != stream.frames:
                    raise
                break  # The header was right, and a tag follows the sound.
            if not len(block):
                is_short = any(found < promised < _UNKNOWN_SIZE for promised, found in sizes)
                if is_short or _CUT_PAGE in sound.extra_info:
                    raise EOFError
                break
            blocks.append(block.mean(axis=1))
            count += len(block)
        return np.concatenate(blocks), sound.samplerate


def _damaged(name: str, reason: str) -> OnnxqError:
    return OnnxqError(f"The clip {name} is damaged: {reason}. Replace or remove it.")
