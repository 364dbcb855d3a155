"""`onnxq batch`: every conversion of a release, from one file."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from onnxq.analysis.figures import METRICS
from onnxq.batching.config import BatchConfig
from onnxq.cli import console, options
from onnxq.io.remote.urls import Location

if TYPE_CHECKING:
    from onnxq.batching.result import Batch, JobResult

_STYLES = {"done": "green", "cached": "dim", "failed": "bold red", "pending": ""}
_SAMPLES = {"eval_data": "eval", "held-out": "held out"}


@click.command()
@click.argument("file", metavar="JOBS.toml", type=options.PATH)
@options.flags_of(BatchConfig)
@click.option("--set", multiple=True, metavar="KEY=VALUE", help="Override a key in every job.")
@options.json_option
def batch(file: Location, as_json: bool, **settings: Any) -> None:
    """Run the conversions in a jobs file, redoing only what has changed.

    A job takes the flags of convert as its keys. Globs and lists make several jobs. The exit
    status is 1 if any job failed.

    \b
    A jobs file:
      [[job]]
      model = "models/*.onnx"
      precision = ["int8", "fp8"]
      data = "images/"
      eval_data = "val.csv"
      output = "out/{model}.{precision}.onnx"

    \b
    Examples:
      onnxq batch jobs.toml --dry-run
      onnxq batch jobs.toml --jobs 4 --timeout 1800 --csv results.csv
      onnxq batch jobs.toml --set samples=32 --set precision=int8
      onnxq batch jobs.toml --scheduler tcp://head:8786
    """
    from onnxq.batching.batch import batch as run

    result = run(file, **settings)
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print(result, settings["dry_run"])
    for job in result.jobs:
        for warning in job.warnings:
            console.notify(f"WARNING: {job.output}: {warning}", "bold yellow")
    for job in result.failed:
        console.notify(f"Error: {job.output}: {job.error} Log: {job.log}", "bold red")
    if result.failed and not settings["dry_run"]:
        sys.exit(1)


def _print(result: "Batch", is_dry_run: bool) -> None:
    rows = [
        {"Output": job.output, "Status": console.plain(job.status, _STYLES[job.status])}
        | ({"Model": job.model, "Precision": job.precision or "-"} if is_dry_run else _figures(job))
        for job in result.jobs
    ]
    console.print_table(rows, text_columns=4 if is_dry_run else 2)
    counts = Counter(job.status for job in result.jobs)
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    console.say(f"{console.counted(len(result.jobs), 'job')}: {statuses}")


def _figures(job: "JobResult") -> dict[str, str | None]:
    size = samples = speed = None
    metrics = {
        key: " -> ".join(console.metric(key, x) for x in pair)
        for key, pair in job.metrics().items()
    }
    if job.size_bytes and job.original_size_bytes:
        share = job.size_bytes / job.original_size_bytes
        size = f"{console.file_size(job.size_bytes)} ({share:.0%})"
    if job.verified_on:
        samples = f"{job.samples} {_SAMPLES.get(job.verified_on, job.verified_on)}"
    if job.latency_ms and job.original_latency_ms:
        speed = f"{job.latency_ms / job.original_latency_ms:.2f}x"
    return {
        "Verdict": job.verdict,
        **{METRICS[key]: metrics.get(key) for key in METRICS if key != "top5"},
        "Agreement": None if job.agreement is None else console.percent(job.agreement),
        "SQNR": samples and console.decibels(job.sqnr_db),
        "Samples": samples,
        "Size": size,
        "Latency": speed,
        "Time": f"{job.seconds or 0:.1f} s",
    }
