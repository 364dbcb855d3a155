"""`--task FILE.py`: a user's own way to tell whether two models agree."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from onnxq.io.user_code import explained, run_file
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Outputs, Probe, Run
from onnxq.tasks.task import LabelMeter, Task

_CONTRACT = (
    "A task has `def agree(expected, actual)`, which returns true or false, a share from 0 to 1, "
    "or the pair (agreeing, counted)."
)


class _Watched(dict[str, Any]):
    """Notes the keys that are looked up. Code that takes all values at once notes none."""

    def __init__(self, outputs: Outputs, read: set[str]) -> None:
        super().__init__(outputs)
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)


class OwnTask(Task):
    units = "answers"
    has_fixed_shapes = is_aligned = False

    def __init__(self, file: Path, probe: Probe) -> None:
        if not file.is_file():
            raise OnnxqError(f"--task names the file {file}, which does not exist.")
        self.name, self._file = file.stem, file
        self._names, self._imports = run_file(file, "the task")
        if not callable(self._names.get("agree")):
            raise OnnxqError(f"{file} has no function agree. {_CONTRACT}")
        self.good = self._names.get("GOOD", self.good)
        self.broken = self._names.get("BROKEN", min(self.broken, _number(self.good)))
        if not 0 <= _number(self.broken) <= _number(self.good) <= 100:
            raise OnnxqError(f"{file}: GOOD and BROKEN are percentages, and GOOD is the higher.")
        super().__init__(*self._outputs_read(probe))

    def _outputs_read(self, probe: Probe) -> list[str]:
        """Those that the user's code never looks at are judged as heads of their own."""
        read: set[str] = set()
        for run in probe.runs:
            for answer in self.decode(replace(run, outputs=_Watched(run.outputs, read))):
                self.tally_one(answer, answer)
        return [name for name in probe.first.outputs if name in read or not read]

    def call(self, function: str, *arguments: Any) -> Any:
        with (
            self._imports.active(),
            explained(f"{function} in {self._file} failed", str(self._file)),
        ):
            return self._names[function](*arguments)

    def decode(self, run: Run) -> list[Any]:
        if "decode" not in self._names:
            return [run.outputs]
        answers = self.call("decode", run.outputs)
        if not isinstance(answers, list | tuple | np.ndarray):
            raise OnnxqError(
                f"decode in {self._file} returned {answers!r:.60}. "
                "It returns a list, with an answer for each row."
            )
        return list(answers)

    def tally_one(self, expected: Any, actual: Any) -> Any:
        found = self.call("agree", expected, actual)
        kept, total = found if isinstance(found, tuple | list) and len(found) == 2 else (found, 1)
        if not 0 <= _number(kept) <= _number(total) < np.inf:
            raise OnnxqError(f"agree in {self._file} returned {found!r:.60}. {_CONTRACT}")
        return [[kept], [total]]

    def label_meter(self, model_label: str) -> LabelMeter | None:
        return _OwnMetric(self) if "metric" in self._names else None


class _OwnMetric(LabelMeter):
    def __init__(self, task: OwnTask) -> None:
        self._task = task
        self._answers: list[Any] = []
        self._labels: list[Any] = []

    def add(self, expected: Sequence[Any], actual: Sequence[Any], labels: Array) -> None:
        self._answers += actual
        self._labels += list(labels) if len(labels) == len(actual) else [labels]

    def result(self) -> dict[str, float]:
        if not self._answers:
            return {}
        figure = self._task.call("metric", self._answers, self._labels)
        if not np.isfinite(_number(figure)):
            raise OnnxqError(f"metric returns one number, higher for better, not {figure!r:.60}.")
        return {"metric": float(figure)}


def _number(value: object) -> float:
    return float(value) if isinstance(value, Real | np.bool_) else np.nan
