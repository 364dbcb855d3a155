"""The options of training, checked before any work is done."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from onnxq.conversion.planning.options import whole_number
from onnxq.finetuning.schedule import Schedule
from onnxq.io.remote.urls import is_url, shown
from onnxq.passes.core.choices import OBJECTIVES, TRAINED_PRECISIONS, as_word
from onnxq.passes.core.errors import OnnxqError, did_you_mean

_EVALUATIONS = 10
_ROUNDING_KEYWORDS = (
    "round_from",
    "observe_from",
    "observe_until",
    "learn_scales_from",
    "batch_factor",
)


@dataclass(frozen=True)
class Recipe:
    """With the model and the data, this decides the weights. A resumed run must have the same."""

    schedule: Schedule
    objective: str | None
    """None leaves the choice to the labels and the schedule."""
    label_smoothing: float
    lr: float | None
    augment: bool
    amp: bool
    seed: int


@dataclass(frozen=True)
class Settings:
    recipe: Recipe
    device: str
    workers: int
    checkpoints: Path | None
    resume: bool
    init: Path | None
    profile: Path | None


def check_settings(keywords: Mapping[str, Any], precision: str) -> Settings:
    if precision not in TRAINED_PRECISIONS:
        raise OnnxqError(
            f"finetune takes --precision {', '.join(TRAINED_PRECISIONS)}, not {precision}. Train "
            f"with fp32, and then use `onnxq convert --precision {precision}`."
        )
    checkpoints, init, profile = (_local(keywords, k) for k in ("checkpoints", "init", "profile"))
    if keywords["resume"] and checkpoints is None:
        raise OnnxqError("--resume needs --checkpoints, the folder of the run to continue.")
    smoothing = _number("--label-smoothing", keywords["label_smoothing"], may_be_zero=True)
    recipe = Recipe(
        schedule=_schedule(keywords, precision),
        objective=_objective(keywords["objective"], smoothing),
        label_smoothing=smoothing,
        lr=None if keywords["lr"] is None else _number("--lr", keywords["lr"], may_be_zero=False),
        augment=bool(keywords["augment"]),
        amp=bool(keywords["amp"]),
        seed=whole_number("--seed", keywords["seed"], 0),
    )
    return Settings(
        recipe=recipe,
        device=as_word(str(keywords["device"])),
        workers=whole_number("--workers", keywords["workers"], 1),
        checkpoints=checkpoints,
        resume=bool(keywords["resume"]),
        init=init,
        profile=profile,
    )


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _schedule(keywords: Mapping[str, Any], precision: str) -> Schedule:
    def given(keyword: str, default: int, least: int = 0) -> int:
        value = keywords[keyword]
        return default if value is None else whole_number(flag_of(keyword), value, least)

    steps = whole_number("--steps", keywords["steps"], 1)
    if precision == "fp32":
        for keyword in (k for k in _ROUNDING_KEYWORDS if keywords[k] is not None):
            raise OnnxqError(
                f"{flag_of(keyword)} is about rounding, and --precision fp32 does none. "
                "Leave it out, or change the precision."
            )
    round_from = given("round_from", steps if precision == "fp32" else 0)
    if precision != "fp32" and round_from >= steps:
        raise OnnxqError(
            f"--round-from {round_from} leaves none of the {steps} steps rounded. Lower it, or "
            "raise --steps."
        )
    observes = keywords["observe_from"] is not None or keywords["observe_until"] is not None
    observe_from = max(given("observe_from", 0), round_from)
    observe_until = given("observe_until", steps if observes else observe_from)
    if observes and min(observe_until, steps) <= observe_from:
        raise OnnxqError(
            f"Ranges would be observed from step {observe_from} until {min(observe_until, steps)}, "
            "which is never. --observe-until and --steps must lie after --observe-from and "
            "--round-from."
        )
    return Schedule(
        steps=steps,
        round_from=round_from,
        observe_from=observe_from,
        observe_until=observe_until,
        learn_scales_from=given("learn_scales_from", round_from),
        freeze_bn_from=given("freeze_bn_from", 0),
        batch_size=whole_number("--batch-size", keywords["batch_size"], 1),
        batch_factor=given("batch_factor", 1, least=1),
        eval_every=given("eval_every", math.ceil(steps / _EVALUATIONS), least=1),
    )


def _objective(given: object, smoothing: float) -> str | None:
    if given is None:
        return "cross_entropy" if smoothing else None
    if (word := as_word(str(given))) not in OBJECTIVES:
        raise OnnxqError(
            f"--objective is one of {', '.join(OBJECTIVES)}, not {given!r}."
            f"{did_you_mean(word, OBJECTIVES)}"
        )
    if smoothing and word != "cross_entropy":
        raise OnnxqError(f"--label-smoothing needs labels, which {word} does not use. Keep one.")
    return word


def _number(flag: str, value: Any, *, may_be_zero: bool) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < 1 and (value or may_be_zero)):
        start = "from" if may_be_zero else "above"
        raise OnnxqError(f"{flag} is a number {start} 0 and below 1, not {value!r}.")
    return float(value)


def _local(keywords: Mapping[str, Any], keyword: str) -> Path | None:
    if (name := keywords[keyword]) is None:
        return None
    if not isinstance(name, str | os.PathLike):
        raise OnnxqError(f"{flag_of(keyword)} is a path, not {name!r}.")
    if is_url(name):
        raise OnnxqError(f"{flag_of(keyword)} takes a local path, not the URL {shown(name)}.")
    return Path(name)
