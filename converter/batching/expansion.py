"""From the tables of a jobs file to single jobs: a job for each file and each value in a list."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxq.batching import keys
from onnxq.batching.job import Job, name_for
from onnxq.batching.jobs_file import Entry
from onnxq.batching.naming import with_file_names
from onnxq.batching.sources import is_named_source, is_program
from onnxq.batching.workspace import Workspace
from onnxq.conversion.config import AUTO, ConvertConfig
from onnxq.io.marks import is_converted
from onnxq.io.remote import stores
from onnxq.io.remote.urls import Location, is_url, shown
from onnxq.passes.core.errors import OnnxqError

MAX_JOBS = 10_000


def expand(entries: list[Entry], workspace: Workspace) -> list[Job]:
    jobs: list[Job] = []
    for entry in entries:
        table = _with_files_found(entry, workspace)
        if len(jobs) + math.prod(map(len, table.values())) > MAX_JOBS:
            raise OnnxqError(
                f"{entry.where} takes the file past the limit of {MAX_JOBS:,} jobs. "
                "Shorten its lists, or split the file."
            )
        jobs += (Job(entry.where, settings) for settings in _combinations(table, entry))
    return with_file_names(jobs, workspace)


def _with_files_found(entry: Entry, workspace: Workspace) -> keys.Table:
    """Return the table with its globs replaced by what they match, and the models first."""
    given = [key for key in keys.ORIGINS if key in entry.table]
    if len(given) != 1:
        raise OnnxqError(
            f"{entry.where} has {'both model and' if given else 'neither model nor'} source. Give "
            'it one: model = "origin.onnx", or source = "timm:resnet50" to export first.'
        )
    key = given[0]
    names = (n for pattern in entry.table[key] for n in _matching(pattern, key, entry, workspace))
    first = {key: list(dict.fromkeys(names))}
    first |= {} if entry.table.keys() & {"precision", "plan"} else {"precision": [AUTO]}
    return first | {other: values for other, values in entry.table.items() if other != key}


def _matching(pattern: str, key: str, entry: Entry, workspace: Workspace) -> list[str]:
    if is_named_source(pattern) or not re.search(r"[*?\[]", shown(pattern)):
        return [pattern]
    if is_url(pattern):
        found = stores.matches(pattern)
    elif os.path.isfile(workspace.place(pattern)):  # noqa: PTH113  # It may be too long a name.
        return [pattern]
    else:
        found = stores.matches(Path(glob.escape(str(workspace.folder)), pattern))
    # A .pt2 file can run code, which a file from a URL may not name, by a pattern either.
    suffixes = (".onnx", ".pt2") if key == "source" and not entry.is_remote else ".onnx"
    models = [place for place in found if str(place).lower().endswith(suffixes)]
    if originals := [workspace.name_of(m) for m in models if _is_original(m, workspace)]:
        return originals
    what = "only models that onnxq wrote" if models else "no .onnx file"
    raise OnnxqError(
        f"{entry.where}: {key} = {shown(pattern)!r} matches {what}. Correct the pattern; "
        f"it starts from {workspace.folder.absolute()}."
    )


def _is_original(model: Location, workspace: Workspace) -> bool:
    # An output that was damaged since has lost its mark, but not its record.
    was_written = workspace.record("convert", name_for(workspace.name_of(model))).exists()
    return not was_written and not is_converted(model)


def _combinations(table: keys.Table, entry: Entry) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*table.values()):
        settings = dict(zip(table, values, strict=True))
        idle = [key for key in settings if _is_for_other_precisions(key, settings, entry)]
        if any(settings[key] != table[key][0] for key in idle):
            continue  # It would be the same job again.
        settings = {
            key: value for key, value in settings.items() if key not in idle and value is not None
        }
        model = settings.get("model")
        if model and (is_named_source(model) or is_program(model) or settings.keys() & keys.EXPORT):
            settings["source"] = settings.pop("model")
        yield settings


def _is_for_other_precisions(key: str, settings: dict[str, Any], entry: Entry) -> bool:
    """An option that only some precisions take goes to those, unless it can reach none."""
    takers = ConvertConfig.precisions_taking(key)
    if settings.get("precision", takers[0]) in takers:
        return False
    return key not in entry.own_keys or not set(entry.table["precision"]).isdisjoint(takers)
