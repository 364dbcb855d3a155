"""Defaults from `onnxq.toml`, whose keys are named as the flags of `convert`."""

import logging
from pathlib import Path
from typing import Any

import click

from onnxq.analysis.config import ScoringConfig
from onnxq.config.options import File, is_unset
from onnxq.config.toml import checked, entries, read_toml
from onnxq.conversion.config import ArgumentsConfig, ConvertConfig, RecordsConfig
from onnxq.io.remote.trust import check_remotely_named, is_other_kind
from onnxq.io.remote.urls import Location, is_url, named_in, shown
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger("onnxq")

CONFIG_NAME = "onnxq.toml"
_MAX_BYTES = 2**24
_OPTIONS = ArgumentsConfig.options() | ConvertConfig.options()
# finetune has no use for these, but they do not change the model.
_EVIDENCE_KEYS = ("eval_data", "provider", *RecordsConfig.options())
# The keys that other commands read. To them, `samples` or `min_sqnr` would mean something else.
_SCORING_KEYS = ("eval_data", *ScoringConfig.options().keys() - {"data"})
_KEYS_OF = {
    "compare": ("data", *_SCORING_KEYS),
    "eval": _SCORING_KEYS,
    "inspect": ("shape", "target"),
}


def apply_config(context: click.Context, _: click.Parameter, path: Location | None) -> None:
    """Make the file's values the defaults of the running command, so that flags win."""
    if context.resilient_parsing or (path is None and not Path(CONFIG_NAME).exists()):
        return
    is_trusted = path is not None and not is_url(path)
    path, command = path or Path(CONFIG_NAME), context.command.name or ""
    table = read_toml(path, "the config", _MAX_BYTES, 'A line looks like precision = "int8".')
    found = [*entries(table, _OPTIONS, shown(path), ", outside any [table]")]
    found = [entry for entry in found if not is_unset(entry[1], _OPTIONS[entry[0]])]
    taken = _KEYS_OF.get(command) or [parameter.name for parameter in context.command.params]
    idle = ", ".join(sorted(key for key, *_ in found if key not in (*taken, *_EVIDENCE_KEYS)))
    if idle and command == "finetune":
        logger.warning("finetune ignores these keys of %s: %s.", shown(path), idle)
    defaults = {key: _value(key, x, negated, path) for key, x, negated in found if key in taken}
    if not is_trusted:
        _refuse_harm(defaults, path)
    if "eval_data" in defaults:  # Calibration data would flatter the model.
        defaults["data"] = defaults.pop("eval_data")
    context.default_map = defaults


def _refuse_harm(values: dict[str, Any], path: Location) -> None:
    """A config from a URL, or one that was only found here, may have come from anyone."""
    fix = "download it and name the copy" if is_url(path) else f"pass --config {CONFIG_NAME}"
    kind = "a config from a URL" if is_url(path) else "a config that was found, not named,"
    for key, value in values.items():
        option = _OPTIONS[key]
        names = option.paths(value) if isinstance(option, File) else []
        if key in ConvertConfig.file_options("code") and names:
            harm = "name code to run"
        elif key == "force" and value:
            harm = "overrule the protection of your files"
        elif any(is_other_kind(key, name) and Path(name).is_file() for name in names):
            harm = "replace a file of another kind"
        else:
            continue
        raise OnnxqError(
            f"{shown(path)} sets {key!r}, and {kind} may not {harm}. If you trust it, {fix}."
        )


def _value(key: str, written: Any, is_negated: bool, path: Location) -> Any:
    """Paths are relative to the file."""
    option = _OPTIONS[key]
    value = checked(option, written, f"{shown(path)}: {key}", is_negated=is_negated)
    if not isinstance(option, File):
        return value
    value = option.moved(value, lambda name: str(named_in(path, name)))
    for name in option.paths(value) if is_url(path) else ():
        check_remotely_named(path, key, name)
    return value
