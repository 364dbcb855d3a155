"""Detectors: boxes, each with a class and a score, and perhaps key points, an angle or a mask."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise
from typing import Self

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.errors import some_of
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.average_precision import AveragePrecision
from onnxq.tasks.detection.decoder import BoxDecoder
from onnxq.tasks.detection.detections import Detections
from onnxq.tasks.detection.layouts import LAYOUTS
from onnxq.tasks.detection.matching import PARTS, Matches, matches, paired_extras
from onnxq.tasks.detection.rows import Layout
from onnxq.tasks.probe import Probe, Run
from onnxq.tasks.task import LabelMeter, Pair, Task, balanced, shares
from onnxq.tasks.verdict import Flaw

# A list of finished boxes does not say how many classes there are.
_LISTED_CLASSES = 1024
_OCTAVES = 14
# The weight of about two sure boxes. A group with less shows too little to be called lost.
_TELLING_WEIGHT = 0.6
_LOST_SHARE = 0.3
# The strictest that mAP asks for.
_TIGHT_IOU = 0.95
_LEAST_AGREEMENT, _LEAST_SCORE_CHANGE = 85, 0.05


class Detection(Task):
    name = "detection"
    needs = f"an image input, and outputs in one of the layouts {', '.join(LAYOUTS)}"
    units = "boxes"
    measure = "the estimated share of the original's mAP that is left"
    is_aligned = False
    good, broken = 95.0, 70.0

    def __init__(self, name: str, probe: Probe, layout: Layout) -> None:
        self._decoder = BoxDecoder(probe, layout)
        parts, is_list = self._decoder.parts, name == "suppressed"
        held = zip(PARTS, (parts.points, parts.masks, parts.angles), strict=False)
        words = "".join(f", with {part}" for part, output in held if output)
        super().__init__(
            *self._decoder.reads, assumption=f"the outputs have the layout {name}{words}"
        )
        self.has_fixed_shapes, self.companions = not is_list, parts.reads
        widths = {
            "agreement": 1,
            "all": 1,
            "tight": 1,
            "scores": 3,
            "parts": len(PARTS),
            "sizes": _OCTAVES,
            "points": parts.point_shape[0],
            "classes": _LISTED_CLASSES if is_list else self._decoder.class_count,
        }
        bounds = pairwise([0, *accumulate(widths.values())])
        self._columns = {group: slice(*x) for group, x in zip(widths, bounds, strict=True)}
        """Where each group lies in a tally."""

    @classmethod
    def fit(cls, probe: Probe, is_named: bool, layout: str = "") -> Self | None:
        """Only a `layout` that is named is taken on its shapes alone."""
        if probe.first.image_shape is None:
            return None
        for name in [layout] if layout else LAYOUTS:
            if found := LAYOUTS[name](probe, bool(layout)):
                return cls(name, probe, found)
        return None

    def decode(self, run: Run) -> list[Detections]:
        is_readable = self.has_fixed_shapes or self._decoder.can_read(run)
        return self._decoder.decode(run) if is_readable else []

    def tally_one(self, expected: Detections, actual: Detections) -> Array:
        """Both models' boxes count, so that a new box is a loss too."""
        return self._tally(matches(expected, actual)) + self._tally(matches(actual, expected))

    def _tally(self, found: Matches) -> Array:
        boxes, matched = found.boxes, found.weights * found.is_paired
        kept = matched * np.prod([*found.parts.values()], 0)

        def by(groups: Array, count: int) -> Array:
            return np.array([np.bincount(groups % count, x, count) for x in (kept, found.weights)])

        areas = (boxes.corners[:, 2:] - boxes.corners[:, :2]).prod(1)
        octaves = np.log2(areas.clip(1, 4 ** (_OCTAVES - 1))).astype(int) // 2
        classes, (own, other) = self._columns["classes"], found.score_pairs
        groups = (
            [[found.agrees.sum()], [len(boxes)]],
            [[kept.sum()], [found.weights.sum()]],
            [[matched @ (found.ious >= _TIGHT_IOU)], [matched.sum()]],
            np.array([[own.sum(), own @ own, np.square(own - other).sum()], [len(own)] * 3]),
            [
                [(matched * found.parts.get(x, 1)).sum() for x in PARTS],
                [matched.sum()] * len(PARTS),
            ],
            by(octaves, _OCTAVES),
            matched @ found.points,
            by(boxes.classes, classes.stop - classes.start),
        )
        return np.concatenate(groups, 1)

    def unread(
        self, expected: Sequence[Detections], actual: Sequence[Detections]
    ) -> dict[str, Pair]:
        pairs = defaultdict(list)
        for extras in map(paired_extras, expected, actual):
            for name, pair in extras.items():
                is_table = name == self.reads[0]
                pairs[f"the rest of the columns of {name}" if is_table else name].append(pair)
        joined: dict[str, Array] = {name: np.concatenate(x, 1) for name, x in pairs.items()}
        return {name: (want, got) for name, (want, got) in joined.items() if len(want)}

    def quality(self, totals: Array) -> Array:
        """A lost box is missed from one side only, so the square is the share that is left."""
        classes = totals[..., self._columns["classes"]]
        return balanced(shares(classes) ** 2, classes[..., 1, :], _TELLING_WEIGHT)

    def losses(self, tallies: Array) -> Array:
        return super().losses(tallies[..., self._columns["all"]])

    def noise(self, totals: Array) -> float | None:
        """Most of the outputs describe the background, which nobody reads."""
        return 1 - shares(totals)[self._columns["all"]].item() if self.count(totals) else None

    def flaws(self, totals: Array) -> Iterator[Flaw]:
        yield from (Flaw("degraded", words) for words in self._lost(totals))
        # The quality is for a detector as loose as those of COCO. A precise one loses far more.
        if shares(totals)[self._columns["tight"]].item() < 0.5:
            yield Flaw("degraded", f"most have moved, to an IoU under {_TIGHT_IOU}")
        # mAP hardly feels these two, but whoever sets a threshold on the scores does.
        if 100 * self.agreement(totals) < _LEAST_AGREEMENT:
            yield Flaw("degraded", f"good takes an agreement of {_LEAST_AGREEMENT}% or more")
        mean, square, noise = shares(totals)[self._columns["scores"]]
        if noise > max((square - mean**2) / 2, _LEAST_SCORE_CHANGE**2):
            yield Flaw("degraded", "the scores change about as much as they vary from box to box")

    def in_words(self, agreement: str, totals: Array) -> str:
        words = (
            f"{agreement} of the boxes agree with the original in class and place, "
            f"counting all {self.count(totals):,.0f} that the two models find"
        )
        # Beside a good quality, it is `flaws` that names a loss.
        is_short = 100 * self.quality(totals) < self.good
        return "; ".join([*islice(self._lost(totals), 2 * bool(is_short)), words])

    def remark(self, agreement: float, quality: float) -> str:
        return ""

    def _lost(self, totals: Array) -> Iterator[str]:
        """Name what is lost throughout, which an average can hide."""

        def lost_in(group: str) -> list[int]:
            kept, weights = totals[:, self._columns[group]]
            is_telling = weights >= _TELLING_WEIGHT
            is_lost = is_telling & (kept < _LOST_SHARE * weights)
            return [] if (is_lost == is_telling).all() else np.flatnonzero(is_lost).tolist()

        if points := lost_in("points"):
            yield f"it has lost key point{'s' * (len(points) > 1)} {some_of([*map(str, points)])}"
        left = dict(zip(PARTS, 100 * shares(totals)[self._columns["parts"]] ** 2, strict=True))
        worst = min(left, key=left.__getitem__)
        if left[worst] < self.good:
            yield f"the {worst} keep only {int(left[worst])}% of their accuracy"
        if classes := lost_in("classes"):
            yield f"it has lost the boxes of {some_of([*map(self.card.class_name, classes)])}"
        if sizes := lost_in("sizes"):
            yield f"it has lost the boxes of {2 ** sizes[0]} to {2 ** (sizes[-1] + 1)} pixels"

    def label_meter(self, model_label: str) -> LabelMeter:
        return AveragePrecision()

    def brief(self, answer: Detections) -> Boxes:
        return answer.boxes(answer.shown)
