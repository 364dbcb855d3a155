"""Language models: the probabilities of the next token, at each position of a text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.data.inputs import input_specs
from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.classification import Classes
from onnxq.tasks.probe import Probe, Run, is_named_like
from onnxq.tasks.task import LabelMeter, Task, shares
from onnxq.tasks.verdict import Flaw

_TOKEN_INPUTS = ("input_ids", "ids", "tokens")
_CACHES = "^present|past|attentions"
# A table may be padded to a round size that the output layer lacks.
_MOST_PADDING = 0.02
# No tagger has so many classes, and no hidden state is so wide.
_LEAST_VOCABULARY, _LEAST_UNNAMED_VOCABULARY = 256, 20_000
# In nats. It keeps the perplexity of a model that gives NaN or infinity a number.
_MOST_SURPRISE = 50.0
# On so many tokens, chance moves the perplexity of a good model by about 1%.
_MOST_RISE, _TELLING_TOKENS = 0.05, 1000


@dataclass(frozen=True)
class Predictions:
    """Those of one row, at each of its real tokens."""

    log_probs: Array
    """[positions, vocabulary]"""
    tokens: Array | None
    """Those that were read, if the model reads nothing else."""

    @property
    def best(self) -> Array:
        return np.asarray(np.where(np.isnan(self.log_probs[:, 0]), -1, self.log_probs.argmax(1)))


class LanguageModel(Task):
    name = "language-model"
    needs = "a float output of [rows, tokens, vocabulary]"
    units = "top tokens"
    needs_labels = False
    # The quality is exp(-KL), about the ratio of the perplexities. These are KLs of 0.04 and 0.5.
    good, broken = 96.0, 60.0

    def __init__(self, logits: str, others: Sequence[str] = ()) -> None:
        super().__init__(logits)
        self.caches = self.companions = tuple(x for x in others if is_named_like(x, _CACHES))

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        fitting = [name for name, x in probe.floats.items() if x.ndim == 3 and x.shape[2] > 1]
        found = [name for name in fitting if _predicts_next_token(probe, name)]
        found += sorted(fitting, key=lambda name: name != "logits") if is_named else []
        return cls(found[0], [x for x in probe.first.outputs if x != found[0]]) if found else None

    def decode(self, run: Run) -> list[Predictions]:
        logits = run.outputs[self.reads[0]]
        ids = _tokens_behind(logits, run)
        return [
            Predictions(_log_softmax(logits[row][real]), None if ids is None else ids[row][real])
            for row, real in enumerate(run.real_in(logits))
        ]

    def tally_one(self, expected: Predictions, actual: Predictions) -> list[list[float]]:
        """The columns: the same top token, and 1 less the KL divergence and the added surprise."""
        probs = np.exp(expected.log_probs)
        gaps = probs.copy()
        np.subtract(expected.log_probs, actual.log_probs, where=probs > 0, out=gaps)
        divergences = np.einsum("ij,ij->i", probs, gaps)
        # Where the model gives NaN, it is as far off as a guess can be.
        worst = math.log(probs.shape[1])
        divergence = np.nan_to_num(divergences, nan=worst, posinf=worst).sum(dtype=np.float64)
        count = len(probs)
        added = np.nan_to_num(_surprises(actual) - _surprises(expected), posinf=worst, neginf=0)
        kept = np.sum(expected.best == actual.best), count - divergence, len(added) - added.sum()
        return [[*kept], [count, count, len(added)]]

    def losses(self, tallies: Array) -> Array:
        return super().losses(tallies[..., :2])

    def flaws(self, totals: Array) -> Iterator[Flaw]:
        """The text itself tells what the divergence only estimates."""
        if (
            totals[1, 2] >= _TELLING_TOKENS
            and (rise := np.expm1(1 - shares(totals)[2])) > _MOST_RISE
        ):
            yield Flaw("degraded", f"the perplexity is {rise:.0%} higher")

    def quality(self, totals: Array) -> Array:
        return np.asarray(np.exp(-_divergence(totals)))

    def noise(self, totals: Array) -> float:
        return float(np.nan_to_num(_divergence(totals)))

    def own_figures(self, totals: Array) -> dict[str, Any]:
        return {"kl": self.noise(totals)}

    def in_words(self, agreement: str, totals: Array) -> str:
        return (
            f"the KL divergence from the original is {self.noise(totals):.3f}, and {agreement} of "
            f"{self.count(totals):,.0f} positions keep its top token"
        )

    def remark(self, agreement: float, quality: float) -> str:
        return ""

    def criterion(self, quality: float) -> str:
        return f"good takes a KL divergence of {-math.log(self.good / 100):.2f} or less"

    def label_meter(self, model_label: str) -> LabelMeter:
        return _Perplexity()

    def brief(self, answer: Predictions) -> Classes:
        return Classes(answer.best, np.exp(answer.log_probs.max(1)))


class _Perplexity(LabelMeter):
    """A text is its own label."""

    def __init__(self) -> None:
        self._surprise, self._count = 0.0, 0

    def add(self, expected: Sequence[Predictions], actual: Sequence[Predictions], _: Array) -> None:
        for surprises in map(_surprises, actual):
            self._surprise += float(surprises.sum())
            self._count += len(surprises)

    def result(self) -> dict[str, float]:
        if not self._count:
            return {}
        mean = self._surprise / self._count
        return {"perplexity": math.exp(mean if mean < _MOST_SURPRISE else _MOST_SURPRISE)}


def _surprises(row: Predictions) -> Array:
    """Return that at each next token, in nats, if the tokens are known."""
    if row.tokens is None or row.tokens.max(initial=0) >= row.log_probs.shape[1]:
        return np.zeros(0)
    return np.asarray(-row.log_probs[np.arange(len(row.tokens[1:])), row.tokens[1:]])


def _log_softmax(logits: Array) -> Array:
    shifted = np.subtract(logits, logits.max(1, keepdims=True), dtype=np.float32)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return np.asarray(shifted)


def _divergence(totals: Array) -> Array:
    return np.asarray(np.maximum(1 - shares(totals)[..., 1], 0))


def _tokens_behind(logits: Array, run: Run) -> Array | None:
    feed = run.batch.feed
    names = [name for name in feed if name in _TOKEN_INPUTS or len(feed) == 1]
    tokens = run.batch.real_rows(feed[names[0]]) if names else None
    return tokens if is_array(tokens, "iu") and tokens.shape == logits.shape[:2] else None


def _predicts_next_token(probe: Probe, name: str) -> bool:
    """Its scores are over the table that the tokens index. A masked model's repeat its input."""
    logits = probe.floats[name]
    if (tokens := _tokens_behind(logits, probe.first)) is None:
        return False
    tables = (x.table_size or 0 for x in input_specs(probe.model) if x.dtype.kind in "iu")
    is_vocabulary = abs(max(tables, default=0) - logits.shape[2]) <= _MOST_PADDING * logits.shape[2]
    least = _LEAST_VOCABULARY if is_named_like(name, "logit") else _LEAST_UNNAMED_VOCABULARY
    repeats = (logits.argmax(2) == tokens)[probe.first.real_in(logits)]
    has_cache = any(is_named_like(other, "^present") for other in probe.first.outputs)
    return is_vocabulary and (has_cache or (logits.shape[2] >= least and repeats.mean() < 0.5))
