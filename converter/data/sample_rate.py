"""The sample rate of a model's sound, from what the model says of itself."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from onnxq.data.beside import FEATURES_FILE, file_beside, json_object, read_object
from onnxq.data.inputs import FEATURES_KEY
from onnxq.io.load import file_of
from onnxq.passes.core.errors import OnnxqError

_KEYS = ("sample_rate", "sampling_rate")
# What browsers play.
_LOWEST, _HIGHEST = 3000, 384_000


def sample_rate_of(model: ir.Model) -> int | None:
    """Return it in Hz, or None if nothing tells it."""
    for settings in _settings_of(model):
        for key in _KEYS:
            with suppress(TypeError, ValueError, OverflowError):
                if _LOWEST <= (rate := float(settings.get(key, 0))) <= _HIGHEST:
                    return round(rate)
    return None


def _settings_of(model: ir.Model) -> Iterator[Mapping[str, Any]]:
    """The features come last, since they describe the input, which may have another rate."""
    file = file_of(model)
    yield model.metadata_props
    # Piper publishes NAME.onnx.json, with the rate under `audio`.
    for name in (f"{file.name}.json", "config.json") if file else ():
        yield (settings := _beside(model, name))
        if isinstance(audio := settings.get("audio"), dict):
            yield audio
    with suppress(OnnxqError):
        yield json_object(model.metadata_props.get(FEATURES_KEY, "{}"), FEATURES_KEY)
    yield _beside(model, FEATURES_FILE)


def _beside(model: ir.Model, name: str) -> dict[str, Any]:
    with suppress(OnnxqError):
        if file := file_beside(file_of(model), name):
            return read_object(file)
    return {}
