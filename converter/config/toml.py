"""Options in TOML, as people type them. onnxq.toml and jobs files are read alike."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from onnxq.config.options import Option, Switch, as_word, flag_of, refusal
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Name, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

VERSION = 1


def read_toml(file: Name, what: str, limit: int, example: str) -> dict[str, Any]:
    """Return the document, without its `version`. `example` shows what a line looks like."""
    try:
        document = tomllib.loads(read_bytes(file, what, limit).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise OnnxqError(
            f"{shown(file)} is not valid TOML in UTF-8: {error}. {example} "
            "Write Windows paths in single quotes."
        ) from error
    for name in [name for name in document if as_word(name) == "version"]:
        if str(version := document.pop(name)) != str(VERSION):
            raise OnnxqError(
                f"{shown(file)} has version {version!r}, and this onnxq reads {VERSION}. "
                "Upgrade onnxq."
            )
    return document


def entries(
    table: Mapping[str, Any], options: Mapping[str, Option], where: str, hint: str = ""
) -> Iterator[tuple[str, Any, bool]]:
    """Yield each key in its one spelling, its value, and whether a `no_` turned it round."""
    keys = {word: key for key in options for word in (key, as_word(flag_of(key)[2:]))}
    negations = {f"no_{key}": key for key, x in options.items() if isinstance(x, Switch)}
    seen = set()
    for written, value in table.items():
        word = as_word(str(written)).lstrip("_")
        if not (key := keys.get(word) or negations.get(word)):
            raise OnnxqError(
                f"{where} has the unknown key {written!r}.{did_you_mean(word, keys)} "
                f"Keys are named as the flags of `onnxq convert`{hint}."
            )
        if key in seen:
            raise OnnxqError(f"{where} sets {key!r} twice. Keep one.")
        seen.add(key)
        yield key, value, word in negations


def checked(option: Option, value: Any, name: str, *, is_negated: bool = False) -> Any:
    """Check a value as if it had been typed after its flag. The result is fit for JSON."""

    def text(item: Any) -> str:
        if isinstance(item, list):
            return ",".join(map(text, item))
        is_stray = isinstance(item, bool) and not isinstance(option, Switch)
        if is_stray or isinstance(item, dict) or "\0" in str(item):
            raise refusal(name, "takes text", item)
        return str(item).strip()

    if not option.is_many:
        plain = option.check(text(value), name)
        return not plain if is_negated else plain
    if isinstance(value, dict):
        value = [f"{key}={text(item)}" for key, item in value.items()]
    is_one = not isinstance(value, list) or {*map(type, value)} == {int}
    return list(option.check(text(value) if is_one else [*map(text, value)], name))
