"""Whisper's log-mel spectrogram."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxq.passes.core.graph import Array

_HIGHEST_HZ = 8000
_POWER_FLOOR = 1e-10
_DECADES = 8
# Slaney's scale is linear up to this knee, and then takes 27 mels to grow 6.4 times.
_KNEE_HZ, _KNEE_MEL = 1000, 15
_GROWTH = np.log(6.4) / 27


def log_mel(waveform: Array, rate: int, mels: int, window: int, hop: int) -> Array:
    """Return float32 [mels, frames]. Frames are centred, and the last is dropped."""
    frames = sliding_window_view(np.pad(waveform, window // 2, "reflect"), window)[::hop][:-1]
    periodic_hann = np.hanning(window + 1)[:-1]
    power = np.abs(np.fft.rfft(frames * periodic_hann)) ** 2
    decades = np.log10(np.maximum(_filters(rate, mels, window) @ power.T, _POWER_FLOOR))
    return np.asarray(np.maximum(decades, decades.max() - _DECADES) / 4 + 1, np.float32)


@cache
def _filters(rate: int, mels: int, window: int) -> Array:
    """Return [mels, bins] triangles of equal area, evenly spaced in mels."""
    steps = np.linspace(0, _KNEE_MEL + np.log(_HIGHEST_HZ / _KNEE_HZ) / _GROWTH, mels + 2)
    corners = _KNEE_HZ * np.where(
        steps < _KNEE_MEL, steps / _KNEE_MEL, np.exp(_GROWTH * (steps - _KNEE_MEL))
    )
    bins = np.linspace(0, rate // 2, window // 2 + 1)
    triangles = sliding_window_view(corners, 3)
    return np.array([np.interp(bins, x, [0, 2 / (x[2] - x[0]), 0]) for x in triangles])
