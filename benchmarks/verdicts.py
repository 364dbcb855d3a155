"""The verdict, which needs no labels, beside the labelled metric that it stands for.

Each model is converted by onnxq and by ONNX Runtime, and is given planted faults. The script fails
if a file that lost over 5% of its metric is good, or one that lost under 1% is broken.
"""

import logging
import pickle
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from harness.options import Parser
from harness.process import say
from harness.report import AGREEMENT, MODEL, Column, Report, Row
from harness.verdicts.case import Answers, Case
from harness.verdicts.faults import rivals_of
from harness.verdicts.models import HALVES

from onnxq.analysis.config import EvalConfig
from onnxq.analysis.rubric import Rubric, first_answers
from onnxq.analysis.score import Score, ScoreMeter
from onnxq.analysis.scoring import outputs_of
from onnxq.data.source import DataSource
from onnxq.data.split import HELD_OUT_SAMPLES, MOST_SCORED_SAMPLES
from onnxq.data.streams import Stream
from onnxq.generation.generator import Generator
from onnxq.generation.graphs import Graphs
from onnxq.generation.prompts import Prompts
from onnxq.runtime.session import Runtime
from onnxq.tasks.detection.average_precision import AveragePrecision

HARMLESS, HARMFUL = 1, 5
COLUMNS = (
    MODEL,
    Column("half", "Half"),
    Column("task", "Task"),
    Column("file", "File"),
    Column("metric", "Metric", ".1f"),
    Column("lost", "Lost (%)", ".1f"),
    AGREEMENT,
    Column("quality", "Quality", ".1f"),
    Column("verdict", "Verdict"),
    Column("early_verdict", "As convert scores"),
    Column("early_samples", "On samples", "d"),
    Column("fault", "Wrong"),
)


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

    def _run(self, path: Path) -> Iterator[object]:
        say(f"Running {path}")
        graphs = Graphs(path)
        chain = next(iter(graphs.chains(self._config)), None)
        sessions = [self._runtime.open(x.model, x.label) for x in graphs.preferred]
        runner = Generator(chain, sessions) if chain else Stream(sessions[0])
        yield from (outputs_of(runner, batch) for batch in self._batches)


def _kept(model: Path, kind: str, items: Iterator[object]) -> list:
    if not (file := model.with_name(f"{model.name}.{kind}")).exists():
        file.write_bytes(pickle.dumps([*items]))
    return pickle.loads(file.read_bytes())


def rows_of(case: Case) -> Iterator[Row]:
    trial = Trial(case)
    baseline = trial.metric_of(trial.original, trial.scores_of(trial.original)[0])
    yield {"task": trial.rubric.task.name, "file": "float32", "metric": baseline}
    for file, path in rivals_of(case):
        score, early = trial.scores_of(answers := trial.answers_of(path))
        metric = trial.metric_of(answers, score)
        lost = 100 * (1 - metric / baseline)
        wrong = "good" if lost > HARMFUL else "broken" if lost < HARMLESS else None
        yield {
            "task": score.task,
            "file": file,
            "metric": metric,
            "lost": lost,
            "agreement": score.agreement,
            "quality": score.quality,
            "verdict": score.verdict,
            "finding": score.finding,
            "early_verdict": early.verdict,
            "early_samples": early.samples,
            "fault": "yes" if wrong in (score.verdict, early.verdict) else None,
        }


def main() -> int:
    halves = {name: half for half, makers in HALVES.items() for name in makers}
    parser = Parser(__doc__)
    parser.add_names("--models", halves)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    report = Report("verdicts", COLUMNS, options)
    (folder := options.cache / "verdicts").mkdir(parents=True, exist_ok=True)
    for name in options.models:
        case = HALVES[halves[name]][name](folder / f"{name}.onnx", options.shared / "data")
        report.add({"model": name, "half": halves[name]} | row for row in rows_of(case))
    report.show()
    return any(row.get("fault") for row in report.rows)


if __name__ == "__main__":
    sys.exit(main())
