"""Views of the answers that can be put in words."""

import reprlib
from typing import Any

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.reporting.samples.context import Context
from onnxq.analysis.reporting.samples.contrast import (
    LONGEST_TEXT,
    MOST_LINES,
    Answer,
    Contrast,
    Line,
    bounded,
    shortened,
)
from onnxq.passes.core.graph import Array
from onnxq.tasks.classification import Classes
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.question_answering import Span

_TAGGED = 0.5
_NEIGHBOURS, _LONGEST_NEIGHBOUR = 3, 80


def classes(change: Change, context: Context) -> Contrast:
    pair = change.expected, change.actual
    return Contrast("", [Answer([Line(_class_at(answer, 0, context))]) for answer in pair])


def tokens(change: Change, context: Context) -> Contrast:
    expected, actual = change.expected, change.actual
    changed = np.flatnonzero(expected.best != actual.best)
    ids = _token_ids(change, context, with_padding=False)

    def name_of(place: int) -> str:
        if len(ids) != len(expected.best):
            return f"token {place + 1}"
        word = context.words(ids[place : place + 1])
        return f"token {place + 1} ({f'“{word}”' if word else f'id {ids[place]}'})"

    answers = [
        Answer([Line(f"{name_of(i)}: {_class_at(x, i, context)}") for i in changed[:MOST_LINES]])
        for x in (expected, actual)
    ]
    return Contrast(f"{len(changed)} of {len(expected.best)} tokens changed", answers)


def tags(change: Change, context: Context) -> Contrast:
    def answer(own: Array, other: Array, kind: str, when: str) -> Answer:
        given, lines = np.flatnonzero(own >= _TAGGED).tolist(), []
        for tag in sorted(given, key=lambda x: (other[x] >= _TAGGED, -own[x])):
            text = f"{context.class_name(tag)}, {own[tag]:.0%}"
            is_kept = other[tag] >= _TAGGED
            lines.append(
                Line(text) if is_kept else Line(f"{text} ({when} {other[tag]:.0%})", kind, kind)
            )
        return Answer(bounded(lines) or [Line("no tag")])

    expected, actual = change.expected, change.actual
    want, got = expected >= _TAGGED, actual >= _TAGGED
    note = f"{np.sum(want & ~got)} lost, {np.sum(got & ~want)} new, {np.sum(want & got)} kept"
    answers = [answer(expected, actual, "lost", "now"), answer(actual, expected, "new", "was")]
    return Contrast(note, answers)


def spans(change: Change, context: Context) -> Contrast:
    ids = _token_ids(change, context, with_padding=True)

    def answer(span: Span) -> Answer:
        words = context.words(ids[span.first : span.last + 1])
        place = f"tokens {span.first + 1} to {span.last + 1}, {span.probability_of(span):.0%}"
        return Answer([Line(f"“{words}”"), Line(place)] if words else [Line(place)])

    return Contrast("", [answer(change.expected), answer(change.actual)])


def places(change: Change, context: Context) -> Contrast:
    """A score is ranked among those of its query, if the samples have others of that."""
    peers = [peer.answers for peer in context.peers(change)]
    of_query = [x for x in peers if x[0].query and x[0].query == change.expected.query]
    rivals, answers = of_query or peers, []
    for side, own in enumerate((change.expected, change.actual)):
        place = 1 + sum(x[side].score > own.score for x in rivals)
        answers.append(Answer([Line(f"place {place}"), Line(f"score {own.score:.4g}")]))
    return Contrast(f"among {len(rivals) + 1} samples{' of its query' * bool(of_query)}", answers)


def neighbours(change: Change, context: Context) -> Contrast:
    peers, pair = context.peers(change), (change.expected, change.actual)
    cosines = [np.array([x.answers[side] @ pair[side] for x in peers]) for side in (0, 1)]
    nearest = [np.argsort(-x, kind="stable")[:_NEIGHBOURS].tolist() for x in cosines]

    def line(side: int, peer: int) -> Line:
        kind = "" if peer in nearest[1 - side] else ("lost", "new")[side]
        name = shortened(peers[peer].name, _LONGEST_NEIGHBOUR)
        return Line(f"{name} ({cosines[side][peer]:.3f})", kind, kind)

    answers = [Answer([line(side, peer) for peer in nearest[side]]) for side in (0, 1)]
    note = f"the two models' vectors have a cosine of {pair[0] @ pair[1]:.4f}"
    return Contrast(note, answers, legend=("neighbours",))


def anything(change: Change, context: Context) -> Contrast:
    return Contrast("", [Answer([Line(_described(x))]) for x in (change.expected, change.actual)])


def _token_ids(change: Change, context: Context, *, with_padding: bool) -> Array:
    run = context.run_of(change)
    if (ids := run.token_ids) is None or change.row >= len(ids):
        return np.zeros(0, int)
    return np.asarray(ids[change.row, ... if with_padding else run.real_in(ids)[change.row]])


def _class_at(answer: Classes, place: int, context: Context) -> str:
    best, confidence = answer.best[place], answer.confidence[place]
    if np.isnan(confidence):
        return "NaN"
    if isinstance(context.task, LanguageModel):
        name = f"“{word}”" if (word := context.words([best])) else f"id {best}"
    else:
        name = context.class_name(best)
    # A model that gives only its choice has a confidence of 1.
    return name + (f", {confidence:.0%}" if confidence < 1 else "")


def _described(answer: Any) -> str:
    """A user's own answer may be of any size, and its `repr` may fail."""
    brief = reprlib.Repr()
    brief.maxother = LONGEST_TEXT // 2
    with np.printoptions(threshold=16, precision=4):
        return shortened(answer if isinstance(answer, str) else brief.repr(answer))
