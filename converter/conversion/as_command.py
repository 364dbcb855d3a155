"""A call of `convert`, written as the command that does the same."""

import os
from collections.abc import Iterable
from typing import Any

from onnxq.analysis.reporting.remedy import path_word
from onnxq.conversion.planning.options import fp8_params_text
from onnxq.conversion.request import Request
from onnxq.io.remote.urls import Location, scrubbed
from onnxq.passes.core.choices import STEPS

_DEFAULTS = (None, False, 0, "auto")
_LEFT_OUT = ("model", "save_plan", "html")


def as_command(model: Location | None, request: Request) -> list[str]:
    """Return the words, or none if the call was given something that is no file."""
    if model is None or not isinstance(request.data, str | os.PathLike | None):
        return []
    options, params = request.options, request.keywords["fp8_params"]
    # The checked forms, where the caller's may be used up or have other types.
    given: dict[str, Any] = {
        key: value for key, value in request.keywords.items() if key not in _LEFT_OUT
    } | {
        "skip": options.skip,
        "skip_op": options.skip_op,
        "only": options.only,
        "shape": [entry.removeprefix("=") for entry in request.shape],
        "inputs": request.inputs,
        "outputs": request.outputs,
        "passes": [one.file or one.function for one in request.passes],
        "fp8_params": None if params is None else fp8_params_text(params),
    }
    words = ["onnxq", "convert", path_word(model)]
    for key, value in given.items():
        flag = "pass" if key == "passes" else key.replace("_", "-")
        is_many = isinstance(value, Iterable) and not isinstance(value, str)
        if key in STEPS:
            words += [] if value else [f"--no-{flag}"]
        elif value is True:
            words.append(f"--{flag}")
        elif is_many or value not in _DEFAULTS or (key == "max_drop" and value is not None):
            for item in value if is_many else [value]:
                if not isinstance(item, str | os.PathLike | int | float):
                    return []
                words += [f"--{flag}", scrubbed(str(item))]
    return words
