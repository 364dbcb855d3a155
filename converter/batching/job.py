"""One job, and the steps that it takes."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from onnxq.analysis.config import ScoringConfig
from onnxq.batching import keys
from onnxq.batching.sources import stem_of
from onnxq.exporting.config import ExportConfig
from onnxq.io.remote.urls import file_name, is_url, shown

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Step:
    """A call of the API. It is done again only if its options or its files have changed."""

    kind: Literal["export", "convert", "evaluate"]
    name: str
    """With the kind, it names the step's record."""
    options: dict[str, Any]
    evaluation: dict[str, Any] | None = None
    """Of a conversion, the options of the step that evaluates it."""

    @property
    def files_written(self) -> list[str]:
        return [self.options[key] for key in keys.WRITTEN if key in self.options]


@dataclass(frozen=True)
class Job:
    """Its paths start from the jobs file's folder."""

    where: str
    settings: dict[str, Any]
    """They have `output`, and either `model` or `source`."""

    @property
    def output(self) -> str:
        return str(self.settings["output"])

    @property
    def origin(self) -> str:
        return str(self.settings.get("source") or self.settings["model"])

    @cached_property
    def name(self) -> str:
        return name_for(self.output)

    @property
    def group(self) -> str:
        """What jobs that may share statistics have in common."""
        return digest_of(self._picked(*keys.ORIGINS, *keys.EXPORT, "data"))

    def steps(self, exports: str) -> list[Step]:
        """Return the steps in order. An exported model goes into the folder `exports`."""
        steps, model = [], self.origin
        if "source" in self.settings:
            options = self._picked("source", *ExportConfig.options())
            name = f"{_safe(stem_of(self.origin))}-{digest_of(options)}"
            model = f"{exports}/{name}{'' if options.get('cache') else '.onnx'}"
            steps.append(Step("export", name, options | {"output": model}))
        conversion = {"model": model, **self._picked(*keys.CONVERT)}
        if "eval_data" not in self.settings:
            return [*steps, Step("convert", self.name, conversion)]
        options = {"model": model, "converted": self.output, "data": self.settings["eval_data"]}
        options |= self._picked("eval_samples", *ScoringConfig.options().keys() - {"data"})
        steps.append(Step("convert", self.name, conversion, options))
        return [*steps, Step("evaluate", self.name, options)]

    def _picked(self, *names: str) -> dict[str, Any]:
        return {key: self.settings[key] for key in names if key in self.settings}


def name_for(output: str) -> str:
    """Return a file name that tells this output from any other."""
    place = shown(output) if is_url(output) else os.path.normpath(output)
    return f"{_safe(file_name(output).removesuffix('.onnx'))}-{digest_of(place)}"


def without_secrets(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: shown(value) if is_url(value) else value for key, value in settings.items()}


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
