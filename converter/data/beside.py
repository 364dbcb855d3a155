"""The JSON files that are published beside a model."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnxq.io.remote.stores import is_there, read_bytes
from onnxq.io.remote.urls import Location, Url, beside, shown
from onnxq.passes.core.errors import OnnxqError

_MAX_BYTES = 2**28
GRAPHS_FOLDER = "onnx"
FEATURES_FILE = "preprocessor_config.json"


def file_beside(model_file: Location | None, *names: str) -> Location | None:
    """Return the first of `names` in the model's folder, or above it if that is `onnx/`."""
    return None if model_file is None else file_in(beside(model_file, "."), *names)


def file_in(folder: Location, *names: str) -> Location | None:
    """Return the first of `names` in `folder`, or above it if it is `onnx/`."""
    return next(filter(is_there, places_in(folder, names)), None)


def places_in(folder: Location, names: Sequence[str]) -> list[Location]:
    if isinstance(folder, Url):
        above = ["", "../"] if folder.name == GRAPHS_FOLDER else [""]
        return [folder.joined(x + name) for x in above for name in names]
    # The folder may be named by `.` or by a link, and may itself link to another disk.
    paths = Path(os.path.abspath(folder)), folder.resolve()  # noqa: PTH100
    folders = [folder, *(path.parent for path in paths if path.name == GRAPHS_FOLDER)]
    return [x / name for x in folders for name in names]


def read_object(file: Location) -> dict[str, Any]:
    return json_object(read_bytes(file, "the settings", _MAX_BYTES), shown(file))


def json_object(text: str | bytes, label: str) -> dict[str, Any]:
    fix = "Use the one that the model was published with."
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OnnxqError(f"{label} is not JSON: {error}. {fix}") from error
    if not isinstance(content, dict):
        raise OnnxqError(f"{label} holds no JSON object. {fix}")
    return content
