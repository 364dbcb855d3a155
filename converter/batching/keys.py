"""The keys of a jobs file, and their values as people type them."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from onnxq.io.remote.urls import scrubbed
from onnxq.passes.core import choices
from onnxq.passes.core.errors import OnnxqError, did_you_mean

Table = dict[str, list[Any]]
"""Each key's values, one for each job that it makes. A key that is switched off has none."""


def _text(value: Any) -> str:
    if isinstance(value, dict | list | bool) or "\0" in str(value):
        raise ValueError("takes text")
    return str(value).strip()


def _file(value: Any) -> str:
    if (name := _text(value)).endswith(("/", "\\")):
        raise ValueError("names a file, as out/{model}.{precision}.onnx does")
    return name


def _joined(value: Any) -> str:
    return ",".join(map(_text, value)) if isinstance(value, list) else _text(value)


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _shapes(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={_joined(sizes)}" for name, sizes in value.items()]
    is_one = isinstance(value, list) and all(isinstance(size, int) for size in value)
    return [_joined(value)] if is_one else _texts(value)


def _typed(kind: Any, expected: str, least: float = -math.inf) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        try:
            typed = kind.convert(str(value).strip(), None, None)
        except click.BadParameter:
            typed = math.nan
        if not least <= typed < math.inf:
            raise ValueError(f"is {expected}")
        return typed

    return read


def _one_of(words: Iterable[str]) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if (word := choices.as_word(str(value))) not in words:
            raise ValueError(f"is one of {', '.join(words)}", did_you_mean(word, words))
        return word

    return read


WORDS = {
    "precision": choices.PRECISIONS,
    "loss": choices.LOSSES,
    "target": choices.TARGETS,
    "fallback": choices.FALLBACKS,
    "activations": choices.ACTIVATIONS,
    "layout": ("nchw", "nhwc"),
}
# A fraction such as 0.98 would make a gate that cannot fail.
_PERCENTAGE = _typed(click.FloatRange(1, 100, min_open=True), "a percentage above 1, such as 98")
_COUNTS = ("samples", "keep_fp16", "block_size", "eval_samples")
_LISTS = ("skip", "skip_op", "only", "passes", "inputs", "outputs", "custom_ops")

ORIGINS = ("model", "source")
EXPORT = ("mean", "std", "size", "layout", "checkpoint")
EVALUATION = ("eval_data", "eval_samples")
GATES = ("fail_under_top1", "fail_under_agreement", "fail_under_sqnr", "fail_over_drop")
READ = ("data", "eval_data", "plan", "checkpoint")
WRITTEN = ("output", "save_plan", "html")
CODE = ("passes", "custom_ops")

# A list makes a job of each value, except where the value itself is a list.
_EXPANDING: dict[str, Callable[[Any], Any]] = {
    **{key: _one_of(words) for key, words in WORDS.items()},
    **dict.fromkeys((*ORIGINS, *READ, "resize", "provider"), _text),
    **dict.fromkeys(_COUNTS, _typed(click.INT, "a whole number", 0)),
    **dict.fromkeys(("min_sqnr", "min_agreement", "max_drop"), _typed(click.FLOAT, "a number")),
    **dict.fromkeys(("reduce_range", *choices.STEPS), _typed(click.BOOL, "true or false")),
}
_SINGLE: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(WRITTEN, _file),
    **dict.fromkeys(_LISTS, _texts),
    **dict.fromkeys(("fp8_params", "mean", "std", "size"), _joined),
    **dict.fromkeys(("fail_under_top1", "fail_under_agreement"), _PERCENTAGE),
    **dict.fromkeys(("fail_under_sqnr", "fail_over_drop"), _typed(click.FLOAT, "a number")),
    "timeout": _typed(click.FLOAT, "a number of seconds above 0", math.ulp(0)),
    "shape": _shapes,
}
KEYS = (*_EXPANDING, *_SINGLE)
CONVERT = tuple(
    key for key in KEYS if key not in (*ORIGINS, *EXPORT, *EVALUATION, *GATES, "timeout")
)
_SPELLINGS = {"pass": "passes"}


def read_table(written: Mapping[str, Any], where: str) -> Table:
    """Return the table in one spelling, or refuse it."""
    table: Table = {}
    for name, value in written.items():
        word = choices.as_word(str(name)).lstrip("_")
        is_negated = word.startswith("no_") and word[3:] in ("reduce_range", *choices.STEPS)
        key = word[3:] if is_negated else _SPELLINGS.get(word, word)
        if key not in KEYS:
            raise OnnxqError(
                f"{where} has the unknown key {name!r}.{did_you_mean(word, [*KEYS, *_SPELLINGS])} "
                "Keys are named as the flags of `onnxq convert`."
            )
        if key in table:
            raise OnnxqError(f"{where} sets {key!r} twice. Keep one.")
        values = _values(key, value, where)
        table[key] = [not value for value in values] if is_negated else values
    return table


def _values(key: str, value: Any, where: str) -> list[Any]:
    if value is None or value == "" or (value == [] and key in _SINGLE):
        return []
    if key in WORDS and isinstance(value, str):
        value = re.split(r"[,;\s]+", value.strip(",; "))
    items = value if isinstance(value, list) and _expands(key, value) else [value]
    if not items:
        raise OnnxqError(f"{where}: {key} is an empty list, which makes no job. Give it a value.")
    values = []
    for item in items:
        try:
            read = _EXPANDING.get(key) or _SINGLE[key]
            values.append(None if key == "loss" and item == "default" else read(item))
        except ValueError as error:
            expected, *hint = error.args
            given = scrubbed(repr(item))
            raise OnnxqError(f"{where}: {key} {expected}, not {given}.{''.join(hint)}") from None
    return values


def _expands(key: str, items: list[Any]) -> bool:
    return key in _EXPANDING or (key == "fp8_params" and all("," in str(item) for item in items))
