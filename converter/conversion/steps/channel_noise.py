"""Choosing channel factors by the rounding noise that they would leave.

A tensor has one step size, so a quiet channel beside a loud one gets few levels. Dividing each
channel by a factor evens them out, but widens the range of the weights that must undo it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxq.conversion.calibration.ranges import ChannelProfile
from onnxq.passes.core.channel_groups import input_channels
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.metadata import STEPS_PER_OCTAVE, factors_of

_ACTIVATION_LEVELS = 255
_WEIGHT_LEVELS = 127
_SAMPLED_OUTPUTS = 128
_STRENGTHS = (0.35, 0.5, 0.65, 0.8, 1.0)
# Channels below the floor are stretched only as far as those at it.
_FLOOR_PERCENTILES = (0, 15, 50, 90, 99)
_FOLDS = (slice(0, None, 2), slice(1, None, 2))
# A channel that was nearly silent in calibration may not stay so.
_FAINTEST = 2.0**-8
_STORED_ERROR = 0.007


class Reader:
    """A layer that reads the channels, and how it spreads their noise and adds its own."""

    def __init__(self, layer: Layer, profile: ChannelProfile, weight_noise: float) -> None:
        groups, outputs, _ = layer.matrix_shape
        weights = layer.read_matrix().reshape(groups, outputs, input_channels(layer) // groups, -1)
        sampled = weights[:, :: -(-outputs // _SAMPLED_OUTPUTS)]
        self._peaks = np.abs(sampled).max(-1)
        self._energy = profile.energy
        gains = np.einsum("gock,gock->gc", weights, weights).ravel().astype(np.float64)
        signal = float(gains @ self._energy) or 1.0
        self.gains: Array = gains / signal
        """The share of the layer's output energy that a unit of noise in each channel becomes."""
        taps = weights.shape[-1] * outputs / sampled.shape[1]
        self._noise_per_peak = weight_noise * taps / (12 * _WEIGHT_LEVELS**2 * signal)

    def weight_noise(self, factors: Array) -> float:
        groups = len(self._peaks)
        peaks = (self._peaks * factors.reshape(groups, 1, -1)).max(-1).astype(np.float64)
        energy = (self._energy / factors**2).reshape(groups, -1).sum(-1)
        return float(self._noise_per_peak * (peaks**2).sum(-1) @ energy)


@dataclass(frozen=True)
class Choice:
    exponents: list[int]
    """Each factor is 2 to the power of its exponent over `STEPS_PER_OCTAVE`."""
    gain_db: float


@dataclass(frozen=True)
class Rounded:
    profile: ChannelProfile
    is_dynamic: bool
    levels: float = _ACTIVATION_LEVELS

    def noise(self, factors: Array, unseen: slice) -> Array:
        """Return each channel's noise on the `unseen` runs, which did not shape `factors`."""
        profile = self.profile
        depths, heights = ((side / factors).max(1) for side in (profile.depths, profile.heights))
        if self.is_dynamic:
            square_span = np.mean(np.square((depths + heights)[unseen], dtype=np.float64))
        else:
            square_span = np.square(depths.max() + heights.max(), dtype=np.float64)
        uniform = square_span * np.square(factors / self.levels) / 12
        # A channel far below one step rounds to zero, and loses no more than it had.
        return np.asarray(np.minimum(uniform, profile.energy))


def choose_factors(
    rounded: Sequence[Rounded], readers: Sequence[Reader], *, as_integers: bool = False
) -> Choice:
    """Return the factors with the least noise from the `rounded` tensors and `readers`' weights.

    Channels that fire rarely look quiet in a few samples, and stretching them ruins the range on
    the next. So each recipe is fitted on one half of the runs and scored on the other.
    With `as_integers`, an integer kernel is to multiply by the factors.
    """
    channels = len(rounded[0].profile.energy)
    untouched = Choice([0] * channels, 0.0)
    if min(len(tensor.profile.heights) for tensor in rounded) < len(_FOLDS):
        return untouched
    gains = np.sum([reader.gains for reader in readers], 0) if readers else np.ones(channels)
    recipes = [_recipes(rounded, runs, gains) for runs in (slice(None), *_FOLDS)]
    finals, *by_half = [[*map(_storable, x)] for x in recipes] if as_integers else recipes
    noises = np.array([sum(r.weight_noise(factors_of(x)) for r in readers) for x in finals], float)
    for fitted, unseen in zip(by_half, reversed(_FOLDS), strict=True):
        for index, exponents in enumerate(fitted):
            noise = sum(tensor.noise(factors_of(exponents), unseen) @ gains for tensor in rounded)
            noises[index] += noise / len(_FOLDS)
    if not (np.isfinite(noises).all() and noises.all()):
        return untouched
    return Choice(finals[noises.argmin()].tolist(), 10 * np.log10(noises[0] / noises.min()))


def _recipes(rounded: Sequence[Rounded], runs: slice, gains: Array) -> list[Array]:
    """Return each recipe's exponents, as fitted on `runs`. The first changes nothing."""
    peaks = [np.maximum(x.profile.depths[runs], x.profile.heights[runs]).max(0) for x in rounded]
    reach = np.max([_relative(peak) for peak in peaks], 0)
    weight = _relative(np.sqrt(gains))
    shapes = [np.ones(len(gains))]
    for floor in np.percentile(reach, _FLOOR_PERCENTILES):
        for strength in _STRENGTHS:
            shapes.append(np.maximum(reach, floor) ** strength)
            if strength < 1:
                shapes.append(shapes[-1] / weight ** (1 - strength))
    octaves = (np.log2(shape / shape.max()) for shape in shapes)
    return [np.round(octave * STEPS_PER_OCTAVE).astype(int) for octave in octaves]


def _storable(exponents: Array) -> Array:
    """Round up to the factors that uint8 holds well, in steps of a 255th of the largest."""
    points = _ACTIVATION_LEVELS * factors_of(tried := np.arange(-8 * STEPS_PER_OCTAVE, 1))
    held = tried[np.abs(np.rint(points) / points - 1) < _STORED_ERROR]
    return np.asarray(held[np.searchsorted(held, exponents)])


def _relative(sizes: Array) -> Array:
    return np.asarray(np.maximum(sizes / (sizes.max() or 1), _FAINTEST))
