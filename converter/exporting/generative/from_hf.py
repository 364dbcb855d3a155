"""`hf:ID --cache`: a model of transformers that generates, as a checked folder."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxq.data.inputs import PIXELS
from onnxq.exporting import hf_inputs
from onnxq.exporting.from_hf import locate, pretrained
from onnxq.exporting.generative import layout
from onnxq.exporting.generative.check import ONE_PASS, check_generations
from onnxq.exporting.generative.graphs import trace_decoder, trace_encoder
from onnxq.exporting.generative.layers import use_standard_layers
from onnxq.exporting.generative.reference import generate
from onnxq.exporting.hf_files import settings_files
from onnxq.exporting.network import CHECKED_BATCH, TRACED_BATCH, Request
from onnxq.exporting.repository import Repository
from onnxq.exporting.result import FolderResult
from onnxq.generation.client_files import as_json
from onnxq.generation.genai_config import genai_config
from onnxq.generation.layout import CONFIG_FILE, GENAI_FILE
from onnxq.generation.settings import Settings
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import is_op
from onnxq.passes.core.record_key import TASK_KEY

logger = logging.getLogger(__name__)

# The tokens of the prompt and of each cached step. Tracing takes a size of 1 for a constant, so the
# check must show that such sizes work, and that no other was baked in.
_TRACED_LENGTHS = (5, 4)
_CHECKED_LENGTHS = {CHECKED_BATCH: (7, 1, 1, 3, 1), 1: (1, 1, 2)}
_SOUND = ("input_features", "input_values")


def load(repository: Repository, request: Request) -> FolderResult:
    return with_cache(repository, pretrained(locate(repository.name), request), request)


def with_cache(
    repository: Repository, module: Any, request: Request, place: str = ""
) -> FolderResult:
    """The names of the graphs start with `place`."""
    label, has_encoder = request.label, module.config.is_encoder_decoder
    _refuse_other_models(module, label)
    source = hf_inputs.Inputs({}, {}, {})
    if has_encoder:
        source = hf_inputs.of_client(locate(repository.name), module.get_encoder(), request)
    traced = generate(module, source.traced, TRACED_BATCH, _TRACED_LENGTHS, label)
    checked = [generate(module, source.probe, *sizes, label) for sizes in _CHECKED_LENGTHS.items()]

    files = settings_files(repository, module, generates=True)
    use_standard_layers(module, traced, label)
    if has_encoder:
        encoder = trace_encoder(module, source, f"the encoder of {label}")
        decoder = trace_decoder(module, traced, f"the decoder of {label}")
        graphs = {place + layout.ENCODER_FILE: encoder, place + layout.DECODER_FILE: decoder}
    else:
        encoder, decoder = None, trace_decoder(module, traced, label)
        graphs = {place + layout.MODEL_FILE: decoder}
        with suppress(OnnxqError):  # Other clients still load it.
            files[GENAI_FILE] = as_json(
                genai_config(decoder, next(iter(graphs)), _settings_of(module))
            )
    if not any(is_op(node, "Attention") for node in decoder.graph.all_nodes()):
        logger.info("The attention of %s stays in MatMul and Softmax nodes.", label)
    if not has_encoder or module.main_input_name in _SOUND:
        decoder.metadata_props[TASK_KEY] = "speech-to-text" if has_encoder else "language-model"

    check = check_generations(encoder, decoder, checked, request.runtime, label)
    return FolderResult(check, None, decoder, graphs, files)


def _settings_of(module: Any) -> Settings:
    """The module's own have the defaults that its files leave out."""
    config = module.config.get_text_config(decoder=True)
    aliases = {name: getattr(config, name, None) for name in config.attribute_map}
    tokens = {k: x for k, x in module.generation_config.to_dict().items() if x is not None}
    return Settings(Path(), {CONFIG_FILE: config.to_dict() | aliases | tokens})


def _refuse_other_models(module: Any, label: str) -> None:
    if not module.can_generate():
        raise OnnxqError(
            f"{label} is a {type(module).__name__}, which does not generate text, so it has no "
            "cache. Leave --cache out."
        )
    others = (*_SOUND, PIXELS) if module.config.is_encoder_decoder else ()
    if module.main_input_name not in (layout.TOKENS, *others):
        raise OnnxqError(
            f"{label} generates from {module.main_input_name!r}, and onnxq knows tokens, and "
            f"encoders of sound or images. {ONE_PASS}"
        )
