"""The options of quantization-aware training. Light enough for `--help` to import."""

import math
from typing import Annotated, Any, Self

from pydantic import model_validator

from onnxq.config.base import ForceConfig
from onnxq.config.options import Choice, Count, File, Number, Switch, Text, flag_of
from onnxq.conversion.config import ConvertConfig, FormatConfig, ScopeConfig, SelectionConfig
from onnxq.data.config import DATA_FORMS, DataConfig
from onnxq.finetuning.schedule import Schedule
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.tasks.config import TaskConfig

_TRAINED = [*(name for name, x in PRECISIONS.items() if x.is_quantized), "fp32"]
_EVALUATIONS = 10
_ABOUT_QUANTIZING = (
    "round_from",
    "observe_from",
    "observe_until",
    "learn_scales_from",
    "batch_factor",
)


def _step(text: str) -> Count:
    return Count(text, "STEP")


class FinetuneConfig(
    FormatConfig, DataConfig, ScopeConfig, TaskConfig, SelectionConfig, ForceConfig
):
    precision: Annotated[str | None, Choice("One of {}.", words=_TRAINED)] = None
    # More than `convert` takes: beside training they cost little, and GPTQ gains from them.
    samples: Annotated[int, Count("Calibrate on N samples.", least=1)] = 1024
    objective: Annotated[
        str | None,
        Choice("The loss: {}. Only the second needs labels.", words=("distill", "cross_entropy")),
    ] = None
    label_smoothing: Annotated[
        float,
        Number(
            "Smooth the labels. It implies cross_entropy.",
            "X",
            expected="a number from 0 and below 1",
            accepts=lambda share: 0 <= share < 1,
        ),
    ] = 0.0
    steps: Annotated[int, Count("The length of the run.", least=1)] = 600
    batch_size: Annotated[int, Count("Samples in a step, over all processes.", least=1)] = 16
    lr: Annotated[
        float | None,
        Number(
            "The peak learning rate, relative to each tensor's size.  [default: auto]",
            "X",
            expected="a number above 0 and below 1",
            accepts=lambda rate: 0 < rate < 1,
        ),
    ] = None
    augment: Annotated[bool, Switch("Crop and flip images at random.")] = True
    seed: Annotated[int, Count("Of the samples' order and the crops.")] = 0
    round_from: Annotated[int | None, _step("Train unrounded until then.")] = None
    observe_from: Annotated[int | None, _step("Let activation ranges follow the data.")] = None
    observe_until: Annotated[int | None, _step("Stop that.")] = None
    learn_scales_from: Annotated[
        int | None, _step("Learn scales (LSQ).  [default: --round-from]")
    ] = None
    freeze_bn_from: Annotated[int, _step("Batch norms follow the data until then.")] = 0
    batch_factor: Annotated[
        int | None, Count("Multiply batch size and learning rate once rounding starts.", least=1)
    ] = None
    eval_every: Annotated[
        int | None, Count("Steps between evaluations and checkpoints.  [default: a tenth]", least=1)
    ] = None
    checkpoints: Annotated[
        Any,
        File(
            "For last, best and metrics.  [default: NAME.checkpoints, for NAME.onnx]",
            "FOLDER",
            role="folder",
            is_local=True,
        ),
    ] = None
    resume: Annotated[bool, Switch("Continue from the last checkpoint, if there is one.")] = False
    init: Annotated[
        Any, File("Start from a checkpoint of a --precision fp32 run.", is_local=True)
    ] = None
    device: Annotated[str, Text("cpu, cuda or cuda:N.")] = "cpu"
    amp: Annotated[bool, Switch("Train in mixed precision, with loss scaling.")] = False
    workers: Annotated[int, Count("Threads that load and augment samples.", least=1)] = 2
    profile: Annotated[
        Any, File("Write a Chrome trace of a few steps.", role="written", is_local=True)
    ] = None

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        if self.precision is None and self.plan is None:
            raise OnnxqError(f"finetune needs --precision: one of {', '.join(_TRAINED)}.")
        if self.data is None:
            raise OnnxqError(
                f"finetune needs --data: some hundreds of typical inputs or more, in {DATA_FORMS}. "
                "Labels are optional."
            )
        if self.resume and self.checkpoints is None:
            raise OnnxqError("--resume needs --checkpoints, the folder of the run to continue.")
        if self.label_smoothing and self.objective == "distill":
            raise OnnxqError(
                "--label-smoothing needs labels, which distill does not use. Keep one."
            )
        self.schedule()
        return self

    def conversion(self) -> ConvertConfig:
        """Return the options of the post-training quantization that training starts from."""
        shared = {key: x for key, x in self.given().items() if key in ConvertConfig.model_fields}
        return ConvertConfig.of(**shared | ({"samples": self.samples} if self.plan is None else {}))

    @property
    def chosen_objective(self) -> str | None:
        """None leaves the choice to the labels and the schedule."""
        return self.objective or ("cross_entropy" if self.label_smoothing else None)

    def schedule(self) -> Schedule:
        steps, round_from = self.steps, self.round_from or 0
        if self.precision == "fp32":
            for key in (key for key in _ABOUT_QUANTIZING if getattr(self, key) is not None):
                raise OnnxqError(
                    f"{flag_of(key)} is about rounding, and --precision fp32 does none. "
                    "Leave it out, or change the precision."
                )
            round_from = steps
        elif round_from >= steps:
            raise OnnxqError(
                f"--round-from {round_from} leaves none of the {steps} steps rounded. Lower it, or "
                "raise --steps."
            )
        observes = self.observe_from is not None or self.observe_until is not None
        start = max(self.observe_from or 0, round_from)
        end = self.observe_until if self.observe_until is not None else steps if observes else start
        if observes and min(end, steps) <= start:
            raise OnnxqError(
                f"Ranges would be observed from step {start} until {min(end, steps)}, which is "
                "never. --observe-until and --steps must lie after --observe-from and --round-from."
            )
        learns_from = round_from if self.learn_scales_from is None else self.learn_scales_from
        return Schedule(
            steps=steps,
            round_from=round_from,
            observe_from=start,
            observe_until=end,
            learn_scales_from=learns_from,
            freeze_bn_from=self.freeze_bn_from,
            batch_size=self.batch_size,
            batch_factor=self.batch_factor or 1,
            eval_every=self.eval_every or math.ceil(steps / _EVALUATIONS),
        )
