"""Key points of one subject, as a heat map for each or as their coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Probe, Run, as_rows, is_named_like
from onnxq.tasks.task import Pair, Task

_NAMES = "landmark|key_?point|kpt|joint"
# A heat map is cold but for a spot, whose top is round where that of a mask is flat.
_MOST_WARM, _MOST_FLAT, _COLD = 0.1, 0.5, 0.15
# A peak under this share of the usual height is of a point that is not seen.
_SEEN = 0.2
# Of how far a point lies from its mean place, over the samples.
_IN_PLACE = 0.25


@dataclass(frozen=True)
class Points:
    places: Array
    """[points, 2]: x and y, as shares of a heat map or else as the model gives them."""
    heights: Array
    """Of each peak. For coordinates, [points, any values that follow x and y]."""
    maps: Array | None = None
    """[points, cells]"""


class Keypoints(Task):
    name = "keypoints"
    needs = (
        "a float output of heat maps, [rows, points, height, width], or of [rows, points, 2 or 3]"
    )
    units = "points"

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> "Keypoints | None":
        return _HeatMaps.fit(probe, is_named) or _Coordinates.fit(probe, is_named)

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of {self.count(totals):,.0f} points stay where the original has them"


class _HeatMaps(Keypoints):
    measure = "the agreement, where a small move counts less,"
    good, broken = 97.0, 70.0
    steady = slice(0)

    def __init__(self, probe: Probe, output: str, axis: int) -> None:
        super().__init__(output, assumption=f"{output} has a heat map for each point")
        self._axis = axis
        maps = np.concatenate([x.maps for run in probe.runs for x in self.decode(run)], None)
        peaks = np.concatenate([x.heights for run in probe.runs for x in self.decode(run)])
        self._cold, self._hot = float(np.median(maps)), float(np.quantile(peaks, 0.9))

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name, output in probe.steady(slice(0)).items():
            if output.ndim == 4 and output.size and np.sort(output.shape[1:])[1] > 3:
                axis = 3 if output.shape[1] == output.shape[2] != output.shape[3] else 1
                axis = 3 if output.shape[3] < min(output.shape[1:3]) else axis
                if is_named or (probe.first.image_shape and _are_heat_maps(probe, name, axis)):
                    return cls(probe, name, axis)
        return None

    def decode(self, run: Run) -> list[Points]:
        output = np.nan_to_num(np.moveaxis(run.outputs[self.reads[0]], self._axis, 1))
        height, width = output.shape[2:]
        maps = output.reshape(*output.shape[:2], height * width)
        places = (np.stack(np.divmod(maps.argmax(2), width)[::-1], 2) + 0.5) / [width, height]
        return list(map(Points, places, maps.max(2), maps))

    def tally_one(self, expected: Points, actual: Points) -> list[list[float]]:
        """The columns: peaks in the same cell, and the heat that is kept, less any change of it."""
        assert expected.maps is not None and actual.maps is not None
        own, new = expected.heights - self._cold, actual.heights - self._cold
        there = np.take_along_axis(expected.maps, actual.maps.argmax(1)[:, None], 1)[:, 0]
        is_seen = np.maximum(own, new) > _SEEN * (self._hot - self._cold)
        worth = np.maximum(own, new)[is_seen]
        lost = (expected.heights - there)[is_seen] + (own - new)[is_seen] ** 2 / worth
        stays = (expected.places == actual.places).all(1)[is_seen]
        return [[stays.sum(), np.maximum(worth - lost, 0).sum()], [len(worth), worth.sum()]]

    def brief(self, answer: Points) -> Points:
        is_seen = answer.heights - self._cold > _SEEN * (self._hot - self._cold)
        return Points(np.where(is_seen[:, None], answer.places, np.nan), answer.heights)


class _Coordinates(Keypoints):
    """Nothing tells the size of the subject, so a point's own variation is the yardstick."""

    measure = "the share of each point's variation that is kept"
    good, broken = 99.0, 84.0
    steady = slice(1, None)

    def __init__(self, probe: Probe, output: str, width: int) -> None:
        super().__init__(output, assumption=f"{output} has x and y for each point")
        self._width = width
        places = np.array([x.places for run in probe.runs for x in self.decode(run)])
        # One sample shows no variation but that from point to point.
        spread = places.var(0).sum(1) if len(places) > 1 else np.full(1, places.var())
        self._variation = np.maximum(spread, 1e-12 * np.square(places).mean() + 1e-30)

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name, output in probe.steady().items():
            if output.ndim < 2 or not output.size or (probe.is_series(name) and not is_named):
                continue
            is_listed = output.ndim > 2 and output.shape[-1] in (2, 3) and output.shape[-2] > 3
            is_sole = output[0].size in output.shape[1:] or output[0].size == np.prod(
                output.shape[-2:]
            )
            is_told = is_named or is_named_like(name, _NAMES)
            if (
                is_sole
                and is_listed
                and (is_told or (probe.first.image_shape and probe.last_step(name) != "Softmax"))
            ):
                return cls(probe, name, output.shape[-1])
            if is_sole and is_told and not output[0].size % 2:
                return cls(probe, name, 2)
        return None

    def decode(self, run: Run) -> list[Points]:
        output = as_rows(np.nan_to_num(run.outputs[self.reads[0]].astype(np.float64)))
        points = output.reshape(len(output), output.shape[1] // self._width, self._width)
        return list(map(Points, points[..., :2], points[..., 2:]))

    def tally_one(self, expected: Points, actual: Points) -> list[list[float]]:
        moved = np.square(expected.places - actual.places).sum(1) / self._variation
        kept = [np.sum(moved <= _IN_PLACE**2), np.sum(1 - np.minimum(moved, 1))]
        return [kept, [len(moved)] * 2]

    def unread(self, expected: Sequence[Points], actual: Sequence[Points]) -> dict[str, Pair]:
        want, got = (as_rows(np.array([x.heights for x in side])) for side in (expected, actual))
        return {"the third value of each point": (want, got)}

    def remark(self, agreement: float, quality: float) -> str:
        return ", but they have moved" if quality < self.good <= agreement else ""


def _are_heat_maps(probe: Probe, name: str, axis: int) -> bool:
    """Of class scores, some channel is high at every pixel. Features are warm in wide areas."""
    outputs = (np.moveaxis(run.outputs[name], axis, 1) for run in probe.runs)
    maps = [one for output in outputs for one in as_rows(output.reshape(-1, *output.shape[2:]))]
    peaks = np.array([one.max() for one in maps])
    usual = np.quantile(peaks, 0.9)
    seen = [one / peak for one, peak in zip(maps, peaks, strict=True) if peak > _SEEN * usual > 0]
    if len(seen) < _SEEN * len(maps):
        return False
    warm, hot = (np.array([np.mean(one > level) for one in seen]) for level in (0.5, 0.9))
    coldest = np.quantile([np.abs(one).mean() for one in seen], 0.9)
    is_spot = np.quantile(warm, 0.9) < _MOST_WARM and np.median(hot / warm) <= _MOST_FLAT
    # A Relu makes features as sparse, and nobody reads their peaks.
    return bool(is_spot and coldest < _COLD) and probe.last_step(name) != "Relu"
