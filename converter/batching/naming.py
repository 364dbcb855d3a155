"""The names of a job's files: templates, and the default output."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from onnxq.batching import keys
from onnxq.batching.job import Job, digest_of, name_for
from onnxq.batching.sources import is_named_source, stem_of
from onnxq.batching.workspace import Workspace
from onnxq.config.options import Choice
from onnxq.conversion.config import ConvertConfig, StepsConfig, precision_in_plan
from onnxq.io.atomic import check_unnamed
from onnxq.io.marks import is_converted
from onnxq.io.remote import stores
from onnxq.io.remote.urls import Url, file_name, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

_FIELD = re.compile(r"\{\s*([\w-]+)\s*\}")
_LONGEST_LABEL = 40
_FILES = (*keys.READ, *keys.CODE)
# Programs rely on the names of outputs, so these keep their order. Newer keys follow.
_FIRST_LABELS = (
    *("loss", "target", "fallback", "activations", "data", "plan", "resize", "provider", "samples"),
    *("keep_fp16", "block_size", "min_sqnr", "min_agreement", "max_drop", "reduce_range"),
    *StepsConfig.options(),
    *(
        "skip",
        "skip_op",
        "only",
        "passes",
        "inputs",
        "outputs",
        "custom_ops",
        "fp8_params",
        "shape",
    ),
)
# What makes another model of the same original and precision.
_TELLING = [
    key
    for key in dict.fromkeys((*_FIRST_LABELS, *keys.CONVERT, *keys.EXPORT))
    if key not in ("precision", "force", *keys.WRITTEN)
]
_UNSET = {key: ConvertConfig.model_fields[key].default for key in ("target", "activations")}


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
            name = ".".join([_stem(one, workspace), precision, *labels])
            name += "" if is_of_folder(one, workspace) else ".onnx"
            is_named = is_named_source(origin)
            one["output"] = name if is_named else str(stores.default_output(origin, name))
            # An output that was damaged since has lost its mark, but not its record.
            record = workspace.record("convert", name_for(one["output"]))
            if not (one.get("force") or record.exists()):
                place = workspace.place(one["output"])
                check_unnamed(place, is_converted, "Move it, or give the job an output.")
    return [Job(job.where, one) for job, one in zip(jobs, settings, strict=True)]


def is_of_folder(settings: Mapping[str, Any], workspace: Workspace) -> bool:
    """Tell whether a job's model, and so its output, is a folder."""
    if "model" not in settings:
        return bool(settings.get("cache"))
    return isinstance(place := workspace.place(settings["model"]), Path) and place.is_dir()


def _stem(settings: Mapping[str, Any], workspace: Workspace) -> str:
    """A folder's name has no suffix, whatever dots it holds."""
    if "model" in settings and is_of_folder(settings, workspace):
        return workspace.place(settings["model"]).name
    return stem_of(settings.get("source") or settings["model"])


def _filled(job: Job, workspace: Workspace) -> dict[str, Any]:
    settings = dict(job.settings)

    def value_of(field: re.Match[str]) -> str:
        key = field[1].lower().replace("-", "_")
        if key == "folder":
            return _folder_name(job.origin, workspace)
        if key not in keys.OPTIONS or key in keys.WRITTEN:
            raise OnnxqError(
                f"{job.where}: {shown(field.string)} has the unknown field {field[0]}."
                f"{did_you_mean(key, set(keys.OPTIONS) - set(keys.WRITTEN))} A template looks like "
                "out/{model}.{precision}.{loss}.onnx."
            )
        if key in keys.ORIGINS:
            return _stem(settings, workspace)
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
    return str(settings.get("precision") or precision_in_plan(workspace.place(settings["plan"])))


def _label(key: str, value: Any) -> str:
    if isinstance(keys.OPTIONS[key], Choice):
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
