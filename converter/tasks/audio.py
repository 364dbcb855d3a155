"""Models that give sound, judged by spectra, which no shift of phase changes."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from onnxq.passes.core.graph import Array, is_array
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.tasks.alignment import aligned_frames
from onnxq.tasks.metrics import decibels
from onnxq.tasks.probe import Probe, Run
from onnxq.tasks.task import Task, shares
from onnxq.tasks.verdict import Flaw

_WINDOW, _HOP, _BANDS = 1024, 256, 12
# Against the loudest band. Quieter ones cannot be heard beside it, and not even in a pause.
_MASKED_DB, _AUDIBLE_DB = -40.0, -70.0
# The share of a band's frames that are its quiet ones, and its loud ones.
_EXTREME = 0.2
# Twice the power. A voice's second take of the same sentences differs by less.
_MOST_SHIFT_DB = 3.0
# A wave swings about zero.
_MOST_OFFSET = 0.25
_MOST_CHANNELS = 2
_MATCH, _LEVELS = slice(0, 3 * _BANDS), slice(3 * _BANDS, None)


def is_waveform(values: Array) -> bool:
    """It may have a few channels or sources, on axes before its length. Stereo may come last."""
    values = _length_last(values)
    length = max(values.shape, default=0)
    is_lined = values.size == length or (
        values.shape[-1:] == (length,) and values.size < length**1.5
    )
    return values.dtype.kind in "fi" and length >= 2 * _WINDOW and is_lined


def _length_last(values: Array) -> Array:
    is_interleaved = values.ndim > 1 and values.shape[-1] <= _MOST_CHANNELS < values.shape[-2]
    return values.swapaxes(-1, -2) if is_interleaved else values


class Audio(Task):
    """An answer is [channels, samples]."""

    name = "audio"
    needs = f"an output of at least {2 * _WINDOW} samples of sound"
    units = "frames"
    has_agreement = has_fixed_shapes = False
    # The quality is the share of the spectra's variation that is kept: 20 dB and 6 dB.
    good, broken = 99.0, 75.0

    def __init__(self, output: str, is_generated: bool, is_named: bool) -> None:
        super().__init__(output, assumption=f"{output} is sound")
        self._is_generated, self.is_aligned = is_generated, not (is_generated or is_named)
        if is_generated:  # A voice's second take of a sentence has about 11 dB.
            self.good = 90.0

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name, output in probe.first.outputs.items():
            if (
                is_array(output, "fi")
                and is_waveform(output)
                and (is_named or _is_sound(probe, name))
            ):
                return cls(name, name in probe.free, is_named)
        return None

    def decode(self, run: Run) -> list[Array]:
        sound = np.atleast_2d(np.squeeze(_length_last(run.outputs[self.reads[0]])))
        clips = sound if len(sound) == run.batch.count > 1 else sound[None]
        clips = np.nan_to_num(clips.astype(np.float32), posinf=0, neginf=0)
        return list(clips.reshape(len(clips), math.prod(clips.shape[1:-1]), clips.shape[-1]))

    def tally_one(self, expected: Array, actual: Array) -> Array:
        """The columns: each band's sum, squares and noise, and then how far its levels moved."""
        tally = np.zeros((2, 5 * _BANDS))
        actual = actual if len(actual) == len(expected) else expected * 0
        powers = [(_spectrogram(x), _spectrogram(y)) for x, y in zip(expected, actual, strict=True)]
        peak = max((want.max(initial=0) for want, _ in powers), default=0) + 1e-30
        for want, got in (pair for pair in powers if len(pair[0])):
            first, second = (_levels(x / peak, _MASKED_DB) for x in (want, got))
            if self._is_generated or len(first) != len(second):
                first, second = aligned_frames(first, second, axis=0)
            sums = first.sum(0), np.square(first).sum(0), np.square(first - second).sum(0)
            shifts = _extremes(got / peak) - _extremes(want / peak)
            tally[:, _MATCH] += np.concatenate(sums), np.full(3 * _BANDS, len(first))
            tally[:, _LEVELS] += shifts * len(want), np.full(2 * _BANDS, len(want))
        return tally

    def quality(self, totals: Array) -> Array:
        mean, square, noise = np.split(shares(totals)[..., _MATCH], 3, -1)
        # A steady tone varies in no band, and a change of 1 dB is the least that can be heard.
        variation = np.maximum((square - mean**2).sum(-1), _BANDS)
        return np.asarray(1 - noise.sum(-1) / variation)

    agreement = quality

    def losses(self, tallies: Array) -> Array:
        """At the limits of good, hiss counts as much as a mismatch."""
        shifts = np.abs(shares(tallies)[:, _LEVELS]).max(1)
        hiss = shifts / _MOST_SHIFT_DB * (1 - self.good / 100)
        return np.asarray(np.nan_to_num(1 - self.quality(tallies) + hiss))

    def noise(self, totals: Array) -> float:
        return float(self.losses(totals[None])[0])

    def own_figures(self, totals: Array) -> dict[str, Any]:
        return {"centered_sqnr_db": self._decibels(totals)} if self._is_generated else {}

    def flaws(self, totals: Array) -> Iterator[Flaw]:
        shifts = np.nan_to_num(shares(totals)[_LEVELS])
        worst = int(np.abs(shifts).argmax())
        if abs(shift := shifts[worst]) > _MOST_SHIFT_DB:
            edges = [*_band_starts(), _WINDOW // 2]
            low, high = (200 * edges[worst % _BANDS + side] / _WINDOW for side in (0, 1))
            yield Flaw(
                "degraded",
                f"the {'quiet' if worst < _BANDS else 'loud'} moments are {abs(shift):.0f} dB "
                f"{'louder' if shift > 0 else 'quieter'} from {low:.0f}% to {high:.0f}% of the "
                f"highest pitch{', which is hiss or hum' if shift > 0 and worst < _BANDS else ''}",
            )

    def in_words(self, agreement: str, totals: Array) -> str:
        if (found := self._decibels(totals)) is None:
            return "the spectra are the original's"
        return f"the spectra match the original's with an SQNR of {found:.1f} dB"

    def criterion(self, quality: float) -> str:
        return (
            f"good takes {-10 * math.log10(1 - self.good / 100):.0f} dB or more, and each band's "
            f"quiet and loud moments within {_MOST_SHIFT_DB:g} dB of the original's"
        )

    def _decibels(self, totals: Array) -> float | None:
        return decibels(1, float(np.nan_to_num(1 - self.quality(totals))))


def _is_sound(probe: Probe, name: str) -> bool:
    """Scores and embeddings are as wide as their layer, and no value is like the one before."""
    output = probe.first.outputs[name]
    values = np.concatenate([_length_last(run.outputs[name]) for run in probe.runs], None)
    values = values[np.isfinite(values)].astype(np.float64)
    layers = (Layer(node) for node in probe.trail(name) if is_layer(node))
    is_wide = any(layer.weight and max(output.shape) in layer.weight_shape for layer in layers)
    if is_wide or not values.size or not (output.dtype.kind == "f" or output.dtype == np.int16):
        return False
    is_smooth = np.diff(values).var() < values.var()
    return name in probe.free or (is_smooth and abs(values.mean()) <= _MOST_OFFSET * values.std())


def _band_starts() -> Array:
    """The bands widen with the pitch."""
    return np.asarray(np.geomspace(16, 16 + _WINDOW // 2, _BANDS, endpoint=False) - 16, int)


def _spectrogram(waveform: Array) -> Array:
    """Return the power by [frame, band]."""
    if len(waveform) < _WINDOW:
        return np.zeros((0, _BANDS))
    windows = np.lib.stride_tricks.sliding_window_view(waveform, _WINDOW)[::_HOP]
    windows = windows - windows.mean(1, keepdims=True)  # An offset cannot be heard.
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))) ** 2
    return np.asarray(np.add.reduceat(power, _band_starts(), axis=1))


def _levels(power: Array, floor_db: float) -> Array:
    """Return decibels over the floor, so that silence is 0."""
    return np.asarray(10 * np.log10(power * 10 ** (-floor_db / 10) + 1))


def _extremes(power: Array) -> Array:
    """Return the level of each band's quiet frames, and then of its loud ones."""
    power = np.sort(power, axis=0) if len(power) else np.zeros((1, _BANDS))
    count = math.ceil(_EXTREME * len(power))
    quiet, loud = _levels(power[:count], _AUDIBLE_DB), _levels(power[-count:], _MASKED_DB)
    return np.concatenate([quiet.mean(0), loud.mean(0)])
