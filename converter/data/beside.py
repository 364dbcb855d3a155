"""The JSON files that are published beside a model."""

import json
from pathlib import Path
from typing import Any

from onnxq.io.remote.listings import is_file
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, Url, beside, shown
from onnxq.passes.core.errors import OnnxqError

_MAX_BYTES = 2**28
_GRAPHS_FOLDER = "onnx"


def file_beside(model_file: Location | None, *names: str) -> Location | None:
    """Return the first of `names` in the model's folder, or above it if that is `onnx/`."""
    if model_file is None:
        return None
    path = model_file.absolute() if isinstance(model_file, Path) else Path(shown(model_file))
    folders = ("", "../") if path.parent.name == _GRAPHS_FOLDER else ("",)
    files = (beside(model_file, folder + name) for folder in folders for name in names)
    return next((x for x in files if (is_file(x) if isinstance(x, Url) else x.is_file())), None)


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
