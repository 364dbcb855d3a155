"""One model under evaluation, and its figures so far."""

import logging
from typing import Any

import numpy as np

from onnxq.analysis.evaluation.result import ModelScore
from onnxq.data.batches import Batch
from onnxq.io.load import LoadedModel
from onnxq.runtime.session import Runtime
from onnxq.tasks.classification import AccuracyMeter
from onnxq.tasks.metrics import WORST_DB, AgreementMeter, ErrorMeter, class_scores

logger = logging.getLogger(__name__)

Outputs = dict[str, Any]


class Contestant:
    """A model in a default session, judged against labels and against the first model."""

    def __init__(self, loaded: LoadedModel, runtime: Runtime) -> None:
        self.label = loaded.label
        self.session = runtime.open(loaded.model, loaded.label, is_timed=True)
        self.accuracy = AccuracyMeter(loaded.label)
        self._path = loaded.label if loaded.files else None
        self._size_bytes = loaded.size_bytes
        self._agreement = AgreementMeter()
        self._errors: dict[str, ErrorMeter] = {}
        self._gave_nan = False

    def run(self, batch: Batch) -> Outputs:
        """Return the outputs by name, less the rows that only fill the batch."""
        outputs = map(batch.real_rows, self.session.run(batch.feed))
        return dict(zip(self.session.output_names, outputs, strict=True))

    def judge(self, batch: Batch, outputs: Outputs, reference: Outputs) -> None:
        own = list(outputs.values())
        self._gave_nan |= any(np.isnan(output).any() for output in own if _is_float(output))
        if batch.labels is not None and (scores := class_scores(own)) is not None:
            self.accuracy.add(scores, batch.labels)
        self._agreement.add(list(reference.values()), own)
        if outputs.keys().isdisjoint(reference) and len(outputs) == len(reference):
            outputs = dict(zip(reference, own, strict=True))
        # The distance between class numbers or indices means little, so floats speak first.
        for name in [n for n, output in reference.items() if _is_float(output)] or reference:
            self._errors.setdefault(name, ErrorMeter()).add(reference[name], outputs.get(name))

    def score(self, latency_ms: float, rows: int) -> ModelScore:
        """Return the figures, with a warning for any that would mislead."""
        if self._gave_nan:
            logger.warning("%s gives NaN for some samples.", self.label)
        for name in (name for name, meter in self._errors.items() if not meter.compared):
            logger.warning(
                "%s has no output shaped as the first model's %r, so its SQNR reads %d dB.",
                self.label,
                name,
                WORST_DB,
            )
        worst = min((meter.result() for meter in self._errors.values()), key=lambda e: e.rank)
        return ModelScore(
            path=self._path,
            top1=self.accuracy.top1(),
            top5=self.accuracy.top5(),
            agreement=self._agreement.percent(),
            sqnr_db=worst.sqnr_db,
            latency_ms=latency_ms,
            throughput=1000 * rows / latency_ms,
            size_bytes=self._size_bytes,
        )


def _is_float(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f"
