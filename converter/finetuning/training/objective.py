"""What training minimizes, and the figures that it reports on the way."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch.nn import functional

from onnxq.data.stacks import require_readable
from onnxq.finetuning.config import FinetuneConfig
from onnxq.finetuning.corpus import Corpus
from onnxq.finetuning.network.fake_quant import as_array, as_tensor
from onnxq.finetuning.network.network import Network, Run
from onnxq.finetuning.running.library import Tensor
from onnxq.finetuning.schedule import Phase
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.accuracy import AccuracyMeter, class_scores

logger = logging.getLogger("onnxq")

_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Figures:
    loss: float
    top1: float | None
    top5: float | None

    @classmethod
    def of(cls, totals: Tensor) -> Self:
        """Take the sum of what `Objective.totals` returned."""
        loss, items, first, in_five, rows = totals.tolist()
        shares = [100 * count / rows if rows else None for count in (first, in_five)]
        return cls(loss / items if math.isfinite(loss) else math.inf, *shares)


class Objective:
    def __init__(
        self,
        teacher: Network,
        config: FinetuneConfig,
        corpus: Corpus,
        probes: Sequence[Run],
        label: str,
    ) -> None:
        """`probes` show what the float model's outputs are, and how large."""
        self._teacher, self._smoothing = teacher, config.label_smoothing
        answers = [self._answer(run) for run in probes]
        energies = [[float(_finite(x).square().sum()) for x in _floats(a)] for a in answers]
        self._energies = np.mean(energies, axis=0)
        scores = class_scores([as_array(x) for x in _floats(answers[0]) if x.ndim])
        self._classes = 0 if scores is None or len(self._energies) > 1 else scores.shape[1]
        self._gives_probabilities = scores is not None and _are_probabilities(scores)
        fault = _label_fault(corpus, scores if self._classes else None, label)
        self.has_labels = fault is None
        self.name = config.chosen_objective or _default(config, corpus)
        if fault and self.name == "cross_entropy":
            raise OnnxqError(f"Cross-entropy cannot be used. {fault}")
        if self.name == "distill" and config.schedule().round_from and not config.freeze_bn_from:
            logger.warning(
                "Unrounded steps have nothing to learn from the float model itself. %s",
                fault or "Use --objective cross_entropy.",
            )

    def totals(self, run: Run, outputs: list[Tensor]) -> Tensor:
        """Return the loss, the items, the top-1 and top-5 hits and the rows, each as a sum."""
        outputs = _floats(outputs)
        answers = _floats(self._answer(run)) if self.name == "distill" else []
        meter = AccuracyMeter("the model")
        if self._classes:
            scores = outputs[0].float().reshape(-1, self._classes)
            wanted = self._wanted(run, answers)
            scores = scores[: len(wanted)]  # The other rows only fill a fixed batch.
            meter.add(as_array(scores), wanted)
        if self.name == "distill":
            loss = self._noise(answers, outputs)
        else:
            loss = self._cross_entropy(scores, as_tensor(wanted, scores.device)) * run.samples
        hits = meter.hits["top1"], meter.hits["top5"]
        counts = loss.new_tensor([run.samples, *hits, meter.rows], dtype=torch.float64)
        return torch.cat([loss.double()[None], counts])

    def _answer(self, run: Run) -> list[Tensor]:
        with torch.no_grad():
            outputs: list[Tensor] = self._teacher([run], Phase())[0]
        return outputs

    def _wanted(self, run: Run, answers: list[Tensor]) -> Array:
        """Without labels, the class to hit is the float model's."""
        if run.labels is None or not self.has_labels:
            return as_array(answers[0].reshape(-1, self._classes).argmax(1))
        labels = np.array(run.labels.tolist())
        is_one_hot = labels.ndim > 1 and labels.shape[-1] == self._classes
        return np.asarray(labels.argmax(-1) if is_one_hot else labels, np.int64).ravel()

    def _noise(self, answers: list[Tensor], outputs: list[Tensor]) -> Tensor:
        """Return the noise over the usual signal, so that the mean is 1 / SQNR."""
        total = outputs[0].flatten()[:0].float().sum()  # A zero that a gradient can start from.
        for answer, output, energy in zip(answers, outputs, self._energies, strict=True):
            # A shape may depend on the values, as the number of boxes does.
            if answer.shape == output.shape and energy:
                error = torch.where(answer.isfinite(), output.float() - answer.float(), 0)
                total = total + (error / math.sqrt(energy)).square().sum()
        return total / len(outputs)

    def _cross_entropy(self, scores: Tensor, wanted: Tensor) -> Tensor:
        logits = scores.clamp(min=_LEAST_PROBABILITY).log() if self._gives_probabilities else scores
        return functional.cross_entropy(logits, wanted, label_smoothing=self._smoothing)


def _default(config: FinetuneConfig, corpus: Corpus) -> str:
    """Float steps learn only from labels, so faulty ones are an error there."""
    has_labels = any(labels is not None for labels in corpus.labels)
    return "cross_entropy" if has_labels and config.schedule().round_from else "distill"


def _label_fault(corpus: Corpus, scores: Array | None, label: str) -> str | None:
    if scores is None:
        return f"{label} is no classifier: that has one float output, with a score for each class."
    meter = AccuracyMeter(label)
    for index, labels in enumerate(corpus.labels):
        if labels is None:
            return (
                f"The data has no label for sample {index}. Labels come from class folders, a "
                "file,label table or an array named `label`."
            )
        try:
            require_readable(labels)
            # `scores` are the first item's. The others may have more or fewer rows.
            meter.add(np.zeros((len(labels), scores.shape[1])) if index else scores, labels)
        except OnnxqError as error:
            return str(error)
    return None


def _floats(outputs: list[Tensor]) -> list[Tensor]:
    """Return the float outputs. A sequence counts as one long vector."""
    joined = (
        torch.cat([part.flatten() for part in x] or [torch.zeros(0)]) if isinstance(x, list) else x
        for x in outputs
    )
    return [x for x in joined if x.is_floating_point()]


def _finite(x: Tensor) -> Tensor:
    return x[x.isfinite()].double()


def _are_probabilities(scores: Array) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3))
