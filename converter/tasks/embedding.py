"""Embedders: one vector for each sample, which is used by its distance from others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Probe, Run, as_rows, is_named_like
from onnxq.tasks.task import Task, shares
from onnxq.tasks.verdict import FEWEST_ROWS, Flaw, Verdict

_NAMES = "embed|feature|pool|hidden|descriptor"
_NORMS = {"LayerNormalization", "LpNormalization", "RMSNormalization"}
# Networks are built in widths such as 384 and 1,280, which few sets of classes have.
_NARROWEST, _WIDTH_STEP = 96, 32
_MOST_NEIGHBOURS, _ROWS_PER_NEIGHBOUR = 10, 8
_FEWEST_ROWS = 3
_GOOD_COSINE, _LEAST_COSINE = 0.95, 0.5
# Each of the first tokens is followed alone, and the others together.
_PLACES = 64
_TOKEN_COSINE = 0.9
_POOLINGS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "mean": ("the mean of its tokens", lambda tokens: tokens.mean(0)),
    "max": ("the maximum of its tokens", lambda tokens: tokens.max(0)),
    "first": ("its first token", lambda tokens: tokens[0]),
    "last": ("its last token", lambda tokens: tokens[-1]),
}


def looks_like_embedding(probe: Probe, name: str) -> bool:
    width = _width_of(probe.floats[name])
    return _is_told(probe, name) or (_NARROWEST <= width < 2**13 and not width % _WIDTH_STEP)


def _is_told(probe: Probe, name: str) -> bool:
    """Tell whether more than its width points to an embedding."""
    output = probe.floats[name]
    lengths = np.linalg.norm(output.reshape(-1, width := _width_of(output)), axis=1)
    is_normed = bool(_NORMS & {node.op_type for node in probe.trail(name)})
    return is_named_like(name, _NAMES) or is_normed or (width > 2 and np.allclose(lengths, 1))


def _width_of(output: Array) -> int:
    return int(output.shape[-1] if output.ndim <= 3 else output[0].size)


@dataclass(frozen=True)
class Vectors:
    pooled: Array
    """[poolings, width], each of length 1."""
    tokens: Array
    """[tokens, width] likewise, without padding. A model that pools by itself has none."""


class Embedding(Task):
    name = "embedding"
    needs = "a float output of [rows, width] or [rows, tokens, width]"
    units = "neighbours"
    measure = "the share of neighbours that is kept, where close calls count less,"
    good, broken = 99.0, 87.0
    block = 512

    def __init__(self, probe: Probe, output: str, has_tokens: bool) -> None:
        known = probe.card.pooling
        self._poolings = ([known] if known else ["mean", "first"]) if has_tokens else []
        self.steady = slice(1 + has_tokens, None)
        ways = " or ".join(_POOLINGS[x][0] for x in self._poolings)
        super().__init__(output, assumption=f"{output} is the embedding{ways and ', by '}{ways}")
        if known:  # transformers adds this head, which the model was not trained for.
            self.companions = tuple({"pooler_output"} & {*probe.floats} - {output})
        if output == "text_embeds":  # Two towers' scores are the cosines of their embeddings.
            self.companions = tuple(x for x in probe.floats if x.startswith("logits_per_"))

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        run, steady = probe.first, probe.steady()
        outputs = {
            n: x for n, x in probe.steady(slice(-1, None)).items() if x.ndim > 1 and x.size > len(x)
        }
        vectors = [n for n, x in outputs.items() if x[0].size in x.shape[1:] and n in steady]
        states = [name for name, x in outputs.items() if x.ndim == 3 and name not in vectors]
        by_token = [name for name in states if outputs[name].shape[:2] == run.token_shape]
        # A text model's own pooler is often an untrained head, where the mean is what people use.
        named = [name for name in vectors if is_named_like(name, "embed")]
        # A map of the image, such as its depth, has no patches.
        image = run.image_shape
        by_patch = [n for n in states if is_named or (image and outputs[n].shape[1:] != image[1:])]
        for name in (*named, *by_token, *vectors, *by_patch):
            if is_named or (not probe.is_series(name) and looks_like_embedding(probe, name)):
                task = cls(probe, name, name in states)
                task.is_guess = not (is_named or _is_told(probe, name))
                return task
        return None

    def decode(self, run: Run) -> list[Vectors]:
        output = np.nan_to_num(run.outputs[self.reads[0]], posinf=0, neginf=0).astype(np.float32)
        if not self._poolings:
            return [Vectors(row[None], row[None][:0]) for row in _normalized(as_rows(output))]
        rows = (
            x[real] if real.any() else x
            for x, real in zip(output, run.real_in(output), strict=True)
        )
        poolings = [_POOLINGS[name][1] for name in self._poolings]
        return [
            Vectors(_normalized(np.array([pool(row) for pool in poolings])), _normalized(row))
            for row in rows
        ]

    def tally(self, expected: Sequence[Vectors], actual: Sequence[Vectors]) -> Array:
        """The columns: those of `_neighbours` for each pooling, and then the tokens' cosines."""
        before, after = (np.stack([x.pooled for x in side], 1) for side in (expected, actual))
        places = np.zeros((len(expected), 2, _PLACES + 1))
        for tally, want, got in zip(places, expected, actual, strict=True):
            pairs = np.array([np.einsum("ij,ij->i", want.tokens, got.tokens), want.tokens.any(1)])
            np.add.at(tally.T, np.minimum(np.arange(pairs.shape[1]), _PLACES - 1), pairs.T)
            tally[:, -1] = pairs[:, -1:].sum(1)
        return np.concatenate([*map(_neighbours, before, after), places], 2)

    def quality(self, totals: Array) -> Array:
        return np.asarray(shares(totals)[..., 2 : -_PLACES - 1 : 3].min(-1))

    def own_figures(self, totals: Array) -> dict[str, Any]:
        return {"cosine": _cosine(totals)} if totals[1, 1] else {}

    def flaws(self, totals: Array) -> Iterator[Flaw]:
        """Vectors that turn no longer match those in an index that the original built."""
        names = [
            f"the vectors{x and ' by '}{x and _POOLINGS[x][0]}" for x in self._poolings or [""]
        ]
        cosines = dict(zip(names, np.nan_to_num(shares(totals)[1::3], nan=1), strict=False))
        places = np.where(
            totals[1, -_PLACES - 1 :] >= FEWEST_ROWS, shares(totals)[-_PLACES - 1 :], 1
        )
        place = "the last token" if places.argmin() == _PLACES else f"token {places.argmin() + 1}"
        for name, cosine in cosines.items():
            if cosine < _GOOD_COSINE:
                verdict: Verdict = "degraded" if cosine >= _LEAST_COSINE else "broken"
                yield Flaw(verdict, f"{name} have turned, to a cosine of {cosine:.2f}")
        if places.min() < _TOKEN_COSINE:
            yield Flaw("degraded", f"{place} has turned, to a cosine of {places.min():.2f}")

    def in_words(self, agreement: str, totals: Array) -> str:
        return (
            f"the mean cosine with the original's vectors is {_cosine(totals):.4f}, and "
            f"{agreement} of {self.count(totals):,.0f} nearest neighbours are kept"
        )

    def remark(self, agreement: float, quality: float) -> str:
        return ""

    def criterion(self, quality: float) -> str:
        return f"{super().criterion(quality)}, with a cosine of {_GOOD_COSINE}"

    def brief(self, answer: Vectors) -> Array:
        return np.asarray(answer.pooled[0])


def _normalized(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.asarray(vectors / np.maximum(lengths, 1e-30)[:, None])


def _neighbours(before: Array, after: Array) -> Array:
    """The columns: neighbours that are kept, the cosine, and how near the neighbours truly are."""
    tallies = np.zeros((len(before), 2, 3))
    tallies[:, 0, 1], tallies[:, 1, 1] = (before * after).sum(1), before.any(1)
    if len(before) < _FEWEST_ROWS:
        return tallies
    count = min(max(len(before) // _ROWS_PER_NEIGHBOUR, 1), _MOST_NEIGHBOURS)
    similarity = before @ before.T
    true, found = _nearest(similarity, count), _nearest(after @ after.T, count)
    chance = (similarity.sum(1) - similarity.diagonal()) / (len(before) - 1)
    true_near, found_near = (np.take_along_axis(similarity, x, 1) for x in (true, found))
    # By similarity rather than by identity, so that a duplicate stands for its twin.
    tallies[:, 0, 0] = (found_near >= true_near.min(1, keepdims=True) - 1e-12).sum(1)
    tallies[:, 1, 0] = count
    tallies[:, :, 2] = np.stack([found_near.mean(1), true_near.mean(1)], 1) - chance[:, None]
    return tallies


def _cosine(totals: Array) -> float:
    return min(float(shares(totals)[1]), 1.0) if totals[1, 1] else 0.0


def _nearest(similarity: Array, count: int) -> Array:
    others = np.where(np.eye(len(similarity), dtype=bool), -np.inf, similarity)
    return np.argpartition(-others, count - 1, axis=1)[:, :count]
