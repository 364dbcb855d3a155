"""Running a model of transformers step by step, on tensors that have the graphs' names."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import transformers
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from onnxq.exporting.generative import layout

Tensors = dict[str, Any]

_KINDS = ("key", "value")


def takes(module: Any, name: str) -> bool:
    return name in inspect.signature(module.forward).parameters


def encode(module: Any, inputs: Tensors) -> Tensors:
    return {layout.ENCODER_OUTPUT: module.get_encoder()(**inputs, return_dict=True)[0]}


def decode(module: Any, inputs: Tensors, cache: Any) -> tuple[Any, Any]:
    """Return the logits and the cache after one step. Given no cache, the model makes its own."""
    if module.config.is_encoder_decoder:
        states = transformers.modeling_outputs.BaseModelOutput(inputs[layout.ENCODER_STATES])
        keywords = {"decoder_input_ids": inputs[layout.TOKENS], "encoder_outputs": states}
        if layout.ENCODER_MASK in inputs:
            keywords[layout.MASK] = inputs[layout.ENCODER_MASK]
    else:
        keywords = {name: x for name, x in inputs.items() if not name.startswith(layout.PAST)}
    # transformers has renamed this argument, and the result's field with it.
    name = "cache" if takes(module, "cache") else "past_key_values"
    result = module(**keywords, **{name: cache}, use_cache=True, return_dict=True)
    return result.logits, result.get("cache", result.get("past_key_values"))


def decode_with_past(module: Any, inputs: Tensors) -> Tensors:
    """Run one step as the graph does, with the cache in tensors. Cross-attention's starts empty."""
    # With no config every layer keeps every position, and only the mask applies a sliding window.
    cache = transformers.DynamicCache()
    past = [tensor for name, tensor in inputs.items() if name.startswith(layout.PAST)]
    for keys, values in zip(past[::2], past[1::2], strict=True):
        cache.layers.append(layer := DynamicLayer())
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    if module.config.is_encoder_decoder:
        cache = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
    logits, cache = decode(module, inputs, cache)
    return {layout.LOGITS: logits, **dict(presents(module, cache))}


def holds_keys_and_values(module: Any, cache: Any) -> bool:
    """Tell whether keys and values are all the state that the model carries from step to step."""
    if not isinstance(cache, transformers.Cache):
        return False
    parts = _parts(module, cache).values()
    layers = [layer for part in parts for layer in part.layers]
    return (
        bool(layers)
        and all(type(part) is transformers.DynamicCache for part in parts)
        and all(type(x) in (DynamicLayer, DynamicSlidingWindowLayer) for x in layers)
        and all(layer.is_initialized for layer in layers)
    )


def presents(module: Any, cache: Any) -> Iterator[tuple[str, Any]]:
    """Yield the cache's tensors, with the names and in the order of the graph's outputs."""
    parts = _parts(module, cache)
    for index, layers in enumerate(zip(*(part.layers for part in parts.values()), strict=True)):
        for infix, layer in zip(parts, layers, strict=True):
            for kind, tensor in zip(_KINDS, (layer.keys, layer.values), strict=True):
                yield f"{layout.PRESENT}.{index}{infix}.{kind}", tensor


def _parts(module: Any, cache: Any) -> Mapping[str, Any]:
    if not isinstance(cache, transformers.EncoderDecoderCache):
        return {"": cache}
    if not module.config.is_encoder_decoder:  # GPT-2 and others can be either.
        return {"": cache.self_attention_cache}
    return {".decoder": cache.self_attention_cache, ".encoder": cache.cross_attention_cache}
