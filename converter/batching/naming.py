"""The names of a job's files: templates, and the default output."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from onnxq.batching import keys
from onnxq.batching.job import Job, digest_of
from onnxq.batching.sources import is_named_source, stem_of
from onnxq.batching.workspace import Workspace
from onnxq.io.remote import stores
from onnxq.io.remote.urls import Url, file_name, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

_FIELD = re.compile(r"\{\s*([\w-]+)\s*\}")
_UNSET = {"target": "cpu", "activations": "auto"}
_LONGEST_LABEL = 40
_MAX_PLAN_BYTES = 2**28
_FILES = (*keys.READ, *keys.CODE)
# What makes another model of the same original and precision.
_TELLING = [k for k in (*keys.CONVERT, *keys.EXPORT) if k not in ("precision", *keys.WRITTEN)]


def with_file_names(jobs: Sequence[Job], workspace: Workspace) -> list[Job]:
    """Fill in the templates, and give each job without an output the default."""
    settings = [_filled(job, workspace) for job in jobs]
    namesakes = defaultdict(list)
    for one in settings:
        if "output" not in one:
            namesakes[one.get("source") or one["model"], _precision(one, workspace)].append(one)
    for (origin, precision), group in namesakes.items():
        varying = [key for key in _TELLING if any(s.get(key) != group[0].get(key) for s in group)]
        for one in group:
            labels = [_label(key, one[key]) for key in varying if key in one]
            name = ".".join([stem_of(origin), precision, *labels, "onnx"])
            is_named = is_named_source(origin)
            one["output"] = name if is_named else str(stores.default_output(origin, name))
    return [Job(job.where, one) for job, one in zip(jobs, settings, strict=True)]


def _filled(job: Job, workspace: Workspace) -> dict[str, Any]:
    settings = dict(job.settings)

    def value_of(field: re.Match[str]) -> str:
        key = field[1].lower().replace("-", "_")
        if key == "folder":
            return _folder_name(job.origin, workspace)
        if key not in keys.KEYS or key in keys.WRITTEN:
            raise OnnxqError(
                f"{job.where}: {shown(field.string)} has the unknown field {field[0]}."
                f"{did_you_mean(key, set(keys.KEYS) - set(keys.WRITTEN))} A template looks like "
                "out/{model}.{precision}.{loss}.onnx."
            )
        if key in keys.ORIGINS:
            return stem_of(job.origin)
        if key == "precision":
            return _precision(settings, workspace)
        return _word(key, settings[key]) if key in settings else _UNSET.get(key, "default")

    for key in (*keys.READ, *keys.WRITTEN):
        if key in settings:
            settings[key] = _FIELD.sub(value_of, settings[key])
    return settings


def _folder_name(origin: str, workspace: Workspace) -> str:
    """Return the name of the folder that holds the model."""
    if is_named_source(origin):
        return origin.partition(":")[0].lower()
    place = workspace.place(origin)
    return place.joined("..").name if isinstance(place, Url) else place.absolute().parent.name


def _precision(settings: dict[str, Any], workspace: Workspace) -> str:
    if "precision" in settings:
        return str(settings["precision"])
    # The job says what is wrong with a plan that cannot be read.
    with suppress(OnnxqError, ValueError, LookupError, TypeError, RecursionError):
        content = stores.read_bytes(workspace.place(settings["plan"]), "the plan", _MAX_PLAN_BYTES)
        return _word("precision", json.loads(content)["settings"]["precision"])
    return "plan"


def _label(key: str, value: Any) -> str:
    if key in keys.WORDS:
        return str(value)
    if isinstance(value, bool):
        return key if value else f"no_{key}"
    return f"{key}-{_word(key, value)}"


def _word(key: str, value: Any) -> str:
    """Return a value as a part of a file name."""
    items = value if isinstance(value, list) else [value]
    if key in _FILES:
        items = [PurePosixPath(file_name(item)).stem for item in items]
    text = "+".join(f"{item:g}" if isinstance(item, float) else str(item) for item in items)
    word = re.sub(r"[^\w.+-]+", "_", text.lower() if isinstance(value, bool) else text).strip("_.")
    return word if 0 < len(word) <= _LONGEST_LABEL else digest_of(text)
