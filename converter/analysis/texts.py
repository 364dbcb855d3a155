"""Both models' words, where they differ most."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.score import Score
from onnxq.generation.chain import Chain
from onnxq.generation.generator import REPLY, Generator, tokens_of
from onnxq.generation.program import Runner
from onnxq.tasks.classification import Classes

_SHOWN, _LEAD_TOKENS, _WRITTEN_TOKENS = 3, 24, 12


def with_texts(score: Score, chain: Chain | None, generators: Iterable[Runner] | None) -> Score:
    """`generators` are the original and the model that was scored, each opened only when needed.

    Without them, a language model shows only its next token.
    """
    changes = score.changes[:_SHOWN]
    if changes and isinstance(changes[0].expected, str):
        rows = [(_name_of(x), x.expected, x.actual) for x in changes]
    elif chain and (changes := [*filter(_has_other_token, changes)]):
        leads = [_lead_of(change, chain) for change in changes]
        if generators:
            sides = [*map(partial(_continuations, changes=changes), generators)]
        else:
            pairs = ((x.expected.best[_place_in(x)], x.actual.best[_place_in(x)]) for x in changes)
            sides = [[chain.text_of([x]) for x in side] for side in zip(*pairs, strict=True)]
        rows = [*zip(leads, *sides, strict=True)]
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


def _place_in(change: Change) -> int:
    """Return that of the token that the original was surest of, of those that changed."""
    is_changed = change.expected.best != change.actual.best
    return int(np.argmax(is_changed * change.expected.confidence))


def _lead_of(change: Change, chain: Chain) -> str:
    lead = chain.text_of(tokens_of(change.batch.feed)[0, : _place_in(change) + 1][-_LEAD_TOKENS:])
    return f"{_name_of(change)} → {lead}" if REPLY in change.batch.feed else f"…{lead}"


def _continuations(generator: Runner, changes: list[Change]) -> list[str]:
    assert isinstance(generator, Generator)
    return [
        generator.continuation(x.batch.feed, _place_in(x) + 1, _WRITTEN_TOKENS) for x in changes
    ]
