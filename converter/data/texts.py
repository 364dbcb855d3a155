"""Texts as samples: tokenized, truncated and, where the length is fixed, padded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxq.data.config import DataConfig
from onnxq.data.hints import TextUse
from onnxq.data.inputs import PIXELS, InputSpec, check_size, listing_of
from onnxq.data.stacks import UNLABELLED, Sample
from onnxq.data.text_files import TextRow
from onnxq.data.tokenizer import Tokenizer, load_tokenizer
from onnxq.data.values import typed
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_USUAL_LIMIT = 512
_IDS, _MASK, _TYPES, _POSITIONS = "input_ids", "attention_mask", "token_type_ids", "position_ids"
_ROLES = {
    **dict.fromkeys((_IDS, "ids", "tokens", "token_ids", "input_word_ids"), _IDS),
    **dict.fromkeys((_MASK, "mask", "input_mask"), _MASK),
    **dict.fromkeys((_TYPES, "segment_ids", "input_type_ids"), _TYPES),
    _POSITIONS: _POSITIONS,
}


def takes_text(inputs: Sequence[InputSpec]) -> bool:
    """Beside images, integers are a mask or a caption."""
    if any(spec.name == PIXELS for spec in inputs):
        return False
    return any(spec.dtype.kind == "i" and spec.channel_axis is None for spec in inputs)


def text_use(inputs: Sequence[InputSpec], config: DataConfig) -> TextUse:
    """A task that the user named overrules what the graph suggests."""
    own = inputs[0].text_use if inputs else "joined"
    named: dict[Any, TextUse] = {"embedding": "apart", "classification": "joined"}
    return named.get(getattr(config, "task", None), own)


def text_samples(
    rows: Iterable[TextRow], inputs: Sequence[InputSpec], config: DataConfig, where: str
) -> Iterator[Sample]:
    specs = _by_role(inputs, where)
    tokenizer = load_tokenizer(config.tokenizer, specs[_IDS])
    fixed = next((spec.shape[1] for spec in inputs if spec.shape and spec.shape[1]), None)
    check_size(specs[_IDS], fixed or 0)
    length = _max_length(config.max_length, fixed, specs, tokenizer)
    tokenizer.backend.enable_truncation(length, direction=tokenizer.truncation_side)
    fills = {spec.name: tokenizer.pad_id * (role == _IDS) for role, spec in specs.items()}
    for row in rows:
        place = f"{where}, line {row.line}"
        if length <= (special := tokenizer.backend.num_special_tokens_to_add(len(row.texts) > 1)):
            raise OnnxqError(
                f"A length of {length} leaves no room beside the {special} special tokens. "
                "Raise --max-length or --shape."
            )
        encoding = _encoded(row, tokenizer, specs[_IDS], place)
        values = {
            _IDS: encoding.ids,
            _MASK: encoding.attention_mask,
            _TYPES: encoding.type_ids,
            _POSITIONS: range(len(encoding)),
        }
        feed = {s.name: typed(np.array([values[role]]), s, place) for role, s in specs.items()}
        unknown = tokenizer.unknown_share(encoding.ids, encoding.offsets)
        name = " | ".join(row.texts)
        sample = Sample(feed, _labels(row, encoding), tuple(inputs), name, fills, unknown)
        sample = sample.padded(fixed) if fixed else sample
        # Without a mask, padding to the length of another row would change the answer.
        yield sample if _MASK in specs else replace(sample, fills=None)


def _by_role(inputs: Sequence[InputSpec], where: str) -> dict[str, InputSpec]:
    # TensorFlow's exporters write serving_default_input_ids:0.
    names = (re.sub(r"^serving_default_|:\d+$", "", spec.name.lower()) for spec in inputs)
    roles = [_IDS] if len(inputs) == 1 else [_ROLES.get(name, "") for name in names]
    specs = {
        role: spec
        for role, spec in zip(roles, inputs, strict=True)
        if role and spec.dtype.kind in ("iu" if role == _IDS else "iubf") and _holds_rows(spec)
    }
    if len(specs) != len(inputs) or _IDS not in specs:
        takes = listing_of(inputs)
        raise OnnxqError(
            f"{where} holds text, but the model takes {takes}. Text fills {_IDS}, {_MASK}, "
            f"{_TYPES} and {_POSITIONS}, as integers of [batch, length]. For other inputs, pass "
            "arrays in an .npz."
        )
    return specs


def _holds_rows(spec: InputSpec) -> bool:
    return (spec.shape is None or len(spec.shape) == 2) and not spec.is_sequence


def _max_length(
    asked: int | None, fixed: int | None, specs: dict[str, InputSpec], tokenizer: Tokenizer
) -> int:
    positions = specs[_POSITIONS].table_size if _POSITIONS in specs else None
    most = min(filter(None, (fixed, positions, specs[_IDS].max_length)), default=None)
    if asked and most and asked > most:
        raise OnnxqError(f"--max-length is {asked}, but the model takes {most} tokens. Lower it.")
    return asked or fixed or min(filter(None, (most, tokenizer.limit)), default=_USUAL_LIMIT)


def _encoded(row: TextRow, tokenizer: Tokenizer, spec: InputSpec, place: str) -> Any:
    try:
        if row.words is None:
            encoding = tokenizer.backend.encode(*row.texts)
        else:  # Byte-level tokenizers take a word with no space before it for a word's end.
            words = [f" {word}" for word in row.words]
            encoding = tokenizer.backend.encode(words, is_pretokenized=True)
    except Exception as error:  # The library raises the base class.
        raise OnnxqError(
            f"{place}: {tokenizer.label} cannot take {' | '.join(row.texts)!a:.80}: {error}. "
            "Mend or remove the row, or pass another --tokenizer."
        ) from error
    if not encoding.ids:
        raise OnnxqError(f"{place}: {tokenizer.label} finds no token in it. Remove the row.")
    if spec.table_size and (largest := max(encoding.ids)) >= spec.table_size:
        raise OnnxqError(
            f"{place}: {tokenizer.label} gives the id {largest}, but the model's table has "
            f"{spec.table_size} rows. Pass the --tokenizer that the model was trained with."
        )
    return encoding


def _labels(row: TextRow, encoding: Any) -> Array | None:
    if not isinstance(tags := row.label, list):
        return None if row.label is None else np.array([row.label])
    words = encoding.word_ids
    pairs = zip(words, [None, *words], strict=False)
    return np.array([[UNLABELLED if x in (None, before) else tags[x] for x, before in pairs]])
