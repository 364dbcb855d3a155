"""Which samples of which heads are shown, and in which view."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.heads import HeadScore
from onnxq.analysis.reporting.samples import boxes, maps, sound, words
from onnxq.analysis.reporting.samples.context import Context
from onnxq.analysis.reporting.samples.contrast import Answer, Contrast, Line, shortened
from onnxq.analysis.reporting.samples.pictures import picture_url, pixels_of
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.io.load import LoadedModel
from onnxq.tasks.audio import Audio
from onnxq.tasks.classification import Classification
from onnxq.tasks.detection.task import Detection
from onnxq.tasks.embedding import Embedding
from onnxq.tasks.keypoints import Keypoints
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.multi_label import MultiLabel
from onnxq.tasks.question_answering import QuestionAnswering
from onnxq.tasks.ranking import Ranking
from onnxq.tasks.segmentation import Segmentation
from onnxq.tasks.task import Task
from onnxq.tasks.token_classification import TokenClassification

_MOST_SAMPLES, _MOST_HEADS = 6, 12
_VIEWS: dict[type, Callable[[Change, Context], Contrast]] = {
    Audio: sound.clips,
    Classification: words.classes,
    Detection: boxes.boxes,
    Embedding: words.neighbours,
    Keypoints: maps.key_points,
    LanguageModel: words.tokens,
    MultiLabel: words.tags,
    QuestionAnswering: words.spans,
    Ranking: words.places,
    Segmentation: maps.masks,
    TokenClassification: words.tokens,
    Task: words.anything,
}


@dataclass(frozen=True)
class ChangedSample:
    name: str
    picture: str | None
    contrast: Contrast


@dataclass(frozen=True)
class ChangedHead:
    task: Task
    samples: list[ChangedSample]

    @property
    def legend(self) -> set[str]:
        return {key for sample in self.samples for key in sample.contrast.legend}


def deciding_first(score: Score) -> list[HeadScore]:
    return sorted(score.head_scores, key=lambda head: head.rank)


def changed_heads(
    scorer: Scorer, score: Score, converted: LoadedModel, tokenizer: str | None = None
) -> Iterator[ChangedHead]:
    """The heads share a fixed number of samples, but each gets one at least."""
    heads = [head for head in deciding_first(score) if head.changes][:_MOST_HEADS]
    for head in heads:
        context = Context(head.task, scorer, converted, tokenizer)
        if score.texts and head.task is scorer.rubric.task:
            samples = [*map(_of_texts, score.texts)]
        else:
            most = sound.MOST_CLIPS if isinstance(head.task, Audio) else _MOST_SAMPLES
            samples = [_of_change(x, context) for x in head.changes[: math.ceil(most / len(heads))]]
        yield ChangedHead(head.task, samples)


def _of_texts(texts: dict[str, str]) -> ChangedSample:
    answers = [Answer([Line(shortened(texts[side]))]) for side in ("original", "converted")]
    return ChangedSample(shortened(texts["sample"]), None, Contrast("", answers))


def _of_change(change: Change, context: Context) -> ChangedSample:
    view = next(_VIEWS[kind] for kind in type(context.task).__mro__ if kind in _VIEWS)
    with np.errstate(all="ignore"):
        contrast = view(change, context)
    pixels = pixels_of(change.batch, change.row)
    name = context.name_of(change.batch, change.number, change.row)
    return ChangedSample(name, None if pixels is None else picture_url(pixels), contrast)
