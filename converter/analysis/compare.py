"""`onnxq.compare`: a converted model against its original, layer by layer."""

import logging
import os

from onnxq.analysis.comparison.gate import apply_gate
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.config import CompareConfig
from onnxq.analysis.figures import Limits
from onnxq.analysis.reporting.command import rebuilt_command
from onnxq.analysis.reporting.page import render_page
from onnxq.analysis.scoring import Scorer
from onnxq.data.batches import Data
from onnxq.data.config import ShapeOption
from onnxq.data.source import DataSource
from onnxq.data.split import SYNTHETIC_SAMPLES
from onnxq.data.streams import with_states
from onnxq.data.synthetic import synthetic_batches
from onnxq.io.atomic import check_outputs, write_whole
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.runtime.config import Libraries
from onnxq.runtime.session import Runtime

logger = logging.getLogger("onnxq")

# Not the seed that convert fits its ranges on.
_SEED = 2


def compare(
    origin: ModelSource,
    converted: ModelSource,
    *,
    data: Data | None = None,
    samples: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    resize: int | str | None = None,
    fit: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    max_length: int | None = None,
    shape: ShapeOption = None,
    task: str | os.PathLike[str] | None = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
    all: bool = False,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Run both models on the same samples, and measure the error of each layer and output.

    Without `data` the samples are synthetic. The keywords are the flags of `onnxq compare`. If the
    model misses `min_sqnr` or `min_agreement`, the report is still written, and the `OnnxqError`
    that is raised has the result as its `comparison`.
    """
    config = CompareConfig.of(
        data=data,
        samples=samples,
        labels=labels,
        resize=resize,
        fit=fit,
        tokenizer=tokenizer,
        max_length=max_length,
        shape=shape,
        task=task,
        custom_ops=custom_ops,
        provider=provider,
        all=all,
        min_sqnr=min_sqnr,
        min_agreement=min_agreement,
        html=html,
    )
    first, second = load_model(origin), load_model(converted)
    _check_interfaces(first, second)
    source, runtime = DataSource(config), Runtime.of(config)
    # The converted model's inputs, since convert's --shape may have fixed them.
    inputs = source.inputs_of(second.model)
    read = [*first.files, *second.files, *config.files("read", "code")]
    check_outputs(config.files("written"), read)
    if source.is_empty:
        count = SYNTHETIC_SAMPLES if samples is None else config.samples
        batches = Spool(synthetic_batches(first.model, inputs, count, _SEED, runtime))
    else:
        [given] = source.parts(inputs, [config.samples])
        batches = Spool(with_states(given, inputs, lambda: runtime.open(first.model, first.label)))

    scorer = Scorer(first, batches, runtime, config, is_synthetic=source.is_empty)
    if config.min_agreement is not None:
        scorer.rubric.require_agreement()
    score = scorer.score(second.model, second.label)
    for warning in score.cautions():
        logger.warning("%s", warning)
    comparer = ModelComparer(scorer, second, score, batches, all_tensors=config.all)
    result, failure = apply_gate(comparer, Limits(config.min_sqnr, config.min_agreement))
    if config.html is not None:
        page = render_page(comparer, result, rebuilt_command(comparer, config))
        write_whole(config.html, page.encode())
    if failure:
        raise failure
    return result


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
