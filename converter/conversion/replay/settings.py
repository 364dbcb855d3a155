"""The options that a plan records, and those that a replay takes from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxq.conversion.planning.options import Options, check_options, fp8_params_text
from onnxq.passes.core.choices import STEPS
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.plan import Plan

# The keywords of `convert` that decide the number formats, with their defaults.
FORMAT_DEFAULTS: dict[str, Any] = {
    "precision": None,
    "target": None,
    "fallback": None,
    "loss": None,
    "fp8_params": None,
    "activations": "auto",
    "reduce_range": False,
    "block_size": None,
    **dict.fromkeys(STEPS, True),
}
_WEIGHT_STEPS = ("gptq", "bias_correction")


def options_of(settings: Mapping[str, Any], **others: Any) -> Options:
    """Check the keywords in `FORMAT_DEFAULTS`, with the `others` that `check_options` takes."""
    given = {k: settings[k] for k in FORMAT_DEFAULTS if k not in STEPS and settings[k] is not None}
    return check_options(**given, steps={step: settings[step] for step in STEPS}, **others)


def recorded_settings(settings: Mapping[str, Any], options: Options, plan: Plan) -> dict[str, Any]:
    """Return the keywords with their defaults filled in, and only the weight steps that ran."""
    params = settings["fp8_params"]
    return {
        "precision": options.precision,
        "target": options.target.name,
        "fallback": options.fallback,
        "loss": options.loss,
        "fp8_params": None if params is None else fp8_params_text(params),
        "activations": options.activations,
        "reduce_range": bool(settings["reduce_range"]),
        "block_size": options.block_size,
        **{
            step: step in (plan.steps if step in _WEIGHT_STEPS else options.steps) for step in STEPS
        },
    }


def replayed_options(
    recorded: Mapping[str, Any], flags: Mapping[str, Any], label: str, **others: Any
) -> Options:
    """Return the plan's options. A flag may repeat one, as onnxq.toml will, but not change it."""

    def resolved(settings: Mapping[str, Any]) -> Options:
        # A loss other than gptq turns that step off, but a plan says so for itself.
        steps = frozenset(step for step in STEPS if settings[step])
        return replace(options_of(settings, **others), steps=steps)

    try:
        options = resolved(recorded)
    except OnnxqError as error:
        raise OnnxqError(f"{label}: in its settings, {error}") from error
    for key, value in flags.items():
        if value != FORMAT_DEFAULTS[key] and resolved({**recorded, key: value}) != options:
            raise contradiction(key, value, recorded[key], label)
    if flags["loss"] and recorded["gptq"] and str(flags["loss"]).strip().lower() != "gptq":
        raise contradiction("loss", flags["loss"], "gptq", label)
    if not options.has_data and (steps := [s for s in _WEIGHT_STEPS if recorded[s]]):
        raise OnnxqError(
            f"{label} fits the weights to data, by {' and '.join(steps)}. Pass the same --data, "
            "or set that to false in its settings."
        )
    return options


def contradiction(key: str, value: object, recorded: object, label: str) -> OnnxqError:
    flag = key.replace("_", "-")
    typed = {"True": flag, "False": f"no-{flag}"}.get(str(value), f"{flag} {value}")
    return OnnxqError(
        f"--{typed} contradicts {label}, which has {key} {recorded!r}. "
        "Leave the flag out, in onnxq.toml too, or convert without --plan."
    )
