"""A conversion for each graph of a model. Each is scored with those converted before it."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx_ir as ir

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.folders.contents import may_share_weights
from onnxq.conversion.folders.genai import settings_for
from onnxq.conversion.folders.options import options_by_graph
from onnxq.conversion.folders.recorded import RecordedConversion, RecordedGraphs
from onnxq.conversion.folders.result import FolderConversion
from onnxq.conversion.folders.sizes import WithTowers, run_in_turn
from onnxq.conversion.folders.tables import Decoding, Encoding
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.replay.file import write_plan
from onnxq.conversion.result import Conversion, broken_name
from onnxq.data.access import head_of
from onnxq.data.recordings import is_recording
from onnxq.data.split import SYNTHETIC_SAMPLES
from onnxq.exporting.prefixes import split_prefix
from onnxq.exporting.pretrained import gives_folder, graphs_of
from onnxq.generation.chain import Chain
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import is_folder
from onnxq.generation.program import Generation
from onnxq.generation.prompts import Prompts
from onnxq.io.atomic import check_output, expect_outputs
from onnxq.io.ledger import current_ledger, keeping_ledger
from onnxq.io.load import LoadedModel, ModelSource
from onnxq.io.reads import note_read
from onnxq.io.remote.urls import Name
from onnxq.io.whole_folder import OutputFolder
from onnxq.passes.core.errors import OnnxqError
from onnxq.runtime.session import Runtime
from onnxq.targets.generating import GeneratingTarget
from onnxq.targets.names import target_named
from onnxq.targets.opening import open_beside

logger = logging.getLogger("onnxq")

# With those that verify, two rounds of writing.
_SELF_WRITTEN_SAMPLES = 40


def expect_result(model: Name, output: Name, config: ConvertConfig) -> None:
    """Refuse an output that could not be saved before the work, which may take minutes."""
    note_read(*config.files("read", "code"))
    prefix, _ = split_prefix(model)
    if not prefix:
        current_ledger().protect([model])
    elif isinstance(config.data, Path) and not config.data.exists():
        head_of(config.data)  # It names the nearest file that does, and spares the download.
    if gives_folder(model):
        folder = OutputFolder(output, "convert", config.force, None if prefix else Path(model))
        folder.expect(config.files("written"))
    else:
        expect_outputs([output, *config.files("written")])


@keeping_ledger()
def convert_graphs(source: ModelSource, config: ConvertConfig) -> Conversion:
    if config.plan is None:  # Refuse what the target cannot take, before any file is read.
        Scheme.of(config, may_write_data=True)
    note_read(*config.files("read", "code"))
    if not split_prefix(source)[0] and is_folder(source) and is_recording(config.data):
        graphs: Graphs = RecordedGraphs(Path(source), config.data)
    else:
        graphs = graphs_of(source)
    if isinstance(target := target_named(config.target), GeneratingTarget):
        settings_for(graphs, target)
    written = [graphs.file_for(x, name) for name in config.files("written") for x in graphs.models]
    expect_outputs(written)
    if graphs.layout:
        note_read(*graphs.client_files.values())
    whole: Callable[..., Conversion] = FolderConversion
    if isinstance(graphs, RecordedGraphs):
        parts, whole = [*graphs.convert(config)], RecordedConversion
    elif chains := graphs.chains(config):
        parts = _generative_parts(graphs, chains, config)
    else:
        parts = [(WithTowers if graphs.layout else Pipeline)(graphs.models[0], config).run()]
    result = whole(graphs, parts, config.tokenizer) if graphs.layout else parts[0]
    if (plan := config.save_plan) is not None:
        # The plan of an earlier result stays with it.
        if result.is_broken and not config.force and os.path.exists(plan):  # noqa: PTH110
            check_output(plan := broken_name(plan, ".json"))
            logger.warning("The plan of the broken model goes to %s.", plan)
        for graph, part in zip(graphs.models, parts, strict=True):
            write_plan(part.plan, graphs.file_for(graph, plan))
    current_ledger().inputs.update(written)  # So that `save` replaces none of them.
    return result


def _generative_parts(
    graphs: Graphs, chains: list[Chain], config: ConvertConfig
) -> list[Conversion]:
    if config.inputs or config.outputs:
        raise OnnxqError(
            f"{graphs.label} could not generate once it is cut. Leave out --inputs and --outputs, "
            "or name one graph and pass its inputs as arrays."
        )
    target = target_named(config.target)
    if config.plan is None and target.preparation.needs_static_shapes:
        raise OnnxqError(
            f"{target.title} (--target {target.name}) needs static shapes, and the cache of "
            f"{graphs.label} grows as it generates. Export it without --cache, or name an "
            "encoder's graph, and pass --shape."
        )
    runtime, converted = Runtime.of(config), dict[str, ir.Model]()
    prompts = Prompts(config, chain=chains[0], runtime=runtime)

    def pipeline(graph: LoadedModel, own: ConvertConfig) -> Pipeline:
        chain = next(chain for chain in chains if graph in chain.models)
        program = Generation(chain, graph, converted, partial(open_beside, runtime))
        kind = Decoding if graph is graphs.models[-1] else Encoding if graph is first else Pipeline
        return (kind if shares_table else Pipeline)(graph, own, program, prompts)

    # A budget is confirmed with the encoder as it was.
    first, shares_table = graphs.models[0], may_share_weights(graphs) and not config.limits
    # All are made first, since that is what refuses bad input.
    options = options_by_graph(graphs, _with_count(config, chains[0]))
    pipelines, parts = [*map(pipeline, graphs.models, options)], []
    if isinstance(last := pipelines[-1], Decoding) and isinstance(pipelines[0], Encoding):
        last.encoding, last.converted = pipelines[0], converted
    for graph, part in zip(graphs.models, run_in_turn(graphs, pipelines), strict=True):
        parts.append(part)
        converted[graph.label] = part.graph
    return parts


def _with_count(config: ConvertConfig, chain: Chain) -> ConvertConfig:
    """With no data, samples are made up, and no more of them than the precision needs."""
    if config.data is not None or config.plan is not None or "samples" in config.model_fields_set:
        return config
    is_fitted = chain.encoder is None and not Scheme.of(config, may_write_data=True).is_cast
    return config.but(samples=_SELF_WRITTEN_SAMPLES if is_fitted else SYNTHETIC_SAMPLES)
