"""Reading a jobs file: `[[job]]` tables over `[defaults]`, with overrides on top."""

import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnxq.batching import keys
from onnxq.batching.keys import Table
from onnxq.batching.sources import is_named_source, runs_code
from onnxq.config.options import as_word
from onnxq.config.toml import read_toml
from onnxq.io.remote import stores
from onnxq.io.remote.trust import check_remotely_named
from onnxq.io.remote.urls import Name, beside, is_url, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

MAX_BYTES = 2**22

Overrides = Mapping[str, Any] | Iterable[str] | str

_SECTIONS = ("defaults", "job")
_EXAMPLE = 'A job is the line [[job]], and below it lines such as model = "origin.onnx".'


@dataclass(frozen=True)
class Entry:
    """One `[[job]]`, with the defaults and the overrides applied."""

    where: str
    table: Table
    own_keys: frozenset[str]
    """Those that this job sets for itself alone."""
    is_remote: bool


def folder_of(file: Name) -> Path:
    """Return the folder that the entries' relative paths start from."""
    return Path() if is_url(file) else Path(file).parent


def read_entries(file: Name, overrides: Overrides) -> list[Entry]:
    label, sections = shown(file), _sections(file)
    defaults = _file_table(sections.get("defaults", {}), f"{label}, [defaults]", file)
    on_top = keys.read_table(_overrides(overrides), "--set")
    _move_paths(on_top, lambda _, name: _typed_here(name, folder_of(file)))
    jobs = sections.get("job")
    if not jobs or not isinstance(jobs, list):
        raise OnnxqError(f"{label} has no [[job]] table, with two brackets. {_EXAMPLE}")
    entries = []
    for number, written in enumerate(jobs, 1):
        own = _file_table(written, where := f"{label}, job {number}", file)
        table = _over(_over(defaults, own), on_top)
        given = {key: values for key, values in table.items() if values}
        entries.append(Entry(where, given, frozenset(own.keys() - on_top.keys()), is_url(file)))
    return entries


def _sections(file: Name) -> dict[str, Any]:
    label = shown(file)
    document = read_toml(file, "the jobs file", MAX_BYTES, _EXAMPLE)
    sections: dict[str, Any] = {}
    for name, value in document.items():
        if (word := as_word(name)) not in _SECTIONS:
            hint = "" if word in keys.OPTIONS else did_you_mean(word, _SECTIONS)
            raise OnnxqError(
                f"{label} has {name!r} outside its tables.{hint} "
                "Keys go below a line that reads [defaults] or [[job]]."
            )
        if word in sections:
            raise OnnxqError(f"{label} spells {word!r} in two ways. Keep one.")
        sections[word] = value
    return sections


def _file_table(written: Any, where: str, file: Name) -> Table:
    if not isinstance(written, dict):
        raise OnnxqError(
            f"{where} is not a table. Write [defaults] once, and [[job]] for each job."
        )
    table = keys.read_table(written, where)
    if is_url(file):
        origins = (key for key in keys.ORIGINS if any(map(runs_code, table.get(key, ()))))
        code = (k for k in keys.CODE if any(map(keys.FILES[k].paths, table.get(k, ()))))
        if key := next(origins, None) or next(code, None):
            raise OnnxqError(
                f"{where}: {key} names code to run, which a file from a URL may not. "
                "Pass it with --set, or download the file and read it first."
            )
        if any(table.get("force", ())):
            raise OnnxqError(f"{where}: a file from a URL may not set force. Pass --force.")
    _move_paths(table, lambda key, name: _written_in(file, key, name))
    return table


def _move_paths(table: Table, move: Callable[[str, str], str]) -> None:
    for key in table.keys() & keys.ORIGINS:
        table[key] = [name if is_named_source(name) else move(key, name) for name in table[key]]
    for key in table.keys() & keys.FILES:
        table[key] = [keys.FILES[key].moved(value, partial(move, key)) for value in table[key]]


def _written_in(file: Name, key: str, name: str) -> str:
    if is_url(name):
        return name
    name = os.path.expanduser(name).replace("\\", "/")  # noqa: PTH111  # Path's can raise.
    if not is_url(file):
        return name
    if key in keys.WRITTEN:
        check_remotely_named(file, key, name)
    place = beside(file, name)
    if key in keys.WRITTEN and not stores.is_writable(place):
        return name
    # A template's braces are quoted along with the rest of a web address.
    return str(place).replace("%7B", "{").replace("%7D", "}")


def _typed_here(name: str, folder: Path) -> str:
    """A path on the command line starts from the current folder, as any flag's does."""
    path = os.path.expanduser(name)  # noqa: PTH111
    return path if is_url(name) or folder == Path() else str(Path(path).absolute())


def _over(lower: Table, upper: Table) -> Table:
    is_replaced = any(key in upper for key in keys.ORIGINS)
    return {k: v for k, v in lower.items() if not (is_replaced and k in keys.ORIGINS)} | upper


def _overrides(given: Overrides) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {key: list(x) if isinstance(x, tuple) else x for key, x in given.items()}
    overrides: dict[str, Any] = {}
    for word in [given] if isinstance(given, str) else given:
        key, equals, text = str(word).partition("=")
        if not equals:
            raise OnnxqError(
                f"--set takes KEY=VALUE, as in --set samples=64, not {scrubbed(key)!r}."
            )
        overrides[key] = text = text.strip()
        if text.startswith(("[", "{", '"', "'")):
            with suppress(ValueError, RecursionError):  # An output's template starts so too.
                overrides[key] = tomllib.loads(f"value = {text}")["value"]
    return overrides
