"""The verdict, which needs no labels, beside the labelled metric that it stands for.

Each model is converted by onnxq and by ONNX Runtime, and is given planted faults. The script fails
if a file that lost under 2% of its metric is broken, or one that lost a quarter is not.
"""

import logging
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice

from harness.faults import rivals_of
from harness.labelled import CASES, Answers, Case, case_named
from harness.options import Parser
from harness.process import say
from harness.report import AGREEMENT, MODEL, Column, Report, Row

from onnxq.analysis.config import EvalConfig
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer, outputs_of
from onnxq.data.source import DataSource
from onnxq.data.streams import Stream
from onnxq.io.load import LoadedModel, load_model
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime
from onnxq.tasks.average_precision import AveragePrecision

HARMLESS, RUINOUS = 2, 25
# What `convert` holds out.
FEW = 32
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
    Column("few_verdict", f"On {FEW} samples"),
    Column("fault", "Wrong"),
)


def shown_map(scorer: Scorer, answers: Answers) -> float:
    """Return the mAP of the boxes that a user sees. Plain mAP only asks for their order."""
    task, meter = scorer.rubric.task, AveragePrecision()
    for expected, (batch, actual) in zip(scorer.answers, answers, strict=True):
        boxes = (task.decode(scorer.rubric.run(batch, outputs)) for outputs in (expected, actual))
        meter.add(*([*map(task.brief, rows)] for rows in boxes), batch.labels)
    return meter.result()["map"]


def rows_of(name: str, case: Case) -> Iterator[Row]:
    config = EvalConfig.of(data=case.validation, **case.options)
    source, original = DataSource(config, reads_annotations=True), load_model(case.model)
    [batches] = source.parts(source.inputs_of(original.model), [case.samples])
    scorer = Scorer(original, batches, Runtime(), config, uses_labels=True)
    few = scorer.on(Spool(islice(batches, FEW)))

    def metric_of(model: LoadedModel, score: Score) -> float:
        metric = partial(shown_map, scorer) if score.task == "detection" else case.metric
        if metric is None:
            return next(iter(score.metrics.values()))
        stream = Stream(scorer.open(model.model, model.label))
        return metric([(batch, outputs_of(stream, batch)) for batch in batches])

    baseline = metric_of(original, scorer.baseline())
    known = {"model": name, "half": CASES[name].half, "task": scorer.rubric.task.name}
    yield known | {"file": "float32", "metric": baseline}
    for file, path in rivals_of(case):
        say(f"Scoring {path}")
        rival = load_model(path)
        score = scorer.score(rival.model, rival.label)
        metric = metric_of(rival, score)
        lost = 100 * (1 - metric / baseline)
        is_wrong = lost < HARMLESS if score.verdict == "broken" else lost >= RUINOUS
        yield known | {
            "file": file,
            "metric": metric,
            "lost": lost,
            "agreement": score.agreement,
            "quality": score.quality,
            "verdict": score.verdict,
            "few_verdict": few.score(rival.model, rival.label).verdict,
            "fault": "yes" if is_wrong else None,
        }


def main() -> int:
    parser = Parser(__doc__)
    parser.add_names("--models", CASES)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    report = Report("verdicts", COLUMNS, options)
    for name in options.models:
        report.add(rows_of(name, case_named(name, options.cache, options.shared)))
    report.show()
    return any(row.get("fault") for row in report.rows)


if __name__ == "__main__":
    sys.exit(main())
