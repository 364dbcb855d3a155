"""`genai_config.json`, with which onnxruntime-genai generates from a decoder-only folder."""

from typing import Any

import onnx_ir as ir

from onnxq.generation.settings import Settings
from onnxq.generation.signature import cache_key
from onnxq.passes.core.errors import OnnxqError, some_of
from onnxq.passes.core.graph import fed_inputs, name_of

_KINDS = ("key", "value")
_INPUTS = ("input_ids", "attention_mask", "position_ids")
# For a model with no table of positions, which has no limit of its own.
_DEFAULT_CONTEXT = 2048


def genai_config(decoder: ir.Model, graph: str, settings: Settings) -> dict[str, Any]:
    """Raise, with the reason alone, for a model that the runtime cannot describe."""
    inputs = {name_of(value): value for value in fed_inputs(decoder)}
    outputs = {name_of(value): value for value in decoder.graph.outputs}
    layers = sum(map(bool, map(cache_key, inputs))) // 2
    caches = [f".{layer}.{kind}" for layer in range(layers) for kind in _KINDS]
    pasts, presents = ([side + x for x in caches] for side in ("past_key_values", "present"))
    if others := [name for name in inputs if name not in (*_INPUTS, *pasts)]:
        raise OnnxqError(f"it takes {some_of(others)}, which that runtime does not feed")
    if lacking := [name for name in ("logits", *presents) if name not in outputs]:
        raise OnnxqError(f"it has no output {some_of(lacking)}")
    shapes = {tuple(_sizes(inputs[name])[1::2]) for name in pasts}
    if len(shapes) != 1 or any(len(_sizes(inputs[name])) != 4 for name in pasts):
        raise OnnxqError("its caches do not all have one shape, [batch, heads, length, size]")
    if not (ends := settings.numbers("eos_token_id")):
        raise OnnxqError("its settings have no eos_token_id")
    ((groups, size),), declared = shapes, settings.head_shape
    groups, size = groups or declared["heads"], size or declared["size"]
    heads = settings.number("num_attention_heads", "num_heads", "n_head") or groups
    words = [None, *_sizes(outputs["logits"])][-1] or settings.number("vocab_size")
    if not (groups and heads and size and words):
        raise OnnxqError("neither it nor its settings give the sizes of its heads and vocabulary")
    context = settings.context_length or _DEFAULT_CONTEXT
    section = {
        "filename": graph,
        "session_options": {"provider_options": []},
        "hidden_size": settings.number("hidden_size", "d_model", "n_embd") or heads * size,
        "head_size": size,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "num_hidden_layers": layers,
        "inputs": {name: name for name in _INPUTS if name in inputs}
        | {f"past_{kind}_names": f"past_key_values.%d.{kind}" for kind in _KINDS},
        "outputs": {"logits": "logits"}
        | {f"present_{kind}_names": f"present.%d.{kind}" for kind in _KINDS},
    }
    model = {
        "type": "decoder",
        "vocab_size": words,
        "context_length": context,
        "bos_token_id": [*settings.numbers("bos_token_id"), *ends][0],
        "eos_token_id": settings.get("eos_token_id"),
        "pad_token_id": [*settings.numbers("pad_token_id"), *ends][0],
        "decoder": section,
    }
    # Only the runtime's own attention operators can write a cache in place.
    return {"model": model, "search": {"max_length": context, "past_present_share_buffer": False}}


def _sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in value.shape or ()]
