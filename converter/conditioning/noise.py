"""Choosing channel factors by the rounding noise that they would leave.

A tensor has one step size, so a quiet channel beside a loud one gets few levels. Dividing each
channel by a factor evens them out, but widens the range of the weights that must undo it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxq.observation.ranges import ChannelProfile
from onnxq.passes.core.channel_groups import input_channels
from onnxq.passes.core.graph import Array, array_of
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.metadata import STEPS_PER_OCTAVE

_ACTIVATION_LEVELS = 255
_WEIGHT_LEVELS = 127
_SAMPLED_OUTPUTS = 128
# Short of 1, since a channel stretched to fill the range has no room for unseen values.
_STRENGTHS = (0.2, 0.35, 0.5, 0.65, 0.8)
# A channel that was nearly silent in calibration may not stay so.
_FAINTEST = 2.0**-8
_CEILING_MARGIN = 1.25


class Reader:
    """A layer that reads the channels, and how it spreads their noise and adds its own."""

    def __init__(self, layer: Layer, profile: ChannelProfile, weight_noise: float) -> None:
        assert layer.weight is not None
        groups, outputs, _ = layer.matrix_shape
        matrix = layer.as_matrix(array_of(layer.weight))
        weights = matrix.reshape(groups, outputs, input_channels(layer) // groups, -1)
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

    @property
    def factors(self) -> Array:
        return _factors(np.array(self.exponents))


def choose_factors(
    rounded: Sequence[ChannelProfile],
    readers: Sequence[Reader],
    ceilings: Sequence[tuple[ChannelProfile, float]] = (),
) -> Choice:
    """Return the factors with the least noise from the `rounded` tensors and `readers`' weights."""
    gains = np.mean([r.gains for r in readers], 0) if readers else np.ones(len(rounded[0].low))

    def noise(exponents: Array) -> float:
        factors = _factors(exponents)
        of_tensors = sum(_tensor_noise(profile, factors) @ gains for profile in rounded)
        return float(
            of_tensors * max(len(readers), 1) + sum(r.weight_noise(factors) for r in readers)
        )

    lowest = np.zeros(len(gains))
    for profile, ceiling in ceilings:
        lowest = np.maximum(lowest, np.minimum(_CEILING_MARGIN * profile.high / ceiling, 1))
    untouched = np.zeros(len(gains), int)
    shapes = (np.maximum(s / s.max(), lowest) for s in _candidates(rounded, gains))
    candidates = [untouched, *(np.round(np.log2(s) * STEPS_PER_OCTAVE).astype(int) for s in shapes)]
    noises = np.array([noise(exponents) for exponents in candidates])
    if not (np.isfinite(noises).all() and noises.all()):
        return Choice(untouched.tolist(), 0.0)
    return Choice(candidates[noises.argmin()].tolist(), 10 * np.log10(noises[0] / noises.min()))


def _candidates(rounded: Sequence[ChannelProfile], gains: Array) -> Iterator[Array]:
    reach = np.max([_relative(np.maximum(profile.high, -profile.low)) for profile in rounded], 0)
    weight = _relative(np.sqrt(gains))
    for strength in _STRENGTHS:
        yield reach**strength
        yield reach**strength / weight ** (1 - strength)


def _relative(sizes: Array) -> Array:
    return np.asarray(np.maximum(sizes / (sizes.max() or 1), _FAINTEST))


def _tensor_noise(profile: ChannelProfile, factors: Array) -> Array:
    step = ((profile.high / factors).max() - (profile.low / factors).min()) / _ACTIVATION_LEVELS
    # A channel far below one step rounds to zero, and loses no more than it had.
    return np.asarray(np.minimum((step * factors.astype(np.float64)) ** 2 / 12, profile.energy))


def _factors(exponents: Array) -> Array:
    return np.asarray(np.exp2(exponents / STEPS_PER_OCTAVE), np.float32)
