"""`genai_config.json`, with which onnxruntime-genai generates from a decoder-only folder."""

from typing import Any

from onnxq.exporting.generative import layout
from onnxq.exporting.generative.check import Generation

GENAI_FILE = "genai_config.json"
# For a model with no table of positions, which has no limit of its own.
_DEFAULT_CONTEXT = 2048


def genai_config(module: Any, generation: Generation, graph: str) -> dict[str, Any] | None:
    """Return None for a model that the runtime cannot describe."""
    shapes = {array.shape for array in generation.empty_past.values()}
    ends = module.generation_config.eos_token_id
    if generation.source or len(shapes) > 1 or ends is None:
        return None
    ((_, heads, _, head_size),) = shapes
    config, tokens = module.config.get_text_config(decoder=True), module.generation_config
    end = ends if isinstance(ends, int) else ends[0]
    context = getattr(config, "max_position_embeddings", None) or _DEFAULT_CONTEXT
    decoder = {
        "filename": graph,
        "session_options": {"provider_options": []},
        "hidden_size": config.hidden_size,
        "head_size": head_size,
        "num_attention_heads": config.num_attention_heads,
        "num_key_value_heads": heads,
        "num_hidden_layers": len(generation.empty_past) // 2,
        "inputs": {name: name for name in generation.steps[0].feed}
        | {f"past_{kind}_names": f"{layout.PAST}.%d.{kind}" for kind in ("key", "value")},
        "outputs": {layout.LOGITS: layout.LOGITS}
        | {f"present_{kind}_names": f"{layout.PRESENT}.%d.{kind}" for kind in ("key", "value")},
    }
    model = {
        "type": "decoder",
        "vocab_size": generation.steps[0].logits.shape[-1],
        "context_length": context,
        "bos_token_id": end if tokens.bos_token_id is None else tokens.bos_token_id,
        "eos_token_id": ends,
        "pad_token_id": end if tokens.pad_token_id is None else tokens.pad_token_id,
        "decoder": decoder,
    }
    # Only the runtime's own attention operators can write a cache in place.
    return {"model": model, "search": {"max_length": context, "past_present_share_buffer": False}}
