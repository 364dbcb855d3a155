"""Scoring the files of one model on its labelled samples."""

import pickle
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from harness.process import say
from harness.verdicts.case import Answers, Case
from onnxq.analysis.config import EvalConfig
from onnxq.analysis.rubric import Rubric, first_answers
from onnxq.analysis.score import Score, ScoreMeter
from onnxq.analysis.scoring import outputs_of
from onnxq.data.source import DataSource
from onnxq.data.split import HELD_OUT_SAMPLES, MOST_SCORED_SAMPLES
from onnxq.data.streams import Stream
from onnxq.generation.generator import Generator
from onnxq.generation.graphs import Graphs
from onnxq.generation.program import Runner
from onnxq.generation.prompts import Prompts
from onnxq.runtime.session import Runtime
from onnxq.tasks.detection.average_precision import AveragePrecision


class Trial:
    """One model's samples and answers. Each file's are kept, so that a new run only scores."""

    def __init__(self, case: Case) -> None:
        self._case, self._runtime, graphs = case, Runtime(), Graphs(case.model)
        self._config = config = EvalConfig.of(data=case.validation, **case.options)
        model, chain = graphs.models[-1].model, next(iter(graphs.chains(config)), None)
        source = DataSource(config, reads_annotations=True)
        source = Prompts(config, chain=chain, runtime=self._runtime) if chain else source
        batches = source.batches(source.inputs_of(model), stops=[case.samples])
        self._batches = _kept(case.model, "samples", islice(batches, case.samples))
        self.original = self.answers_of(case.model)
        self.rubric = Rubric.of(model, first_answers(iter(self.original)), config, False, chain)

    def answers_of(self, path: Path) -> Answers:
        return [*zip(self._batches, _kept(path, "answers", self._run(path)), strict=True)]

    def scores_of(self, answers: Answers) -> tuple[Score, Score]:
        """Return that on all samples, and that on as many as `convert` would take."""
        meter, early = ScoreMeter(self.rubric, "the model", uses_labels=True), None
        plain, stop = ScoreMeter(self.rubric, "the model"), HELD_OUT_SAMPLES
        for (batch, expected), (_, actual) in zip(self.original, answers, strict=True):
            meter.add(batch, expected, actual)
            if early is None:
                plain.add(batch, expected, actual)
                if plain.samples == stop:
                    score, stop = plain.result(), 2 * stop
                    early = score if score.is_settled or stop > MOST_SCORED_SAMPLES else None
        return meter.result(), early or plain.result()

    def metric_of(self, answers: Answers, score: Score) -> float:
        """Higher is better, so a perplexity is inverted, and a WER taken from 100."""
        if self._case.metric:
            return self._case.metric(answers)
        if score.task == "detection":
            return self._shown_map(answers)
        name, figure = next(iter(score.metrics.items()))
        return (
            1000 / figure
            if name == "perplexity"
            else max(100 - figure, 0)
            if name == "wer"
            else figure
        )

    def _shown_map(self, answers: Answers) -> float:
        """Return the mAP of the boxes that a user sees, or of their key points, if any.

        Plain mAP only asks for their order.
        """
        task, meter = self.rubric.task, AveragePrecision()
        for (batch, expected), (_, actual) in zip(self.original, answers, strict=True):
            boxes = (task.decode(self.rubric.run(batch, x)) for x in (expected, actual))
            meter.add(*([*map(task.brief, rows)] for rows in boxes), batch.labels)
        return [*meter.result().values()][-1]

    def runner_of(self, path: Path) -> Runner:
        graphs = Graphs(path)
        chain = next(iter(graphs.chains(self._config)), None)
        sessions = [self._runtime.open(x.model, x.label, is_timed=True) for x in graphs.preferred]
        return Generator(chain, sessions) if chain else Stream(sessions[0])

    def _run(self, path: Path) -> Iterator[object]:
        say(f"Running {path}")
        runner = self.runner_of(path)
        yield from (outputs_of(runner, batch) for batch in self._batches)


def _kept(model: Path, kind: str, items: Iterator[object]) -> list:
    if not (file := model.with_name(f"{model.name}.{kind}")).exists():
        file.write_bytes(pickle.dumps([*items]))
    return pickle.loads(file.read_bytes())
