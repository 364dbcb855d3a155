"""Embedders: one vector for each sample, which is used by its distance from others."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.probe import Probe, Run, as_rows, is_named_like
from onnxq.tasks.task import Task, shares
from onnxq.tasks.verdict import Verdict

_NAMES = "embed|feature|pool|hidden|descriptor"
_NORMS = {"LayerNormalization", "LpNormalization", "RMSNormalization"}
# Networks are built in widths such as 384 and 1,280, which few sets of classes have.
_NARROWEST, _WIDTH_STEP = 96, 32
_MOST_NEIGHBOURS, _ROWS_PER_NEIGHBOUR = 10, 8
_FEWEST_ROWS = 3
_GOOD_COSINE, _LEAST_COSINE = 0.95, 0.5


def looks_like_embedding(probe: Probe, name: str) -> bool:
    output = probe.floats[name]
    width = output.shape[-1] if output.ndim <= 3 else output[0].size
    is_normed = bool(_NORMS & {node.op_type for node in probe.trail(name)})
    is_normed |= width > 2 and np.allclose(np.linalg.norm(output.reshape(-1, width), axis=1), 1)
    is_wide = width >= _NARROWEST and not width % _WIDTH_STEP and width < 2**13
    return is_named_like(name, _NAMES) or is_normed or is_wide


class Embedding(Task):
    name = "embedding"
    needs = "a float output of [rows, width] or [rows, tokens, width]"
    units = "neighbours"
    good, broken = 99.0, 87.0
    block = 512

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        run = probe.first
        outputs = {n: x for n, x in probe.floats.items() if x.ndim >= 2 and x.size > len(x) > 0}
        vectors = [name for name, x in outputs.items() if x[0].size in x.shape[1:]]
        states = [name for name, x in outputs.items() if x.ndim == 3 and name not in vectors]
        by_token = [name for name in states if outputs[name].shape[:2] == run.token_shape]
        # A text model's own pooler is often an untrained head, where the mean is what people use.
        named = [name for name in vectors if is_named_like(name, "embed")]
        # A map of the image, such as its depth, has no patches.
        image = run.image_shape
        by_patch = [n for n in states if is_named or (image and outputs[n].shape[1:] != image[1:])]
        # A recurrent state goes back in, and is not what the model is for.
        fed = [
            np.shape(run.batch.real_rows(x)) for x in run.batch.feed.values() if is_array(x, "f")
        ]
        for name in (*named, *by_token, *vectors, *by_patch):
            is_state = len(probe.floats) > 1 and outputs[name].shape in fed
            is_plain = len(probe.floats) <= 2 and not (probe.is_series(name) or is_state)
            if is_named or (is_plain and looks_like_embedding(probe, name)):
                pooling = "" if name in vectors else ", averaged over its tokens"
                return cls(name, assumption=f"{name} is the embedding{pooling}")
        return None

    def decode(self, run: Run) -> list[Array]:
        output = run.outputs[self.reads[0]].astype(np.float64)
        if output.ndim == 3 and output.shape[2] > 1:
            output = np.where(run.real_in(output)[..., None], output, 0).sum(1)
        vectors = np.nan_to_num(as_rows(output), posinf=0, neginf=0)
        return list(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))

    def tally(self, expected: Sequence[Array], actual: Sequence[Array]) -> Array:
        """The columns: neighbours, the cosine, and how near the neighbours truly are."""
        before, after = np.array(expected), np.array(actual)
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

    def own_figures(self, totals: Array) -> dict[str, float]:
        return {"cosine": _cosine(totals)} if totals[1, 1] else {}

    def ceiling(self, totals: Array) -> Verdict:
        """Vectors that turn no longer match those in an index that the original built."""
        if (cosine := _cosine(totals)) >= _GOOD_COSINE:
            return "good"
        return "degraded" if cosine >= _LEAST_COSINE else "broken"

    def in_words(self, agreement: str, totals: Array) -> str:
        kept = f"{agreement} of {self.count(totals):,.0f} nearest neighbours are kept"
        return f"cosine {_cosine(totals):.4f}, and {kept}"


def _cosine(totals: Array) -> float:
    return min(float(shares(totals)[1]), 1.0) if totals[1, 1] else 0.0


def _nearest(similarity: Array, count: int) -> Array:
    others = np.where(np.eye(len(similarity), dtype=bool), -np.inf, similarity)
    return np.argpartition(-others, count - 1, axis=1)[:, :count]
