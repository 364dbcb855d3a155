"""A job's steps as calls of the API."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnxq.analysis.evaluation.evaluate import evaluate
from onnxq.analysis.figures import METRICS
from onnxq.batching import keys
from onnxq.batching.job import Step
from onnxq.batching.result import JobResult
from onnxq.batching.task import BrokenJobError
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.folders.run import convert_graphs, expect_result
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.result import BrokenError, Conversion
from onnxq.exporting.export import export
from onnxq.exporting.framework import unlogged
from onnxq.io.data_files import SavedData
from onnxq.io.ledger import Ledger, keeping_ledger
from onnxq.io.manifest import files_in
from onnxq.io.reads import note_read
from onnxq.io.remote.transfers import Copies
from onnxq.io.remote.urls import Location, located, shown

Figures = dict[str, Any]

_COLUMNS = {column.name for column in fields(JobResult)} - {"loss", "warnings"}
_TRIAL_SAMPLES = 256


def check_step(step: Step) -> None:
    """Refuse options that cannot go together, without reading a file or running a user's code."""
    if step.kind == "convert" and "plan" not in step.options:
        options = {key: x for key, x in step.options.items() if key in ConvertConfig.options()}
        Scheme.of(ConvertConfig.of(**options))


def do_step(step: Step) -> Figures:
    calls: dict[str, Callable[..., Figures]]
    calls = {
        "export": _export,
        "convert": partial(_convert, step.evaluation),
        "evaluate": _evaluate,
    }
    note_read(*(name for _, name in keys.paths_in(step.options, *keys.READ, *keys.CODE)))
    return calls[step.kind](**step.options)


def files_written(step: Step) -> Iterator[Location]:
    for place in map(located, step.files_written):
        if isinstance(place, Path) and place.is_dir():
            yield from (place / name for name in files_in(place))
        else:
            yield from (place, *SavedData(place).files)


def _export(source: str, output: str, **options: Any) -> Figures:
    export(source, **options).save(output, force=True)  # It lies in the batch's own folder.
    return {}


def _convert(evaluation: dict[str, Any] | None, model: str, output: str, **options: Any) -> Figures:
    config = ConvertConfig.of(**options)
    expect_result(model, output, config)
    result = convert_graphs(model, config)
    replaces = isinstance(place := located(output), Path) and place.exists()
    if evaluation and replaces and not (config.force or result.is_broken):
        _try_out(result, Path(output), evaluation)
    try:
        result.save(output)
    except BrokenError as error:
        figures = _columns_of(result) | {"output": shown(error.output)}
        raise BrokenJobError(str(error), figures) from error
    return _columns_of(result)


def _try_out(result: Conversion, output: Path, evaluation: dict[str, Any]) -> None:
    """A model that only `eval_data` shows to be broken must not replace an earlier one either."""
    samples = min(evaluation.get("eval_samples", _TRIAL_SAMPLES), _TRIAL_SAMPLES)
    with closing(Copies()) as copies:
        result.save(trial := copies.folder / output.name)
        options: dict[str, Any] = evaluation | {"converted": trial, "eval_samples": samples}
        # What this reads and warns of belongs to the evaluation's record.
        with keeping_ledger(Ledger()), unlogged():
            figures = _evaluate(**options)
    if figures["verdict"] == "broken":
        own = {field.name for field in fields(result.evidence)} & figures.keys() - {"verified_with"}
        result.evidence = replace(result.evidence, **{key: figures[key] for key in own})
        result.is_broken = True


def _columns_of(result: Conversion) -> Figures:
    return {key: figure for key, figure in result.to_dict().items() if key in _COLUMNS}


def _evaluate(
    model: str, converted: str, eval_samples: int | None = None, **options: Any
) -> Figures:
    result = evaluate(model, converted, samples=eval_samples, **options)
    before, after = result.models
    figures: Figures = {"samples": result.samples, "verified_on": "eval_data"}
    for key in (*METRICS, "latency_ms"):
        figures |= {key: getattr(after, key), f"original_{key}": getattr(before, key)}
    plain = asdict(after)
    figures |= {key: plain[key] for key in after.figures()}
    return figures | {"label_problem": result.label_problem}
