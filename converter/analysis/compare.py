"""`onnxq.compare`: a converted model against its original, layer by layer."""

import itertools
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from onnxq.analysis.comparison.gate import gated, passing
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.config import CompareConfig
from onnxq.analysis.figures import Limits
from onnxq.analysis.reporting.command import rebuilt_command
from onnxq.analysis.reporting.page import render_page
from onnxq.analysis.scoring import Scorer
from onnxq.data.batches import Batch, Data
from onnxq.data.beside import FEATURES_FILE, file_beside
from onnxq.data.config import ShapeOption
from onnxq.data.inputs import input_specs
from onnxq.data.source import DataSource
from onnxq.data.split import SYNTHETIC_SAMPLES, doubling, up_to
from onnxq.data.streams import as_stream, with_states
from onnxq.data.synthetic import synthetic_batches
from onnxq.data.tokenizer import TOKENIZER_FILE, VOCABULARY_FILE
from onnxq.exporting.pretrained import graphs_of
from onnxq.generation.graphs import Graphs
from onnxq.generation.program import ONE_FILE, Generation
from onnxq.generation.prompts import Prompts
from onnxq.io.atomic import expect_outputs, write_whole
from onnxq.io.ledger import keeping_ledger
from onnxq.io.load import LoadedModel, ModelSource, file_of
from onnxq.io.reads import note_read
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.runtime.config import Libraries
from onnxq.runtime.session import Runtime
from onnxq.targets.opening import open_beside

logger = logging.getLogger("onnxq")

# Not the seed that convert fits its ranges on.
_SEED = 2


@keeping_ledger()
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
    config = CompareConfig.of_call(locals())
    first, second = graphs_of(origin), Graphs(converted)
    first.require_inputs_of(second)
    pairs, runtime = _paired(first, second), Runtime.of(config)
    chain = next(iter(first.chains(config)), None)
    reports = [first.file_for(graph, config.html) for graph in pairs if config.html is not None]
    note_read(*config.files("read", "code"))
    expect_outputs(reports)
    count = SYNTHETIC_SAMPLES if samples is None and config.data is None else config.samples
    *_, (original, rival) = pairs.items()
    rivals = {graph.label: other.model for graph, other in pairs.items()}
    open_ = partial(open_beside, runtime)
    programs = {x: Generation(chain, x, rivals, open_) if chain else ONE_FILE for x in pairs}
    if chain:
        for other in second.chains(config)[:1] if second.layout else ():
            other.require_tokens_of(chain)
            programs[original].genai_config = other.genai_config
        given = Prompts(config, chain=chain, runtime=runtime).batches(stops=[count])
    else:
        given = _batches(DataSource(config), original, rival, count, runtime)
    [batches] = up_to(given, [count])

    is_synthetic, last = config.data is None, programs[original]
    scorer = Scorer(original, batches, runtime, config, is_synthetic=is_synthetic, program=last)
    if config.min_agreement is not None:
        scorer.rubric.require_agreement()
    scorer = scorer if config.min_sqnr is None else scorer.at("limit")
    score = scorer.score(rival.model, rival.label)
    if samples is None and not is_synthetic:
        score = scorer.settled(score, rival.model, rival.label, scorer.on_each(doubling(given)))
    score = scorer.with_texts(score, rival.model, rival.label).as_deployed()
    for warning in score.cautions():
        logger.warning("%s", warning)
    limits, results = Limits(config.min_sqnr, config.min_agreement), {}
    scorers = itertools.starmap(scorer.for_graph, programs.items())
    for own, report in itertools.zip_longest(scorers, reports):
        feeds = own.feeds(len(batches))
        comparer = ModelComparer(own, pairs[own.original], score, feeds, all_tensors=config.all)
        results[first.prefix_of(own.original)] = result = gated(comparer.result, score, limits)
        if report is not None:
            page = render_page(comparer, result, rebuilt_command(comparer, config))
            write_whole(report, page.encode())
    return passing(Comparison.of_graphs(results), score, limits)


def _batches(
    source: DataSource, original: LoadedModel, rival: LoadedModel, count: int, runtime: Runtime
) -> Iterator[Batch]:
    # The converted model's inputs, since convert's --shape may have fixed them.
    own = {spec.name: spec for spec in input_specs(original.model)}
    inputs = [spec.as_wide_as(own[spec.name]) for spec in source.inputs_of(rival.model)]
    # A converted file is often saved away from the tokenizer and the settings.
    if not file_beside(file_of(rival.model), FEATURES_FILE, TOKENIZER_FILE, VOCABULARY_FILE):
        inputs = [replace(spec, model_file=file_of(original.model)) for spec in inputs]
    if source.is_empty:
        return iter(synthetic_batches(original.model, inputs, count, _SEED, runtime))
    # Quantizers lengthen the ways by which the graph shows its states.
    inputs = [replace(spec, fed_by=own[spec.name].fed_by) for spec in inputs]
    given = source.for_models([original, rival]).batches(inputs, stops=[count])
    given, inputs = as_stream(given, inputs, original.model, count)
    return with_states(given, inputs, lambda: runtime.open(original.model, original.label))


def _paired(first: Graphs, second: Graphs) -> dict[LoadedModel, LoadedModel]:
    if len(first.preferred) != len(second.preferred):
        raise OnnxqError(
            f"The models have different graphs: {first.label} has {len(first.preferred)}, and "
            f"{second.label} has {len(second.preferred)}. Pass a model and one converted from it."
        )
    pairs = dict(zip(first.preferred, second.preferred, strict=True))
    for pair in pairs.items():
        _check_interfaces(*pair)
    return pairs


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
