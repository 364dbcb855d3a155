"""A job's steps as calls of the API."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from onnxq.analysis.evaluation.evaluate import evaluate
from onnxq.analysis.figures import METRICS
from onnxq.batching.job import Step
from onnxq.batching.result import JobResult
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.convert import convert
from onnxq.conversion.planning.scheme import Scheme
from onnxq.exporting.export import export

Figures = dict[str, Any]

_COLUMNS = {column.name for column in fields(JobResult)} - {"loss", "warnings"}


def check_step(step: Step) -> None:
    """Refuse options that cannot go together, without reading a file or running a user's code."""
    if step.kind == "convert" and "plan" not in step.options:
        options = {key: x for key, x in step.options.items() if key in ConvertConfig.options()}
        Scheme.of(ConvertConfig.of(**options))


def do_step(step: Step) -> Figures:
    calls: dict[str, Callable[..., Figures]]
    calls = {"export": _export, "convert": _convert, "evaluate": _evaluate}
    return calls[step.kind](**step.options)


def _export(source: str, output: str, **options: Any) -> Figures:
    export(source, **options).save(output)
    return {}


def _convert(model: str, output: str, **options: Any) -> Figures:
    result = convert(model, **options)
    result.save(output)
    return {key: figure for key, figure in result.to_dict().items() if key in _COLUMNS}


def _evaluate(
    model: str, converted: str, eval_samples: int | None = None, **options: Any
) -> Figures:
    result = evaluate(model, converted, samples=eval_samples, **options)
    before, after = result.models
    figures: Figures = {"samples": result.samples, "verified_on": "eval_data"}
    for key in (*METRICS, "latency_ms"):
        figures |= {key: getattr(after, key), f"original_{key}": getattr(before, key)}
    return figures | after.figures() | {"label_problem": result.label_problem}
