"""A conversion for each graph of a model. Each is scored with those converted before it."""

import logging

import onnx_ir as ir

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.folders.options import options_by_graph
from onnxq.conversion.folders.result import FolderConversion
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.prompt_sampling import Stage
from onnxq.conversion.result import Conversion
from onnxq.data.split import SYNTHETIC_SAMPLES
from onnxq.generation.chain import Chain
from onnxq.generation.graphs import Graphs
from onnxq.generation.prompts import Prompts
from onnxq.generation.seat import Seat
from onnxq.io.atomic import check_outputs
from onnxq.io.load import LoadedModel, ModelSource
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.runtime.session import Runtime
from onnxq.targets.foreign import open_guarded
from onnxq.targets.names import target_named

logger = logging.getLogger("onnxq")

# With those that verify, two rounds of writing.
_SELF_WRITTEN_SAMPLES = 40


def convert_graphs(source: ModelSource, config: ConvertConfig) -> Conversion:
    if config.plan is None:  # Refuse what the target cannot take, before any file is read.
        Scheme.of(config, may_write_data=True)
    graphs = Graphs(source)
    check_outputs(config.files("written"), graphs.files)
    if chains := graphs.chains(config):
        parts = _generative_parts(graphs, chains, config)
    else:
        parts = [Pipeline(graphs.models[0], config).run()]
    return FolderConversion(graphs, parts, config.files("read")) if graphs.layout else parts[0]


def _generative_parts(
    graphs: Graphs, chains: list[Chain], config: ConvertConfig
) -> list[Conversion]:
    if config.inputs or config.outputs:
        raise OnnxqError(
            f"{graphs.label} could not generate once it is cut. Leave out --inputs and --outputs, "
            "or name one graph and pass its inputs as arrays."
        )
    if config.plan is None and (target := target_named(config.target)).needs_static_shapes:
        raise OnnxqError(
            f"{target.title} (--target {target.name}) needs static shapes, and the cache of "
            f"{graphs.label} grows as it generates. Export it without --cache, or name an "
            "encoder's graph, and pass --shape."
        )
    runtime, converted = Runtime.of(config), dict[str, ir.Model]()
    prompts = Prompts(config, chain=chains[0], runtime=runtime)

    def pipeline(graph: LoadedModel, own: ConvertConfig) -> Pipeline:
        chain = next(chain for chain in chains if graph in chain.models)
        return Pipeline(
            graph, own, Stage(Seat(chain, graph, converted, runtime, open_guarded), prompts)
        )

    # All are made first, since that is what refuses bad input.
    options = options_by_graph(graphs, _with_count(config, chains[0]))
    pipelines, parts = [*map(pipeline, graphs.models, options)], []
    for graph in graphs.models:
        if len(graphs.models) > 1:
            logger.info("Converting %s.", graph.label)
        parts.append(pipelines.pop(0).run())
        converted[graph.label] = parts[-1].graph
    return parts


def _with_count(config: ConvertConfig, chain: Chain) -> ConvertConfig:
    """With no data, samples are made up, and no more of them than the precision needs."""
    if config.data is not None or config.plan is not None or "samples" in config.model_fields_set:
        return config
    is_fitted = chain.encoder is None and PRECISIONS[str(config.precision)].is_quantized
    return config.but(samples=_SELF_WRITTEN_SAMPLES if is_fitted else SYNTHETIC_SAMPLES)
