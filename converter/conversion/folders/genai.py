"""What a folder needs for a runtime that generates by itself."""

from typing import Any

from onnxq.data.beside import read_object
from onnxq.generation.genai_config import genai_config
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import GENAI_FILE
from onnxq.generation.settings import Settings
from onnxq.generation.signature import has_cache, needs_encoder
from onnxq.passes.core.errors import OnnxqError
from onnxq.targets.target import Target


def settings_for(graphs: Graphs, target: Target) -> dict[str, Any]:
    """Return the folder's genai_config.json or a new one, or refuse what it could not load."""
    if file := graphs.client_files.get(GENAI_FILE):
        return read_object(file)
    decoder = graphs.models[-1]
    if needs_encoder(decoder.model):
        reason = "it is an encoder-decoder that the runtime's own builder did not write"
    elif not has_cache(decoder.model):
        reason = "it is no decoder with a key/value cache"
    elif not graphs.layout:
        reason = "it is a single file, and not the folder that holds its tokenizer and settings"
    elif len(graphs.models) > 1:
        reason = "it has several decoders"
    else:
        try:
            settings = Settings(graphs.layout.graphs[-1].parent)
            return genai_config(decoder.model, graphs.place_of(decoder), settings)
        except OnnxqError as error:
            reason = str(error).removesuffix(".")
    raise OnnxqError(
        f"{target.title} (--target {target.name}) cannot load {graphs.label}: {reason}. Pass a "
        "language model's folder, as `onnxq export hf:ID --cache` writes it, or use --target cpu."
    )
