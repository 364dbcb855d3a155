"""The options of `compare`, `eval` and `inspect`."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from onnxq.config.options import Choice, Count, File, Switch, decibels, percentage
from onnxq.data.config import DATA_FORMS, DataConfig, ShapeConfig
from onnxq.passes.core.errors import OnnxqError
from onnxq.runtime.config import RuntimeConfig
from onnxq.targets.names import TARGETS
from onnxq.tasks.config import TaskConfig


class ScoringConfig(DataConfig, TaskConfig, RuntimeConfig):
    """What `compare` and `eval` share with `convert`, in onnxq.toml and in jobs."""


class CompareConfig(ScoringConfig):
    samples: Annotated[
        int, Count("Compare on N samples. By default, an open verdict takes more.", least=1)
    ] = 32
    all: Annotated[bool, Switch("Measure every tensor, besides the layers.")] = False
    min_sqnr: Annotated[float | None, decibels("Exit with 1 if an output's SQNR is lower.")] = None
    min_agreement: Annotated[float | None, percentage("Exit with 1 if agreement is lower.")] = None
    html: Annotated[Any, File("Write a report with plots.", role="written")] = None


class EvalConfig(ScoringConfig):
    samples: Annotated[int | None, Count("Use only the first N samples.", least=1)] = None
    batch_size: Annotated[
        int, Count("Samples in one run, where the model's batch is dynamic.", least=1)
    ] = 1

    @model_validator(mode="after")
    def _check_has_data(self) -> Self:
        if self.data is None:
            raise OnnxqError(
                f"eval needs data. Pass --data with {DATA_FORMS}, or set eval_data in onnxq.toml."
            )
        return self


class InspectConfig(ShapeConfig):
    target: Annotated[
        str | None, Choice("List what this runtime would refuse or run slowly: {}.", words=TARGETS)
    ] = None
