"""Defaults from `onnxq.toml`, whose keys are named as the flags."""

import logging
import tomllib
from pathlib import Path
from typing import Any

import click

from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.trust import check_remotely_named
from onnxq.io.remote.urls import Location, is_url, named_in, shown
from onnxq.passes.core.choices import as_word
from onnxq.passes.core.errors import OnnxqError, did_you_mean

logger = logging.getLogger("onnxq")

CONFIG_NAME = "onnxq.toml"
CONFIG_VERSION = 1
_MAX_BYTES = 2**24
_CODE_KEYS = ("passes", "custom_ops")
_EVIDENCE_KEYS = ("eval_data", "html", "save_plan", "provider")

# The keys that other commands read, and the parameter that each fills. `convert` reads the rest.
_COMMON_KEYS = {
    "eval_data": "data",
    "resize": "resize",
    "shape": "shape",
    "custom_ops": "custom_ops",
    "provider": "provider",
}
_SHARED_KEYS = {
    "compare": {"data": "data", **_COMMON_KEYS},
    "eval": _COMMON_KEYS,
    "inspect": {"shape": "shape", "target": "target"},
}


def apply_config(context: click.Context, _: click.Parameter, path: Location | None) -> None:
    """Make the file's values the defaults of the running command, so that flags win."""
    if context.resilient_parsing or (path is None and not Path(CONFIG_NAME).exists()):
        return
    path = path or Path(CONFIG_NAME)
    settings = _read(path, context)
    own = _SHARED_KEYS.get(context.command.name or "", {key: key for key in settings})
    if context.command.name == "compare" and "eval_data" in settings:
        # Calibration data would flatter the model.
        settings.pop("data", None)
    parameters = {parameter.name: parameter for parameter in context.command.params}
    idle = ", ".join(sorted(settings.keys() - {*parameters, *_EVIDENCE_KEYS}))
    if idle and context.command.name == "finetune":
        logger.warning("finetune ignores these keys of %s: %s.", shown(path), idle)
    context.default_map = {
        own[key]: _as_flag(value, parameters[own[key]], context, path, key)
        for key, value in settings.items()
        if own.get(key) in parameters
    }


def _read(file: Location, context: click.Context) -> dict[str, Any]:
    path = shown(file)
    try:
        table = tomllib.loads(read_bytes(file, "the config", _MAX_BYTES).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise OnnxqError(
            f"{path} is not valid TOML in UTF-8: {error}. "
            'A line looks like precision = "int8"; write Windows paths in single quotes.'
        ) from error
    group = context.find_root().command
    assert isinstance(group, click.Group)
    names = _parameter_names(group.commands["convert"])
    known = {*names, *_SHARED_KEYS["compare"], *_SHARED_KEYS["eval"], "version"}
    settings: dict[str, Any] = {}
    for written, value in table.items():
        key = as_word(written)
        if key.removeprefix("no_") in known - {key} and isinstance(value, bool):
            key, value = key.removeprefix("no_"), not value
        if key not in known:
            raise OnnxqError(
                f"{path} has the unknown key {written!r}.{did_you_mean(key, known)} "
                "Keys are named as the flags of `onnxq convert`, outside any [table]."
            )
        if (key := names.get(key, key)) in settings:
            raise OnnxqError(f"{path} sets {key!r} twice. Keep one.")
        if key in _CODE_KEYS and value and is_url(file):
            raise OnnxqError(
                f"{path} sets {written!r}, and a config from a URL may not name code to run. "
                "Give that as a flag, or download the config and read it first."
            )
        settings[key] = value
    if str(version := settings.pop("version", CONFIG_VERSION)) != str(CONFIG_VERSION):
        raise OnnxqError(
            f"{path} has version {version!r}, and this onnxq reads {CONFIG_VERSION}. Upgrade onnxq."
        )
    return settings


def _parameter_names(command: click.Command) -> dict[str, str]:
    """Return the parameter that each key fills. `--pass` has the keys `pass` and `passes`."""
    return {
        spelling.removeprefix("--").replace("-", "_"): parameter.name
        for parameter in command.params
        if parameter.name and parameter.expose_value and parameter.name != "as_json"
        for spelling in (parameter.name, *(o for o in parameter.opts if o.startswith("--")))
    }


def _as_flag(
    value: Any, parameter: click.Parameter, context: click.Context, path: Location, key: str
) -> Any:
    """Return a value as it would have been typed, with paths relative to the file."""
    if isinstance(value, dict):
        words = [f"{name}={_joined(item)}" for name, item in value.items()]
    elif isinstance(value, list) and parameter.multiple:
        words = [str(item) for item in value]
    else:
        words = [_joined(value).strip()]
    if isinstance(parameter.type, click.Path):
        words = [str(named_in(path, word)) for word in words]
        if is_url(path):
            check_remotely_named(path, key, ",".join(words))
    typed = words if parameter.multiple else ",".join(words)
    try:
        parameter.type_cast_value(context, typed)
    except click.BadParameter as error:
        raise OnnxqError(f"{shown(path)}: {key}: {error.message}") from error
    return typed


def _joined(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
