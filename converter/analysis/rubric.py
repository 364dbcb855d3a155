"""What a model's rivals are held to, worked out once from the original."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import Self

import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.data.padding import mask_inputs, real_tokens
from onnxq.generation.chain import Chain
from onnxq.generation.generator import LOGITS, TEXT
from onnxq.passes.core.errors import OnnxqError
from onnxq.tasks.config import TaskConfig
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.outputs import OutputKind, output_kinds
from onnxq.tasks.probe import Outputs, Probe, Run
from onnxq.tasks.recognition import heads_of
from onnxq.tasks.speech_to_text import SpeechToText
from onnxq.tasks.task import Task

_PROBED_BATCHES = 32
_HELD_BYTES = 2**26

Answered = tuple[Batch, Outputs]


@dataclass(frozen=True)
class Rubric:
    heads: list[Task]
    kinds: dict[str, OutputKind]
    masks: dict[str, int]
    is_synthetic: bool

    @classmethod
    def of(
        cls,
        model: ir.Model,
        first: Iterable[Answered],
        config: TaskConfig,
        is_synthetic: bool,
        chain: Chain | None = None,
    ) -> Self:
        """`first` is what `first_answers` returns, of `model` or of the chain that it is in."""
        masks = {} if chain else mask_inputs(model)
        runs = [_run(batch, outputs, masks) for batch, outputs in first]
        probe = Probe.of(model, [run for run in runs if not run.is_empty] or runs)
        told = None
        if chain and config.task in (None, chain.task):
            told = SpeechToText(TEXT, LOGITS) if chain.takes_sound else LanguageModel(LOGITS)
        elif chain:
            probe = probe.only([LOGITS])
        kinds = {name: x for name, x in output_kinds(probe).items() if not (chain and name == TEXT)}
        return cls(heads_of(probe, config, told), kinds, masks, is_synthetic)

    @property
    def task(self) -> Task:
        """That of the main head."""
        return self.heads[0]

    def require_agreement(self) -> None:
        if not self.task.has_agreement:
            kind = "a signal" if self.task.name == "signal" else self.task.name
            raise OnnxqError(
                "--min-agreement needs a classifier, a detector or another task with answers to "
                f"count, and this model is judged as {kind}. Use --min-sqnr, or name a --task."
            )

    def run(self, batch: Batch, outputs: Outputs) -> Run:
        return _run(batch, outputs, self.masks)


def first_answers(answers: Iterator[Answered]) -> list[Answered]:
    """Take enough of the original's answers to recognize its task by."""
    return next_answers(answers, _PROBED_BATCHES)


def next_answers(answers: Iterator[Answered], most: int, most_s: float = inf) -> list[Answered]:
    """Take as many as fit in memory, up to a count and a time."""
    taken, size, deadline = [], 0, time.perf_counter() + most_s
    for batch, outputs in islice(answers, most):
        taken.append((batch, outputs))
        size += sum(getattr(x, "nbytes", 0) for x in (*batch.feed.values(), *outputs.values()))
        if size > _HELD_BYTES or time.perf_counter() > deadline:
            break
    return taken


def _run(batch: Batch, outputs: Outputs, masks: dict[str, int]) -> Run:
    return Run(batch, outputs, batch.real_rows(real_tokens(batch.feed, masks)))
