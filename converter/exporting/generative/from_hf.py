"""`hf:ID --cache`: a model of transformers that generates, as a checked folder."""

import logging
from typing import Any

from onnxq.exporting import hf_inputs
from onnxq.exporting.from_hf import locate, pretrained
from onnxq.exporting.generative import layout
from onnxq.exporting.generative.check import check_generations
from onnxq.exporting.generative.genai import GENAI_FILE, genai_config
from onnxq.exporting.generative.graphs import trace_decoder, trace_encoder
from onnxq.exporting.generative.layers import use_standard_layers
from onnxq.exporting.generative.reference import generate
from onnxq.exporting.generative.settings import as_json, settings_files
from onnxq.exporting.network import CHECKED_BATCH, TRACED_BATCH, Request
from onnxq.exporting.result import FolderResult
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import is_op
from onnxq.passes.core.record_key import TASK_KEY

logger = logging.getLogger(__name__)

# The tokens of the prompt and of each cached step. Tracing takes a size of 1 for a constant, so the
# check must show that such sizes work, and that no other was baked in.
_TRACED_LENGTHS = (5, 4)
_CHECKED_LENGTHS = {CHECKED_BATCH: (7, 1, 1, 3, 1), 1: (1, 1, 2)}
_SOUND = ("input_features", "input_values")


def load(name: str, request: Request) -> FolderResult:
    name = locate(name)
    module, label = pretrained(name, request), request.label
    _refuse_other_models(module, label)
    has_encoder = module.config.is_encoder_decoder
    source, probe, axes = (
        hf_inputs.sequences(module.get_encoder(), label) if has_encoder else ({}, {}, [])
    )
    traced = generate(module, source, TRACED_BATCH, _TRACED_LENGTHS, label)
    checked = [generate(module, probe, *sizes, label) for sizes in _CHECKED_LENGTHS.items()]

    files = settings_files(name, module)
    if genai := genai_config(module, traced):
        files[GENAI_FILE] = as_json(genai)

    use_standard_layers(module, traced, label)
    if has_encoder:
        encoder = trace_encoder(module, source, len(axes) > 1, f"the encoder of {label}")
        decoder = trace_decoder(module, traced, f"the decoder of {label}")
        graphs = {layout.ENCODER_FILE: encoder, layout.DECODER_FILE: decoder}
    else:
        encoder, decoder = None, trace_decoder(module, traced, label)
        graphs = {layout.MODEL_FILE: decoder}
    if not any(is_op(node, "Attention") for node in decoder.graph.all_nodes()):
        logger.info("The attention of %s stays in MatMul and Softmax nodes.", label)
    if not has_encoder or module.main_input_name in _SOUND:
        decoder.metadata_props[TASK_KEY] = "speech-to-text" if has_encoder else "language-model"

    check = check_generations(encoder, decoder, checked, request.runtime, label)
    return FolderResult(check, None, decoder, graphs, files)


def _refuse_other_models(module: Any, label: str) -> None:
    if not module.can_generate():
        raise OnnxqError(
            f"{label} is a {type(module).__name__}, which does not generate text, so it has no "
            "cache. Leave --cache out."
        )
    known = (layout.TOKENS, *_SOUND) if module.config.is_encoder_decoder else (layout.TOKENS,)
    if module.main_input_name not in known:
        raise OnnxqError(
            f"{label} generates from {module.main_input_name!r}, and --cache knows tokens, and "
            "encoders of sound. Leave --cache out."
        )
