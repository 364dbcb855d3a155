"""Both models' sound, as WAV files in data URLs."""

import io
import wave

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.reporting.samples.context import Context
from onnxq.analysis.reporting.samples.contrast import Answer, Contrast, Line
from onnxq.analysis.reporting.samples.pictures import data_url
from onnxq.passes.core.graph import Array

MOST_CLIPS = 3
_ASSUMED_RATE = 16_000
# 0.7 MB in the page: 16 s at 16 kHz, and 5 s at 48 kHz.
_MOST_SAMPLES = 2**18
_PEAK = 0.7 * np.iinfo(np.int16).max
# Of the original's peak. A wave that has blown up is clipped, so that the other can still be heard.
_MOST_LOUDER = 4


def clips(change: Change, context: Context) -> Contrast:
    rate, pair = context.sample_rate or _ASSUMED_RATE, (change.expected, change.actual)
    channel, start = _most_changed(*pair)
    parts = [x[channel : channel + 1, start : start + _MOST_SAMPLES].ravel() for x in pair]
    own, other = (float(np.abs(x).max(initial=0)) for x in parts)
    peak = min(max(own, other), _MOST_LOUDER * own or other) or 1

    def answer(whole: Array, part: Array) -> Answer:
        text = f"{whole.shape[1] / rate:.2f} s"
        if len(part) < whole.shape[1]:
            text = f"{start / rate:.1f} s to {(start + len(part)) / rate:.1f} s of {text}"
        sound = _wav_url(part.clip(-peak, peak) / np.float64(peak), rate) if part.size else None
        return Answer([Line(text)], sound=sound)

    note = f"{rate:,} Hz" if context.sample_rate else f"{rate:,} Hz is assumed"
    if len(pair[0]) > 1:
        note += f", channel {channel + 1} of {len(pair[0])}"
    legend = ("sound",) if context.sample_rate else ("sound", "rate")
    return Contrast(note, [*map(answer, pair, parts)], legend=legend)


def _most_changed(expected: Array, actual: Array) -> tuple[int, int]:
    """Return the channel and the start of the part with the most error."""
    if expected.shape != actual.shape or not expected.size:
        return 0, 0
    starts = np.arange(0, expected.shape[1], _MOST_SAMPLES)
    errors = np.add.reduceat(np.square(expected.astype(np.float64) - actual), starts, 1)
    channel, part = divmod(int(errors.argmax()), len(starts))
    return channel, max(min(int(starts[part]), expected.shape[1] - _MOST_SAMPLES), 0)


def _wav_url(samples: Array, rate: int) -> str:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, rate, len(samples), "NONE", ""))
        writer.writeframes((samples * _PEAK).round().astype(np.int16).tobytes())
    return data_url("audio/wav", file.getvalue())
