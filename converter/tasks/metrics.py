"""How far one tensor is from another, accumulated over samples in fixed memory."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from onnxq.passes.core.graph import Array

# The figure given where a ratio has no meaning: no signal, other shapes, or NaN.
WORST_DB = -100.0
_CHUNK = 2**18


@dataclass(frozen=True)
class Error:
    """The distance from a reference. `sqnr_db` is None when there is no error at all."""

    sqnr_db: float | None
    cosine: float
    mse: float
    mae: float
    max_abs: float

    @property
    def rank(self) -> float:
        """A sort key that puts the worst first."""
        return math.inf if self.sqnr_db is None else self.sqnr_db

    @property
    def in_words(self) -> str:
        return "exact" if self.sqnr_db is None else f"{self.sqnr_db:.1f} dB"


def listed(errors: Mapping[str, Error]) -> list[dict[str, Any]]:
    """Return the errors of named tensors, ready for JSON."""
    return [{"name": name, **asdict(error)} for name, error in errors.items()]


def decibels(signal: float, noise: float) -> float | None:
    """Return the ratio of two energies in dB, or None without noise."""
    if noise == 0:
        return None
    ratio = signal / noise
    return max(10 * math.log10(ratio), WORST_DB) if ratio > 0 else WORST_DB


class ErrorMeter:
    """Accumulates the error of one tensor. Places where the reference is not finite are skipped."""

    def __init__(self) -> None:
        self.count = 0
        self.non_finite = 0
        """Values that are NaN or infinite where the reference is finite."""
        self.skipped = 0
        """Values that are NaN or infinite in the reference."""
        self.compared = 0
        self.misshapen = 0
        """Samples whose shapes differ, as data-dependent ones may. All of such a one is noise."""
        self._signal = self._energy = self._noise = self._absolute = self._largest = 0.0

    def add(self, expected: Any, actual: Any) -> None:
        """Take one sample: arrays, or the lists and maps that some operators return."""
        want, got = flattened(expected), flattened(actual)
        if want.shape != got.shape:
            self.misshapen += 1
            want, got = (np.ones(x.shape) if x.dtype.kind in "OSU" else x for x in (want, got))
            want, got = (want, np.zeros(want.shape)) if want.any() else (np.zeros(got.shape), got)
        else:
            self.compared += 1
        if want.dtype.kind in "OSU":
            want, got = np.ones(want.shape), want == got
        want, got = want.ravel(), got.ravel()
        for start in range(0, want.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            self._add(want[part].astype(np.float64), got[part].astype(np.float64))

    def _add(self, want: Array, got: Array) -> None:
        if not (usable := np.isfinite(want) & np.isfinite(got)).all():
            self.non_finite += int(np.sum(np.isfinite(want) & ~usable))
            self.skipped += int(np.sum(~np.isfinite(want)))
            want, got = want[usable], got[usable]
        difference = np.abs(want - got)
        self.count += want.size
        # einsum, since BLAS threads would compete with the runtime's for the cores.
        self._signal += float(np.einsum("i,i", want, want))
        self._energy += float(np.einsum("i,i", got, got))
        self._noise += float(np.einsum("i,i", difference, difference))
        self._absolute += float(difference.sum())
        self._largest = max(self._largest, float(difference.max(initial=0)))

    def result_if_any(self) -> Error | None:
        """Return None if no sample came."""
        return self.result() if self.compared or self.misshapen else None

    def result(self) -> Error:
        is_broken = self.non_finite > 0 or (self.misshapen > 0 and self.compared == 0)
        norms = math.sqrt(self._signal) * math.sqrt(self._energy)
        dot = (self._signal + self._energy - self._noise) / 2
        return Error(
            sqnr_db=WORST_DB if is_broken else decibels(self._signal, self._noise),
            cosine=min(dot / norms, 1.0) if norms else float(not (self._noise or is_broken)),
            mse=self._noise / max(self.count, 1),
            mae=self._absolute / max(self.count, 1),
            max_abs=self._largest,
        )


def flattened(output: Any) -> Array:
    """Return an array, for the lists and maps that some operators return too."""
    if isinstance(output, dict):
        return np.array([output[key] for key in sorted(output)])
    if isinstance(output, list):
        return np.concatenate([flattened(item).ravel() for item in output] or [np.zeros(0)])
    return np.zeros(0) if output is None else np.asarray(output)
