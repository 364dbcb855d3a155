"""`onnxq.compare`: a converted model against its original, layer by layer."""

import logging
import os

from onnxq.analysis.comparison.gate import check_threshold, judge
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.reporting.page import render_page
from onnxq.analysis.reporting.remedy import Setup
from onnxq.conversion.planning.options import whole_number
from onnxq.data.batches import Data
from onnxq.data.inputs import ShapeOption, input_specs
from onnxq.data.split import SYNTHETIC_SAMPLES, read_parts
from onnxq.data.synthetic import synthetic_batches
from onnxq.io.atomic import check_output, write_whole
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.io.remote.trust import refuse_remote_code
from onnxq.io.remote.urls import Location
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.runtime.session import Libraries, Runtime

logger = logging.getLogger("onnxq")

_DEFAULT_SAMPLES = 32
# Not the seed that convert fits its ranges on.
_SEED = 2


def compare(
    origin: ModelSource,
    converted: ModelSource,
    *,
    data: Data | None = None,
    samples: int | None = None,
    resize: int | str | None = None,
    shape: ShapeOption = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
    all: bool = False,
    min_sqnr: float | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Run both models on the same samples, and measure the error of each layer and output.

    Without `data` the samples are synthetic. The keywords are the flags of `onnxq compare`. If an
    output is below `min_sqnr`, the report is still written, and the `OnnxqError` that is raised
    has the result as its `comparison`.
    """
    if samples is not None:
        whole_number("--samples", samples, 1)
    if min_sqnr is not None:
        check_threshold(min_sqnr)
    refuse_remote_code("--custom-ops", custom_ops)
    first, second = load_model(origin), load_model(converted)
    _check_interfaces(first, second)
    runtime = Runtime.of(custom_ops, provider)
    # The converted model's inputs, since convert's --shape may have fixed them.
    inputs = input_specs(second.model, shape)
    setup = Setup.of(data, resize, shape, runtime)
    if html is not None:
        _check_report_path(html, [*first.files, *second.files, *setup.files])
    if data is None:
        count = samples or SYNTHETIC_SAMPLES
        batches = Spool(synthetic_batches(first.model, inputs, count, _SEED, runtime))
    else:
        [batches] = read_parts(data, inputs, [samples or _DEFAULT_SAMPLES], resize)

    comparer = ModelComparer(
        first, second, batches, runtime, is_synthetic=data is None, all_tensors=all
    )
    for warning in comparer.outputs.cautions():
        logger.warning("%s", warning)
    result, failure = (comparer.result, None) if min_sqnr is None else judge(comparer, min_sqnr)
    if html is not None:
        write_whole(html, render_page(comparer, result, setup).encode())
    if failure:
        raise failure
    return result


def _check_report_path(html: object, inputs: list[Location]) -> None:
    if not isinstance(html, str | os.PathLike):
        raise OnnxqError(f"--html is the path of a file, such as report.html, not {html!r}.")
    check_output(html, inputs)


def _check_interfaces(first: LoadedModel, second: LoadedModel) -> None:
    inputs = [sorted(map(name_of, fed_inputs(one.model))) for one in (first, second)]
    outputs = [sorted(map(name_of, one.model.graph.outputs)) for one in (first, second)]
    if inputs[0] != inputs[1]:
        kind, names = "inputs", inputs
    elif not set(outputs[0]) & set(outputs[1]):
        kind, names = "outputs", outputs
    else:
        return
    raise OnnxqError(
        f"The models have different {kind}: {first.label} has {', '.join(names[0])}, and "
        f"{second.label} has {', '.join(names[1])}. Pass a model and one converted from it."
    )
