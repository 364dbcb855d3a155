"""What passes between a batch and the process that runs one of its jobs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxq.batching import keys
from onnxq.batching.job import Step
from onnxq.batching.records import Record
from onnxq.batching.workspace import Workspace
from onnxq.io.scratch import remove_abandoned
from onnxq.passes.core.errors import OnnxqError

ANSWER = b"outcome: "
"""Starts an outcome on the process's standard output, where Python's start-up may print too."""


@dataclass(frozen=True)
class Task:
    name: str
    steps: list[Step]
    workspace: Workspace
    """Its `folder` is absolute."""
    statistics: str | None
    """The folder that it shares with the other jobs on its model and data, if there are any."""
    timeout: float | None

    @property
    def runs_users_code(self) -> bool:
        return any(
            step.kind == "export" or keys.paths_in(step.options, *keys.CODE) for step in self.steps
        )

    def remove_unfinished_files(self) -> None:
        """A process that was killed had no time to."""
        workspace = self.workspace
        written = (workspace.place(name) for step in self.steps for name in step.files_written)
        folders = {place.parent for place in written if isinstance(place, Path)}
        for folder in (*folders, workspace.record("convert", self.name).parent):
            remove_abandoned(folder)


class BrokenJobError(OnnxqError):
    """The job has failed, and its `figures` say how, and where its result is."""

    def __init__(self, message: str, figures: dict[str, Any]) -> None:
        super().__init__(message)
        self.figures = figures


@dataclass
class Outcome:
    figures: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    """What the steps took, whenever they were done."""
    is_cached: bool = True
    error: str | None = None

    def add(self, record: Record) -> None:
        """A later step's figures replace an earlier one's, and its warnings join them."""
        warnings = [*self.figures.get("warnings", ()), *record.figures["warnings"]]
        self.figures |= record.figures | {"warnings": list(dict.fromkeys(warnings))}
        self.seconds += record.seconds
