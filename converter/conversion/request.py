"""What a call of `convert` asks for, checked before any model is read."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxq.conversion.budgeting.budget import Budget, check_budget
from onnxq.conversion.editing.user_passes import UserPass, load_passes
from onnxq.conversion.planning.options import Options, check_names, whole_number
from onnxq.conversion.replay.file import MAX_PLAN_BYTES, document_of, read_plan
from onnxq.conversion.replay.replay import Replay
from onnxq.conversion.replay.schema import Document
from onnxq.conversion.replay.settings import (
    FORMAT_DEFAULTS,
    contradiction,
    options_of,
    recorded_settings,
    replayed_options,
)
from onnxq.data.batches import Data
from onnxq.data.inputs import parse_shapes
from onnxq.io.remote.transfers import Copies
from onnxq.io.remote.trust import refuse_remote_code
from onnxq.io.remote.urls import Location, located, shown
from onnxq.passes.core.choices import PRECISIONS
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.plan import Plan
from onnxq.runtime.session import Runtime

DEFAULT_SAMPLES = 128
_SELECTIONS = ("skip", "skip_op", "only", "keep_fp16")
# A replay takes these from the plan, unless they are given again.
_INPUT_SETTINGS = ("samples", "resize", "shape", "inputs", "outputs")


@dataclass(frozen=True)
class Request:
    keywords: Mapping[str, Any]
    options: Options
    budget: Budget | None
    replay: Replay | None
    passes: list[UserPass]
    runtime: Runtime
    data: Data | None
    samples: int
    resize: int | str | None
    shape: list[str]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def files_read(self) -> list[Location]:
        named = (self.data, self.keywords["plan"], *(one.file for one in self.passes))
        return [located(name) for name in named if isinstance(name, str | os.PathLike)]

    def file_to_write(self, keyword: str) -> Location | None:
        name = self.keywords[keyword]
        return None if name is None else located(name)

    def settings_for(self, plan: Plan, held_back: int) -> dict[str, Any]:
        """Return what `plan` must record so that a replay needs no flags."""
        formats = self.replay.settings if self.replay else self.keywords
        return recorded_settings(formats, self.options, plan) | {
            "samples": self.samples,
            "held_back": held_back,
            "resize": None if self.resize is None else str(self.resize),
            "shape": self.shape,
            "inputs": list(self.inputs),
            "outputs": list(self.outputs),
        }


def check_request(keywords: Mapping[str, Any]) -> Request:
    refuse_remote_code("--custom-ops", keywords["custom_ops"])
    has_data = keywords["data"] is not None
    others = {key: keywords[key] for key in _SELECTIONS} | {"has_data": has_data}
    given = {key: keywords[key] for key in _INPUT_SETTINGS}
    given["shape"] = [
        f"{name}={','.join(map(str, sizes))}"
        for name, sizes in parse_shapes(given["shape"]).items()
        if sizes
    ]
    replay = None
    if keywords["plan"] is not None:
        replay = _replay_of(keywords, others)
        kept = max(replay.options.keep_fp16, replay.kept_in_fp16)
        options = replace(replay.options, keep_fp16=kept)
        given |= {
            key: replay.settings[key] for key, value in given.items() if value in (None, [], ())
        }
    elif keywords["precision"] is None:
        raise OnnxqError(f"convert needs --precision: one of {', '.join(PRECISIONS)}.")
    else:
        options = options_of(keywords, **others)
    return Request(
        keywords=keywords,
        options=options,
        budget=check_budget(
            keywords["min_sqnr"],
            keywords["min_agreement"],
            keywords["max_drop"],
            keywords["metric"],
            has_data,
        ),
        replay=replay,
        runtime=Runtime.of(keywords["custom_ops"], keywords["provider"]),
        data=keywords["data"],
        samples=DEFAULT_SAMPLES
        if given["samples"] is None
        else whole_number("--samples", given["samples"], 1),
        resize=given["resize"],
        shape=given["shape"],
        inputs=check_names("--inputs", given["inputs"]),
        outputs=check_names("--outputs", given["outputs"]),
        passes=load_passes(keywords["passes"]),
    )


def _plan_at(place: Location) -> Document:
    if isinstance(place, Path):
        return read_plan(place)
    with closing(Copies()) as copies, copies.named_by_url():
        return read_plan(copies.fetch(place, "the plan", limit=MAX_PLAN_BYTES))


def _replay_of(keywords: Mapping[str, Any], others: Mapping[str, Any]) -> Replay:
    if isinstance(plan := keywords["plan"], Plan):
        label, document = "The plan", document_of(plan, "The plan")
    elif isinstance(plan, str | os.PathLike):
        label, document = shown(plan), _plan_at(located(plan))
    else:
        raise OnnxqError(f"A plan is a path or a result's .plan, not {type(plan).__name__}.")
    if keywords["samples"] not in (None, document.settings.samples):
        raise contradiction("samples", keywords["samples"], document.settings.samples, label)
    flags = {key: keywords[key] for key in FORMAT_DEFAULTS}
    return Replay(
        document, label, replayed_options(dict(document.settings), flags, label, **others)
    )
