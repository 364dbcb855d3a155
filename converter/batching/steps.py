"""A job's steps as calls of the API."""

import inspect
from collections.abc import Callable
from typing import Any

from onnxq.analysis.evaluation.evaluate import evaluate
from onnxq.batching import keys
from onnxq.batching.job import Step
from onnxq.conversion.convert import convert
from onnxq.conversion.planning.options import whole_number
from onnxq.conversion.request import check_request
from onnxq.data.images import parse_resize
from onnxq.exporting.export import export
from onnxq.exporting.flags import parse_numbers, parse_size
from onnxq.io.remote.trust import refuse_remote_code

Figures = dict[str, Any]

_CONVERSION_FIGURES = (
    "precision",
    "size_bytes",
    "original_size_bytes",
    "sqnr_db",
    "agreement",
    "samples",
    "verified_on",
    "latency_ms",
    "original_latency_ms",
)


def check_step(step: Step) -> None:
    """Refuse bad options, without reading a file or running a user's code."""
    options = step.options
    for key in keys.CODE:
        refuse_remote_code(key, options.get(key))
    if step.kind == "export":
        parse_size(options.get("size"))
        for key in ("mean", "std"):
            parse_numbers(options.get(key), f"--{key}")
    elif step.kind == "evaluate":
        whole_number("eval_samples", options.get("eval_samples", 1), 1)
    elif "plan" not in options:
        parameters = inspect.signature(convert).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        # On a cluster, only the workers need have the provider.
        check_request(defaults | options | {"passes": (), "custom_ops": (), "provider": None})
    parse_resize(options.get("resize"), "--resize")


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
    report = result.to_dict()
    return {key: report[key] for key in _CONVERSION_FIGURES}


def _evaluate(
    model: str, converted: str, eval_samples: int | None = None, **options: Any
) -> Figures:
    result = evaluate(model, converted, samples=eval_samples, **options)
    before, after = result.models
    figures: Figures = {"samples": result.samples, "verified_on": "eval_data"}
    for key in ("top1", "top5", "latency_ms"):
        figures |= {key: getattr(after, key), f"original_{key}": getattr(before, key)}
    return figures | {"sqnr_db": after.sqnr_db, "agreement": after.agreement}
