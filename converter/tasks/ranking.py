"""Rerankers: one score for each sample, which is used by its order among others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Probe, Run
from onnxq.tasks.task import Task


@dataclass(frozen=True)
class Ranked:
    score: float
    query: bytes | None
    """The tokens of its first text, if it has two."""


class Ranking(Task):
    name = "ranking"
    needs = "a float output with one score for each row"
    units = "pairs of scores"
    measure = "the agreement, where close calls count less,"
    # With normal scores and noise, this is their correlation: 17 dB and 6 dB.
    good, broken = 99.0, 90.0
    block = 512

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name in (n for n, x in probe.floats.items() if 0 < x.size == len(np.atleast_1d(x))):
            queries = [x for run in probe.runs for x in _queries(run, np.size(run.outputs[name]))]
            has_pairs = all(queries)
            if is_named or has_pairs:
                task = cls(name, assumption=f"{name} is used to order the samples")
                # The score may be a quantity, or be cut at a threshold.
                task.is_guess = not is_named or (not has_pairs and probe.card.task == cls.name)
                return task
        return None

    def decode(self, run: Run) -> list[Ranked]:
        scores = np.nan_to_num(np.ravel(run.outputs[self.reads[0]])).tolist()
        return list(map(Ranked, scores, _queries(run, len(scores))))

    def tally(self, expected: Sequence[Ranked], actual: Sequence[Ranked]) -> Array:
        """The columns: pairs in order, and the original's gaps, less those that are turned."""
        want, got = (np.array([x.score for x in side]) for side in (expected, actual))
        gaps, signs = want[:, None] - want, np.sign(got[:, None] - got)
        queries = np.array([hash(x.query) for x in expected])
        are_rivals = (queries[:, None] == queries) & (gaps != 0)
        # A few samples of a long file seldom share a query.
        if 2 * are_rivals.any(1).sum() < len(want):
            are_rivals = gaps != 0
        kept, there = (np.sign(gaps) == signs, gaps * signs), (are_rivals, np.abs(gaps))
        return np.asarray(np.einsum("skij,ij->isk", np.array([kept, there]), are_rivals / 2))

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of {self.count(totals):,.0f} {self.units} keep the original's order"


def _queries(run: Run, count: int) -> list[bytes | None]:
    """The token that ends a row's last text also ends its first."""
    if (ids := run.token_ids) is None or len(ids) != count:
        return [None] * count
    queries: list[bytes | None] = []
    for row, real in zip(ids, run.real_in(ids), strict=True):
        tokens = row[real]
        ends = np.flatnonzero(tokens == tokens[-1:])
        # Without a mask, the last token may be padding, which no other text follows.
        has_two = len(ends) > 1 and 0 < ends[0] < len(tokens) - len(ends)
        queries.append(tokens[: ends[0]].tobytes() if has_two else None)
    return queries
