"""Swapping a model's layers for equals that trace to single standard operators."""

from contextlib import suppress
from typing import Any

import torch
import transformers

from onnxq.exporting.check import MIN_SQNR_DB
from onnxq.exporting.framework import unlogged
from onnxq.exporting.generative.check import Generation
from onnxq.exporting.generative.reference import generate
from onnxq.passes.core.errors import OnnxqError
from onnxq.tasks.metrics import ErrorMeter

_ATTENTION = "onnxq"


def use_standard_layers(module: Any, generation: Generation, label: str) -> None:
    """Keep the model's own attention if it does more than the operator, as one with sinks does."""
    activations = transformers.activations
    for name, child in list(module.named_modules()):
        if isinstance(child, activations.NewGELUActivation | activations.FastGELUActivation):
            module.set_submodule(name, torch.nn.GELU(approximate="tanh"))

    transformers.AttentionInterface.register(_ATTENTION, _attention)
    # An additive mask is always given in full, and a runtime would convert a boolean one per layer.
    additive_mask = transformers.AttentionMaskInterface()["eager"]
    transformers.AttentionMaskInterface.register(_ATTENTION, additive_mask)
    with unlogged():
        # Of the ways to run a mixture of experts, this alone has no branch on the routing.
        module.set_experts_implementation("batched_mm")
        module.set_attn_implementation(_ATTENTION)
        if not _repeats(module, generation, label):
            module.set_attn_implementation("eager")


def _repeats(module: Any, generation: Generation, label: str) -> bool:
    lengths = [step.logits.shape[1] for step in generation.steps]
    with suppress(OnnxqError):
        again = generate(module, generation.source, generation.batch, lengths, label)
        meter = ErrorMeter()
        for step, other in zip(generation.steps, again.steps, strict=True):
            meter.add(step.without_padding(step.logits), step.without_padding(other.logits))
        return meter.result().rank >= MIN_SQNR_DB
    return False


def _attention(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    position_bias: Any = None,
    **_: Any,
) -> tuple[Any, None]:
    """Grouped keys and values go in as they are, with no copy for each query head."""
    if value.shape[-1] != query.shape[-1]:
        raise NotImplementedError("torch would trace the result with the query's head size")
    bias = attention_mask
    if position_bias is not None:
        bias = position_bias if bias is None else position_bias + bias
    results = torch.onnx.ops.attention(query, key, value, bias, scale=scaling, softcap=softcap or 0)
    return results[0].transpose(1, 2).contiguous(), None
