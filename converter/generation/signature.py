"""What each input of an encoder or a decoder is for, and so how to feed it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.data.inputs import InputSpec, input_specs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, fed_inputs, name_of

STATES, SOURCE_MASK = "encoder_hidden_states", "encoder_attention_mask"
_CACHE = re.compile(r"(?:past|present)(?:_key_values)?[._](.*\d.*)")
_LENGTH = re.compile("seq|len|past", re.IGNORECASE)
_TOKEN_INPUTS = ("input_ids", "decoder_input_ids")


@dataclass(frozen=True)
class Context:
    """All that a decoder has read. It never changes, so that several replies can start from one."""

    held: Mapping[str, Array] = field(default_factory=dict)
    """The encoder's results and the cache."""
    tokens: Array = field(default_factory=lambda: np.zeros((1, 0), np.int64))
    logits: Array = field(default_factory=lambda: np.zeros((1, 0, 0), np.float32))
    """Of the tokens that were read last."""


def cache_key(name: str) -> str | None:
    """Return what `past_key_values.0.key` and `present.0.key` share, if `name` is of a cache."""
    return found[1] if (found := _CACHE.fullmatch(name)) else None


def has_cache(model: ir.Model) -> bool:
    takes_tokens = any(value.name in _TOKEN_INPUTS for value in fed_inputs(model))
    return takes_tokens and any(cache_key(name_of(value)) for value in fed_inputs(model))


def needs_encoder(model: ir.Model) -> bool:
    names = map(name_of, fed_inputs(model))
    return any(name == STATES or _is_of_source(cache_key(name) or "") for name in names)


def _is_of_source(key: str) -> bool:
    """Tell whether a cache holds the encoder's keys or values, which no later step changes."""
    return "encoder" in key or "cross" in key


class EncoderSignature:
    def __init__(self, model: ir.Model, label: str) -> None:
        inputs = input_specs(model)
        self._masks = [spec for spec in inputs if "mask" in spec.name]
        sources = [spec for spec in inputs if spec not in self._masks]
        if len(sources) != 1:
            raise _unknown_input(label, sources[-1] if sources else inputs[0])
        [self.source] = sources
        self.takes_text = self.source.dtype.kind in "iu"

    def feed(self, source: Array) -> Feed:
        masks = {spec.name: _mask_of(source).astype(spec.dtype) for spec in self._masks}
        return {self.source.name: source.astype(self.source.dtype, copy=False), **masks}

    def read(self, source: Array, outputs: Mapping[str, Array]) -> Context:
        caches = {key: x for name, x in outputs.items() if (key := cache_key(name))}
        states = [x for name, x in outputs.items() if not cache_key(name)]
        held = {SOURCE_MASK: _mask_of(source), **caches}
        return Context(held | ({STATES: states[0]} if states else {}))


class DecoderSignature:
    def __init__(self, model: ir.Model, label: str, head_shape: Mapping[str, Any]) -> None:
        """`head_shape` has the `heads` and the `size`, for a cache that declares neither."""
        self._label, self._head_shape = label, head_shape
        self._inputs = input_specs(model)
        self.has_cache = has_cache(model)
        outputs = {name_of(value): value for value in model.graph.outputs}
        self._logits = "logits" if "logits" in outputs else next(iter(outputs))
        shape = outputs[self._logits].shape
        tokens = next((spec for spec in self._inputs if spec.name in _TOKEN_INPUTS), None)
        if tokens is None:
            raise OnnxqError(
                f"{label} has no input named input_ids, so it cannot be fed text. Convert it as "
                "a single file, with its inputs as arrays."
            )
        self.tokens = tokens
        self.scores_every_token = not (shape and len(shape) == 3 and shape[1] == 1)
        self.needs_encoder = needs_encoder(model)
        known = self._known(np.zeros((1, 1), np.int64), 0).keys() | {STATES, SOURCE_MASK}
        if others := [x for x in self._inputs if x.name not in known and not cache_key(x.name)]:
            raise _unknown_input(label, others[0])

    def feed(self, context: Context, tokens: Array) -> Feed:
        past = context.tokens.shape[1]
        if past and not self.has_cache:
            tokens, past = np.hstack([context.tokens, tokens]), 0
        known, feed = {**self._known(tokens, past), **context.held}, {}
        for spec in self._inputs:
            value = known.get(cache_key(spec.name) or spec.name)
            if value is None:
                value = np.zeros(self._empty_shape(spec, len(tokens)))
            elif spec.shape and value.ndim < len(spec.shape):
                leading = [size or 1 for size in spec.shape[: len(spec.shape) - value.ndim]]
                value = np.broadcast_to(value, [*leading, *value.shape])
            # A rival with float16 ends gets its own cache back, which no timing should see cast.
            dtype = value.dtype if value.dtype == np.float16 else spec.dtype
            feed[spec.name] = value.astype(dtype, order="C", copy=False)
        return feed

    def read(self, context: Context, tokens: Array, outputs: Mapping[str, Array]) -> Context:
        held = dict(context.held)
        for name, value in outputs.items():
            # A merged decoder's cached branch gives placeholders for the encoder's part.
            if (key := cache_key(name)) and not (key in held and _is_of_source(key)):
                held[key] = value
        read = np.hstack([context.tokens, tokens]) if context.tokens.size else tokens
        return Context(held, read, outputs[self._logits][:, -tokens.shape[1] :])

    def _known(self, tokens: Array, past: int) -> dict[str, Array]:
        rows, count = tokens.shape
        positions = np.arange(past, past + count)
        return {
            **dict.fromkeys(_TOKEN_INPUTS, tokens),
            **dict.fromkeys(
                ("attention_mask", "decoder_attention_mask"), np.ones((rows, past + count))
            ),
            "position_ids": np.tile(positions, (rows, 1)),
            "cache_position": positions,
            "token_type_ids": np.zeros_like(tokens),
            "use_cache_branch": np.array(past > 0),
            "past_sequence_length": np.array(past),
            "num_logits_to_keep": np.array(count),
        }

    def _empty_shape(self, spec: InputSpec, rows: int) -> list[int]:
        if spec.shape is None or not cache_key(spec.name):
            raise _unknown_input(self._label, spec)
        shape = []
        for axis, size in enumerate(spec.shape):
            symbol = spec.symbol(axis)
            is_length = _LENGTH.search(symbol) if symbol else axis == len(spec.shape) - 2
            if size is None and (is_length or not axis):
                size = 0 if axis else rows
            size = self._head_shape["heads" if axis == 1 else "size"] if size is None else size
            if not isinstance(size, int):
                raise OnnxqError(
                    f"{self._label} does not declare axis {axis} of {spec.name!r} ({spec}), and no "
                    "config.json or genai_config.json beside it gives the attention's heads. "
                    "Copy that file from the model's source."
                )
            shape.append(size)
        return shape


def _mask_of(source: Array) -> Array:
    return np.ones((len(source), source.shape[-1]), np.int64)


def _unknown_input(label: str, spec: InputSpec) -> OnnxqError:
    return OnnxqError(
        f"{label} takes {spec.name!r} ({spec}), which is no input of a text or speech model that "
        "onnxq knows. Convert the graph as a single file, with its inputs as arrays."
    )
