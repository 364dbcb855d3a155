"""Both models' words, where they differ most."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxq.analysis.score import Change, Score
from onnxq.generation.generator import REPLY, Generator, tokens_of
from onnxq.tasks.classification import Classes

_SHOWN, _LEAD_TOKENS, _WRITTEN_TOKENS = 3, 24, 12


def with_texts(score: Score, generators: Callable[[bool], Generator] | None = None) -> Score:
    """`generators` opens the original, given True, or else the model that was scored."""
    changes = score.changes[:_SHOWN]
    if changes and isinstance(changes[0].expected, str):
        rows = [(_name_of(x), x.expected, x.actual) for x in changes]
    elif generators and (changes := [*filter(_has_other_token, changes)]):
        # One model at a time, since two large ones may not fit.
        leads, expected = zip(*_written(generators(True), changes), strict=True)
        _, actual = zip(*_written(generators(False), changes), strict=True)
        rows = [*zip(leads, expected, actual, strict=True)]
    else:
        return score
    keys = "sample", "original", "converted"
    return replace(score, texts=[dict(zip(keys, row, strict=True)) for row in rows])


def _name_of(change: Change) -> str:
    names = change.batch.names
    return names[change.row] if names else f"Sample {change.number + 1}"


def _has_other_token(change: Change) -> bool:
    expected, actual = change.expected, change.actual
    return isinstance(expected, Classes) and bool(np.any(expected.best != actual.best))


def _written(generator: Generator, changes: list[Change]) -> list[tuple[str, str]]:
    """Go on from the token that the original was surest of, of those that changed."""
    written = []
    for change in changes:
        feed, is_changed = change.batch.feed, change.expected.best != change.actual.best
        length = int(np.argmax(is_changed * change.expected.confidence)) + 1
        lead = generator.chain.text_of(tokens_of(feed)[0, :length][-_LEAD_TOKENS:])
        lead = f"{_name_of(change)} → {lead}" if REPLY in feed else f"…{lead}"
        written.append((lead, generator.continuation(feed, length, _WRITTEN_TOKENS)))
    return written
