"""The options that a plan records, and the scheme that a replay takes from them."""

import math
import sys
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from onnxq.config.base import Config
from onnxq.config.options import as_word, flag_of
from onnxq.conversion.config import (
    AUTO,
    CPUS,
    ConvertConfig,
    FittingConfig,
    FormatConfig,
    ScopeConfig,
    StepsConfig,
)
from onnxq.conversion.planning.scheme import Scheme
from onnxq.data.config import ReadingConfig
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.plan import Plan

_WEIGHT_STEPS = ("gptq", "bias_correction")
# A flag may change these. It may repeat the others, as onnxq.toml will.
_FREE_KEYS = (*ReadingConfig.options(), "inputs", "outputs")


class Sampling(Config):
    """How the samples were taken. The defaults say what plans without these keys did."""

    held_back: Annotated[int, Field(ge=0)] = 0
    """Of the `samples`, the last ones that were held out to score on."""
    trial_samples: Annotated[int, Field(ge=0)] = 0
    """Of the others, the last batches that were held back to check the steps on."""
    drawn_from: Annotated[int, Field(ge=0, le=sys.maxsize)] = 0
    """The length of the data that they were drawn from, or 0 if they were its first."""
    carried: tuple[str, ...] = ()
    """The recurrent states that were carried from sample to sample."""
    optional: tuple[str, ...] = ()
    """The inputs with a stored default that they fed, and that so stay optional."""
    self_written: bool = False
    """Whether they were text that the model wrote itself."""


class Settings(FormatConfig, FittingConfig, StepsConfig, ScopeConfig, ReadingConfig, Sampling):
    has_fp16_layers: bool = False
    """Whether calibration watched for what fp16 cannot hold, for `--keep-fp16`."""


def recorded_settings(scheme: Scheme, plan: Plan, sampling: Sampling) -> dict[str, Any]:
    """Return the options with their defaults filled in."""
    if plan.steps.keys().isdisjoint(_WEIGHT_STEPS):  # So that a replay needs no data.
        scheme = scheme.without_weight_fitting()
    given = {key: getattr(scheme.config, key) for key in Settings.options()} | dict(scheme.steps)
    given |= {key: getattr(scheme, key) for key in ("fallback", "loss", "block_size")}
    given["cpu"] = scheme.cpu_kind if scheme.cpu_kind in CPUS else None
    given["range_search"] &= plan.clipping_cost < math.inf
    notes = {"self_written": scheme.writes_data, "has_fp16_layers": scheme.has_fp16_layers}
    settings = Settings.of(**given, **dict(sampling) | notes)
    keys = {*Settings.options(), *settings.changed()}
    return settings.model_dump(mode="json", include=keys, exclude_none=True)


def replayed_scheme(config: ConvertConfig, settings: Settings, label: str) -> Scheme:
    """Return the scheme of the plan, with the options in `config` that a plan does not record."""
    recorded = {key: getattr(settings, key) for key in Settings.options()}
    changed = config.changed()
    try:
        if settings.precision == AUTO:
            raise OnnxqError("there is no precision. Add one.")
        merged = config.but(**recorded | {k: changed[k] for k in _FREE_KEYS if k in changed})
        scheme = _with_own_steps(merged, settings.self_written)
    except OnnxqError as error:
        raise OnnxqError(f"{label}: in its settings, {error}") from error
    # A switch that is left alone looks the same as one set to its default.
    asked = changed | {key: x for key, x in config.given().items() if key in ("target", "samples")}
    for key, value in ((k, x) for k, x in asked.items() if k in recorded.keys() - _FREE_KEYS):
        if key == "loss" and settings.gptq:
            is_same, recorded[key] = as_word(value) == "gptq", "gptq"
        elif key in ("fallback", "loss", "fp8_params", "block_size"):  # Several ways to say one.
            other = _with_own_steps(merged.but(**{key: value}), settings.self_written)
            is_same = replace(other, config=merged) == scheme
        else:
            is_same = value == recorded[key]
        if not is_same:
            typed = {"True": flag_of(key), "False": flag_of(f"no_{key}")}.get(str(value))
            raise OnnxqError(
                f"{typed or f'{flag_of(key)} {value}'} contradicts {label}, which has {key} "
                f"{recorded[key]!r}. Leave the flag out, in onnxq.toml too, or convert without "
                "--plan."
            )
    if not scheme.has_data and (steps := [step for step in _WEIGHT_STEPS if recorded[step]]):
        raise OnnxqError(
            f"{label} fits the weights to data, by {' and '.join(steps)}. Pass the same --data, "
            "or set that to false in its settings."
        )
    return scheme


def _with_own_steps(config: ConvertConfig, is_self_written: bool) -> Scheme:
    """A loss other than gptq turns that step off, but a plan says so for itself."""
    scheme = Scheme.of(config, may_write_data=is_self_written)
    return replace(scheme, steps=scheme.steps.but(gptq=config.gptq))
