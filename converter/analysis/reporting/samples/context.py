"""What a view needs beside the two answers: names, words, the sample rate and the other samples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from onnxq.analysis.answers import Change
from onnxq.analysis.reporting.samples.contrast import shortened
from onnxq.analysis.scoring import Scorer, outputs_of
from onnxq.data.batches import Batch
from onnxq.data.config import is_hub_id
from onnxq.data.inputs import input_specs
from onnxq.data.sample_rate import sample_rate_of
from onnxq.data.tokenizer import Tokenizer, load_tokenizer
from onnxq.io.load import LoadedModel
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Run
from onnxq.tasks.task import Task

_LONGEST_NAME = 60
# So that a comparison on many samples does not run them all again.
_MOST_BATCHES = 128


@dataclass(frozen=True)
class Peer:
    """Another sample, with the original's answer and the converted model's."""

    name: str
    answers: tuple[Any, Any]


@dataclass
class Context:
    """That of one head."""

    task: Task
    scorer: Scorer
    converted: LoadedModel
    tokenizer_source: str | None = None
    """`--tokenizer`."""

    def name_of(self, batch: Batch, number: int, row: int) -> str:
        if row < len(batch.names):
            return shortened(batch.names[row])
        if self._has_single_rows and not row:
            return f"Sample {number + 1}"
        return f"Batch {number + 1}, row {row + 1}"

    def class_name(self, number: int) -> str:
        return shortened(self.task.card.class_name(number), _LONGEST_NAME)

    def run_of(self, change: Change) -> Run:
        return self.scorer.rubric.run(change.batch, {})

    def words(self, ids: Sequence[int] | Array) -> str | None:
        """Return the text of these tokens, if the tokenizer is at hand and knows them."""
        backend = self._tokenizer and self._tokenizer.backend
        if not backend or not all(0 <= x < backend.get_vocab_size() for x in ids):
            return None
        return shortened(backend.decode([*map(int, ids)], skip_special_tokens=False))

    def peers(self, change: Change) -> list[Peer]:
        return [x for place, x in self._peers.items() if place != (change.number, change.row)]

    @cached_property
    def sample_rate(self) -> int | None:
        return sample_rate_of(self.scorer.original.model) or sample_rate_of(self.converted.model)

    @cached_property
    def _has_single_rows(self) -> bool:
        return all(x.count == 1 for x in islice(self.scorer.batches, _MOST_BATCHES))

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """One that has not made the samples is not worth a download."""
        is_text = bool(self.scorer.batches[0].names)
        for spec in input_specs(self.scorer.original.model)[:1]:
            if is_text or not is_hub_id(self.tokenizer_source or spec.tokenizer):
                with suppress(OnnxqError):
                    return load_tokenizer(self.tokenizer_source, spec)
        return None

    @cached_property
    def _peers(self) -> dict[tuple[int, int], Peer]:
        scorer, found = self.scorer, {}
        runner = scorer.program.runner(scorer.open(self.converted.model, self.converted.label))
        answered = islice(zip(scorer.batches, scorer.answers, strict=True), _MOST_BATCHES)
        for number, (batch, expected) in enumerate(answered):
            runs = (scorer.rubric.run(batch, x) for x in (expected, outputs_of(runner, batch)))
            for row, answers in enumerate(zip(*map(self._briefs, runs), strict=False)):
                found[number, row] = Peer(self.name_of(batch, number, row), answers)
        return found

    def _briefs(self, run: Run) -> Iterator[Any]:
        return map(self.task.brief, () if run.is_empty else self.task.decode(run))
