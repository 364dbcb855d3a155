"""The error of one output, counting only what is signal in it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxq.passes.core.graph import Array, is_op
from onnxq.passes.core.masks import MASK_LEVEL
from onnxq.tasks.alignment import aligned_frames
from onnxq.tasks.audio import is_waveform
from onnxq.tasks.channels import CenteredMeter, ChangeMeter
from onnxq.tasks.evidence import spike_height
from onnxq.tasks.metrics import WORST_DB, ErrorMeter, flattened
from onnxq.tasks.probe import Probe

_CHOOSING_OPS = ("Equal", "Gather", "GatherElements", "GatherND", "Greater", "Less", "TopK")
# A probability that moves less is not lost, however little it varies. The same share of the
# highest spike is silence.
_LEAST_PROBABILITY = 0.02
_SAMPLED_VALUES = 2**15
_INDEX_OPS = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero")


@dataclass(frozen=True)
class OutputKind:
    is_index: bool
    """Whether its numbers name things, so that they are equal or not, but never close."""
    is_unordered: bool
    """Whether they are the best few, among which a near tie changes only the order."""
    channel_axis: int
    has_free_length: bool
    is_sound: bool
    """Whether it is a waveform of a free length, whose values pair with none of another's."""
    is_unit: bool
    silence: float
    """The variation under which a channel is silent, where that can be told."""


def output_kinds(probe: Probe) -> dict[str, OutputKind]:
    return {
        name: OutputKind(
            is_index=_is_index(probe, name),
            is_unordered=name in probe.free or any(x.op_type == "TopK" for x in probe.trail(name)),
            channel_axis=_channel_axis(probe, name),
            has_free_length=name in probe.free,
            is_sound=name in probe.free and is_waveform(flattened(output)),
            is_unit=name in probe.floats and probe.is_unit(name),
            silence=_silence(probe, name),
        )
        for name, output in probe.first.outputs.items()
    }


class OutputMeter:
    def __init__(self, kind: OutputKind) -> None:
        self.kind, self.errors = kind, ErrorMeter()
        self.centered, self.changes = CenteredMeter(kind.silence), ChangeMeter(kind.silence)
        self._noises_so_far: list[float] = []
        self._across: dict[int, CenteredMeter] = defaultdict(CenteredMeter)
        """The other axes, each taken as if it had the channels."""

    def add(self, expected: Any, actual: Any, tokens: Array | None) -> None:
        want, got = flattened(expected), flattened(actual)
        is_alike = want.shape == got.shape
        if is_alike and tokens is not None and want.shape[:2] == tokens.shape:
            want, got = want[tokens], got[tokens]
        if self.kind.is_index:
            self.errors.add(*_as_hits(want, got, is_unordered=False))
            want, got = _as_hits(want, got, self.kind.is_unordered)
        else:
            if is_alike and (is_hidden := _hidden(want, got)).any():
                want, got = np.where(is_hidden, -np.inf, want), np.where(is_hidden, -np.inf, got)
            self.errors.add(want, got)
        self._noises_so_far.append(self.errors.result().mse * self.errors.count)
        if self.kind.is_sound:
            return
        if want.shape != got.shape or (self.kind.has_free_length and not self.kind.is_index):
            want, got = aligned_frames(want, got)
        elif want.size:
            for axis in {*range(1, want.ndim)} - {self.kind.channel_axis % max(want.ndim, 1)}:
                if want.shape[axis] > 1:
                    self._across[axis].add(_sampled(want, axis), _sampled(got, axis))
            rows = len(want) if want.ndim > 2 else 0
            want, got = (_by_channel(x, self.kind.channel_axis) for x in (want, got))
            if rows:
                self.changes.add(*(x.reshape(rows, -1, x.shape[1]) for x in (want, got)))
        self.centered.add(want, got)

    @property
    def noises(self) -> Array:
        """The summed squared error of each batch."""
        return np.diff([0, *self._noises_so_far])

    @property
    def is_negligible(self) -> bool:
        """Tell whether it holds probabilities, of which none has moved much."""
        return self.kind.is_unit and self.errors.result().max_abs < _LEAST_PROBABILITY

    def lost(self) -> Iterator[tuple[str, list[int]]]:
        """Yield what the places along an axis are called, and those of them that are lost."""
        least = _LEAST_PROBABILITY if self.kind.is_unit else self.kind.silence
        yield "channel", self.centered.lost(least)
        for axis, meter in self._across.items():
            yield f"axis {axis}'s place", meter.lost(least)

    def centered_sqnr_db(self) -> float:
        return WORST_DB if self.errors.non_finite else self.centered.result()


def _by_channel(values: Array, axis: int) -> Array:
    if values.ndim < 2:
        return values.reshape(-1, 1)
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def _sampled(values: Array, axis: int) -> Array:
    """Return [values, places along the axis], of a large output only from some of its lines."""
    lines = np.moveaxis(values, axis, -1)
    step = [slice(None)] * lines.ndim
    step[int(np.argmax(lines.shape[:-1]))] = slice(None, None, values.size // _SAMPLED_VALUES + 1)
    return lines[tuple(step)].reshape(-1, values.shape[axis])


def _as_hits(want: Array, got: Array, is_unordered: bool) -> tuple[Array, Array]:
    """Return ones, and flags for where the indices are equal. Lists of two lengths are sets."""
    if want.shape == got.shape:
        if is_unordered and want.ndim and want.dtype.kind in "iu":
            rows = zip(*(x.reshape(-1, max(x.shape[-1], 1)) for x in (want, got)), strict=True)
            return np.ones(want.size), np.array([np.isin(*row) for row in rows], np.float64).ravel()
        return np.ones(want.size), (want == got).ravel().astype(np.float64)
    hits = np.concatenate([np.isin(want, got).ravel(), np.isin(got, want).ravel()])
    return np.ones(hits.size), hits.astype(np.float64)


def _hidden(want: Array, got: Array) -> Array:
    """Flag where both hold a mask's huge value, which would pass for a strong signal."""
    if want.dtype.kind != "f" or want.min(initial=0) > MASK_LEVEL:
        return np.zeros((), bool)
    if (lowest := np.min(want, initial=0, where=np.isfinite(want))) > MASK_LEVEL:
        return np.zeros((), bool)
    is_mask = (want <= MASK_LEVEL) & np.isfinite(want)
    others = np.abs(want[~is_mask & np.isfinite(want)])
    stands_apart = others.max(initial=0) < -want[is_mask].max() / 10
    # With nothing beside them, they may be a quantity, such as a depth under the sea.
    is_constant = others.size or want[is_mask].max() == lowest
    return np.asarray(is_mask & (got <= MASK_LEVEL) & bool(stands_apart and is_constant))


def _is_index(probe: Probe, name: str) -> bool:
    output = flattened(probe.first.outputs[name])
    if output.dtype.kind in "OSUb":
        return True
    if probe.last_step(name) in _INDEX_OPS:
        return True
    # Narrower integers are pixels and sound, and a rounded float is a quantity.
    steps = {node.op_type for node in probe.trail(name)}
    is_rounded = "Cast" in steps and steps.isdisjoint((*_INDEX_OPS, *_CHOOSING_OPS))
    return output.dtype.kind in "iu" and output.dtype.itemsize >= 4 and not is_rounded


def _silence(probe: Probe, name: str) -> float:
    if name not in probe.floats or probe.floats[name].ndim < 2:
        return 0.0
    axis, outputs = _channel_axis(probe, name), (run.outputs[name] for run in probe.runs)
    rows = [_sampled(x, axis) for x in outputs if x.size and x.ndim == probe.floats[name].ndim]
    is_alike = len({x.shape[1] for x in rows}) == 1
    return _LEAST_PROBABILITY * spike_height(np.concatenate(rows)) if is_alike else 0.0


def _channel_axis(probe: Probe, name: str) -> int:
    shape, trail = np.shape(flattened(probe.first.outputs[name])), probe.trail(name)
    if len(shape) <= 2 or not trail or (is_op(trail[-1], "MatMul", "Gemm") and len(shape) == 3):
        return -1
    is_turned = any(is_op(node, "Transpose", "Reshape") for node in trail)
    is_direct = is_op(trail[-1], "Conv", "ConvTranspose") and not is_turned
    return 1 if is_direct or shape[1] < shape[-1] else -1
