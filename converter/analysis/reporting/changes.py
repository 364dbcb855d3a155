"""The samples that changed most, with both models' answers side by side."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.reporting.pictures import colour_of, mask_url, picture_url, pixels_of
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.classification import Classes, Classification
from onnxq.tasks.detection import Detection
from onnxq.tasks.embedding import Embedding
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.overlap import overlaps
from onnxq.tasks.probe import Run
from onnxq.tasks.segmentation import Segmentation
from onnxq.tasks.task import Task
from onnxq.tasks.token_classification import TokenClassification

_MOST_BOXES, _MOST_LINES, _MOST_CLASSES, _LONGEST_TEXT = 40, 12, 4, 400
_SAME_IOU = 0.5


@dataclass(frozen=True)
class Line:
    text: str
    colour: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Box:
    place: list[float]
    """Left, top, width and height, in percent of the picture."""
    label: str
    is_alone: bool


@dataclass(frozen=True)
class Answer:
    lines: list[Line]
    boxes: list[Box] = field(default_factory=list)
    mask: str | None = None


Contrast = tuple[str, list[Answer]]
"""What differs, and the original's answer before the converted model's."""


@dataclass(frozen=True)
class ChangedSample:
    name: str
    picture: str | None
    aspect: float | None
    """The width over the height, if the answers are drawn."""
    note: str
    answers: list[Answer]


def changed_samples(scorer: Scorer, score: Score) -> Iterator[ChangedSample]:
    task = scorer.rubric.task
    for one in score.texts:
        answers = [Answer([Line(_shortened(one[side]))]) for side in ("original", "converted")]
        yield ChangedSample(_shortened(one["sample"]), None, None, "", answers)
    for change in [] if score.texts else score.changes:
        batch, row = change.batch, change.row
        run, pixels = scorer.rubric.run(batch, {}), pixels_of(batch, row)
        if row < len(batch.names):
            name = _shortened(batch.names[row])
        elif score.samples == len(scorer.batches) and not row:
            name = f"Sample {change.number + 1}"
        else:
            name = f"Batch {change.number + 1}, row {row + 1}"
        aspect = None
        if isinstance(task, Detection | Segmentation):
            height, width, *_ = (change.expected if pixels is None else pixels).shape
            aspect = width / height
        picture = None if pixels is None else picture_url(pixels)
        yield ChangedSample(name, picture, aspect, *_contrast(task, change, run))


def _contrast(task: Task, change: Change, run: Run) -> Contrast:
    pair = change.expected, change.actual
    if isinstance(task, Detection) and run.image_shape:
        size = run.image_shape[:0:-1]
        return "", [_boxes(*pair, size), _boxes(*pair[::-1], size)]
    if isinstance(task, Segmentation):
        return _masks(*pair)
    if isinstance(task, TokenClassification | LanguageModel):
        return _tokens(*pair, _token_ids(run, change.row))
    if isinstance(task, Classification):
        return "", [Answer([Line(_class_at(answer, 0))]) for answer in pair]
    if isinstance(task, Embedding):
        return f"cosine {pair[0] @ pair[1]:.4f}", []
    return "", [Answer([Line(_described(answer))]) for answer in pair]


def _boxes(boxes: Boxes, others: Boxes, size: tuple[int, ...]) -> Answer:
    with np.errstate(all="ignore"):
        is_near = overlaps(boxes.corners, others.corners) >= _SAME_IOU
        corners = np.nan_to_num(100 * boxes.corners / np.tile(size, 2)).clip(0, 100)
    is_alone = ~(is_near & (boxes.classes[:, None] == others.classes)).any(1)
    places = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).clip(0).round(1).tolist()
    drawn = [
        Box(places[i], f"{boxes.classes[i]:.0f} · {boxes.scores[i]:.2f}", bool(is_alone[i]))
        for i in np.argsort(-boxes.scores)[:_MOST_BOXES]
    ]
    text = f"{len(boxes)} box{'es' * (len(boxes) != 1)}"
    text += f", {is_alone.sum()} only here" if is_alone.any() else ""
    text += f" (the {_MOST_BOXES} surest are drawn)" if len(boxes) > _MOST_BOXES else ""
    return Answer([Line(text)], drawn)


def _masks(expected: Array, actual: Array) -> Contrast:
    changed = expected != actual
    classes, counts = np.unique([expected[changed], actual[changed]], return_counts=True)
    moved = sorted(classes[np.argsort(-counts)[:_MOST_CLASSES]].tolist())

    def answer(mask: Array) -> Answer:
        lines = [Line(f"class {n}: {np.mean(mask == n):.1%}", colour_of(n)) for n in moved]
        return Answer(lines, mask=mask_url(mask, changed))

    return f"{changed.sum():,} of {changed.size:,} pixels changed", [
        *map(answer, (expected, actual))
    ]


def _tokens(expected: Classes, actual: Classes, ids: list[int]) -> Contrast:
    changed = np.flatnonzero(expected.best != actual.best)
    has_ids = len(ids) == len(expected.best)
    names = {
        i: f"token {i + 1}" + (f" (id {ids[i]})" if has_ids else "") for i in changed[:_MOST_LINES]
    }
    answers = [
        Answer([Line(f"{name}: {_class_at(answer, i)}") for i, name in names.items()])
        for answer in (expected, actual)
    ]
    return f"{len(changed)} of {len(expected.best)} tokens changed", answers


def _token_ids(run: Run, row: int) -> list[int]:
    """Masks and segment numbers have the same form, but smaller values."""
    tables = [x for x in run.batch.feed.values() if is_array(x, "i") and x.ndim == 2 and x.size]
    ids = max(tables, key=np.max, default=np.empty((0, 0)))[row : row + 1]
    real = None if run.tokens is None else run.tokens[row : row + 1]
    return list(ids[real] if real is not None and real.shape == ids.shape else ids.ravel())


def _class_at(answer: Classes, place: int) -> str:
    best, confidence = answer.best[place], answer.confidence[place]
    if np.isnan(confidence):
        return "NaN"
    # A model that gives only its choice has a confidence of 1.
    return f"class {best}" + (f", {confidence:.0%}" if confidence < 1 else "")


def _described(answer: Any) -> str:
    """A user's own answer may be of any size, and its `repr` may fail."""
    brief = reprlib.Repr()
    brief.maxother = _LONGEST_TEXT // 2
    with np.printoptions(threshold=16, precision=4):
        return _shortened(answer if isinstance(answer, str) else brief.repr(answer))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
