"""The options that a plan records, and the scheme that a replay takes from them."""

import sys
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, model_serializer

from onnxq.config.base import Config
from onnxq.config.options import as_word, flag_of
from onnxq.conversion.config import (
    ConvertConfig,
    FittingConfig,
    FormatConfig,
    ScopeConfig,
    StepsConfig,
)
from onnxq.conversion.planning.scheme import WEIGHT_STEPS, Scheme
from onnxq.data.config import ReadingConfig
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.plan import Plan

# A checkpoint holds a digest of its plan, so these keep their order. Others come only if set.
_FIRST_KEYS = (
    *("precision", "target", "fallback", "loss", "fp8_params", "activations", "reduce_range"),
    *("block_size", "equalization", "smoothing", "centering", "padding_mask", "range_search"),
    *("gptq", "bias_correction", "embeddings", "bias_shaping", "samples", "held_back", "resize"),
    *("shape", "inputs", "outputs"),
)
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
    self_written: bool = False
    """Whether they were text that the model wrote itself."""


class Settings(FormatConfig, FittingConfig, StepsConfig, ScopeConfig, ReadingConfig, Sampling):
    @model_serializer
    def _as_stored(self) -> dict[str, Any]:
        stored = {key: getattr(self, key) for key in _FIRST_KEYS} | self.changed()
        return {key: list(x) if isinstance(x, tuple) else x for key, x in stored.items()}


def recorded_settings(scheme: Scheme, plan: Plan, sampling: Sampling) -> dict[str, Any]:
    """Return the options with their defaults filled in, and only the weight steps that ran."""
    given = {key: getattr(scheme.config, key) for key in Settings.options()}
    given |= {key: getattr(scheme, key) for key in ("fallback", "loss", "block_size")}
    for step in StepsConfig.options():
        given[step] = step in (plan.steps if step in WEIGHT_STEPS else scheme.steps)
    taken = dict(sampling) | {"self_written": scheme.writes_data}
    return Settings.of(**given, **taken).model_dump()


def replayed_scheme(config: ConvertConfig, settings: Settings, label: str) -> Scheme:
    """Return the scheme of the plan, with the options in `config` that a plan does not record."""
    recorded = {key: getattr(settings, key) for key in Settings.options()}
    changed = config.changed()
    try:
        if settings.precision is None:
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
    if not scheme.has_data and (steps := [step for step in WEIGHT_STEPS if recorded[step]]):
        raise OnnxqError(
            f"{label} fits the weights to data, by {' and '.join(steps)}. Pass the same --data, "
            "or set that to false in its settings."
        )
    return scheme


def _with_own_steps(config: ConvertConfig, is_self_written: bool) -> Scheme:
    """A loss other than gptq turns that step off, but a plan says so for itself."""
    steps = frozenset(step for step in StepsConfig.options() if getattr(config, step))
    return replace(Scheme.of(config, may_write_data=is_self_written), steps=steps)
