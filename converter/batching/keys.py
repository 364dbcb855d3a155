"""The keys of a jobs file, which are the options of the commands that a job stands for."""

import re
from collections.abc import Mapping
from typing import Any

from onnxq.batching.config import JobConfig
from onnxq.config.options import Choice, File, Option, Text
from onnxq.config.toml import checked, entries
from onnxq.conversion.config import ArgumentsConfig, ConvertConfig
from onnxq.exporting.config import ExportConfig
from onnxq.passes.core.errors import OnnxqError

Table = dict[str, list[Any]]
"""Each key's values, one for each job that it makes. A key that is switched off has none."""

_CONFIGS = (ArgumentsConfig, ConvertConfig, ExportConfig, JobConfig)

OPTIONS = {key: option for config in _CONFIGS for key, option in config.options().items()}
ORIGINS = ("model", "source")
CONVERT = ("output", *ConvertConfig.options())
EXPORT = tuple(key for key in ExportConfig.options() if key not in CONVERT)
"""The keys that make a job export its model first."""
FILES = {key: x for key, x in OPTIONS.items() if isinstance(x, File) and key not in ORIGINS}
READ, WRITTEN, CODE = (
    tuple(key for key, option in FILES.items() if option.role == role)
    for role in ("read", "written", "code")
)


def paths_in(settings: Mapping[str, Any], *keys: str) -> list[tuple[str, str]]:
    """Return each file that these keys name, after its key."""
    return [(k, path) for k in keys if k in settings for path in FILES[k].paths(settings[k])]


def read_table(written: Mapping[str, Any], where: str) -> Table:
    """Return the table in one spelling, or refuse it."""
    return {
        key: [
            None
            if (key, item) == ("loss", "default")
            else checked(OPTIONS[key], item, f"{where}: {key}", is_negated=is_negated)
            for item in _items(OPTIONS[key], value, f"{where}: {key}")
        ]
        for key, value, is_negated in entries(written, OPTIONS, where)
    }


def _items(option: Option, value: Any, name: str) -> list[Any]:
    """A list makes a job of each value, except where the value itself is a list."""
    is_text_list = isinstance(option, Text) and option.is_list
    if value is None or value == "" or (value == [] and (option.is_many or is_text_list)):
        return []
    if isinstance(option, Choice) and isinstance(value, str):
        return re.split(r"[,;\s]+", value.strip(",; "))
    if not isinstance(value, list) or option.is_many:
        return [value]
    if not value:
        raise OnnxqError(f"{name} is an empty list, which makes no job. Give it a value.")
    return [value] if is_text_list and not all("," in str(item) for item in value) else value
