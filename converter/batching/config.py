"""The options of `batch`, and those that a job has besides `convert`'s and `export`'s."""

from typing import Annotated, Any

from onnxq.config.base import Config, ForceConfig
from onnxq.config.options import Count, File, Number, Switch, Text, decibels, percentage, seconds


class BatchConfig(ForceConfig):
    jobs: Annotated[int | None, Count("Run N jobs at once.  [default: 1]", least=1, short="-j")] = (
        None
    )
    scheduler: Annotated[
        str | None, Text("Run the jobs on this Dask scheduler's workers.", "ADDRESS")
    ] = None
    timeout: Annotated[float | None, seconds("Fail a job that takes longer.")] = None
    dry_run: Annotated[bool, Switch("Check the file and list the jobs, but run none.")] = False
    csv: Annotated[Any, File("Write the results as a table.", role="written")] = None
    work_dir: Annotated[
        Any,
        File(
            "Where logs and the records of finished jobs go.  [default: JOBS.work]",
            "FOLDER",
            role="folder",
            is_local=True,
        ),
    ] = None


class JobConfig(Config):
    source: Annotated[str | None, Text("What to export first, in place of a model.")] = None
    eval_samples: Annotated[int | None, Count("Use only so many of eval_data.", least=1)] = None
    fail_under_top1: Annotated[float | None, percentage("A gate on eval_data.")] = None
    fail_under_agreement: Annotated[float | None, percentage("A gate on eval_data.")] = None
    fail_under_sqnr: Annotated[float | None, decibels("A gate on eval_data.")] = None
    fail_over_drop: Annotated[float | None, Number("A gate.", expected="a number of points")] = None
    timeout: Annotated[float | None, seconds("Fail the job if it takes longer.")] = None
