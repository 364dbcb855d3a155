"""The verdict, which needs no labels, beside the labelled metric that it stands for.

Each model is converted by onnxq and by ONNX Runtime, and is given planted faults. The script fails
if a file that lost over 5% of its metric is good, or one that lost under 1% is broken.
"""

import logging
import sys
from collections.abc import Iterator

from harness.options import Parser
from harness.report import AGREEMENT, MODEL, Column, Report, Row
from harness.verdicts.case import Case
from harness.verdicts.faults import rivals_of
from harness.verdicts.models import HALVES
from harness.verdicts.trial import Trial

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
