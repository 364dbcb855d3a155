"""The options of a conversion. Light enough for `--help` to import."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import model_validator

from onnxq.analysis.figures import Limits
from onnxq.config.base import Config, ForceConfig
from onnxq.config.options import (
    Choice,
    Count,
    File,
    Files,
    Names,
    Number,
    Size,
    Switch,
    Text,
    as_word,
    decibels,
    flag_of,
    percentage,
)
from onnxq.conversion.fp8_params import parse_fp8_params
from onnxq.data.config import DataConfig
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Name
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.runtime.config import RuntimeConfig
from onnxq.targets.names import TARGETS
from onnxq.tasks.config import TaskConfig

LOSSES = ("mse", "mae", "snr", "kld", "cos_dist", "gptq")
CPUS = ("avx2", "avx512", "vnni", "arm")
MAX_PLAN_BYTES = 2**28
AUTO = "auto"


class FormatConfig(Config):
    """The number formats. Plans record these."""

    precision: Annotated[str | None, Choice("One of {}.", words=(AUTO, *PRECISIONS))] = AUTO
    target: Annotated[str, Choice("The runtime that you deploy on: {}.", words=TARGETS)] = "cpu"
    cpu: Annotated[
        str | None,
        Choice("The processor that you deploy on: {}.  [default: this one]", words=CPUS),
    ] = None
    fallback: Annotated[
        str | None,
        Choice("The type of skipped and promoted layers: {}.", words=("fp16", "fp32", "w8a16")),
    ] = None
    io_type: Annotated[
        str | None, Choice("The type of float inputs and outputs: {}.", words=("fp16", "fp32"))
    ] = None
    fp8_params: Annotated[
        str | None,
        Text(
            "fp8 formats of activations and weights, and fixed log2 scales: F143,F143,-3,-3.",
            "A,W[,EA,EW]",
            parse=parse_fp8_params,
            is_list=True,
            applies_to=lambda precision: precision.is_float8,
        ),
    ] = None
    block_size: Annotated[
        int | None,
        Count("How many weights share a scale.", least=2, applies_to=lambda p: p.block_size),
    ] = None
    max_opset: Annotated[
        int | None, Count("Write no newer opset than this, for an older runtime.", least=7)
    ] = None
    full_integer: Annotated[
        bool,
        Switch(
            "Integer arithmetic everywhere, even where float is faster on this CPU.",
            applies_to=lambda precision: precision.is_integer,
        ),
    ] = False

    @model_validator(mode="after")
    def _check_precision_takes_all(self) -> Self:
        for key, value in self.changed().items():
            takers = self.precisions_taking(key)
            # Activations are static in every precision that has no choice.
            is_open = self.precision is None or (self.precision == AUTO and self.has_plan)
            if not is_open and self.precision not in takers and value != "static":
                raise OnnxqError(
                    f"{flag_of(key)} applies to --precision {' or '.join(takers)}, not to "
                    f"{self.precision}. Leave it out, in onnxq.toml too, or change the precision."
                )
        return self

    @property
    def has_plan(self) -> bool:
        return getattr(self, "plan", None) is not None

    @classmethod
    def precisions_taking(cls, key: str) -> list[str]:
        applies = key in cls.options() and cls.options()[key].applies_to
        named = [name for name, one in PRECISIONS.items() if not applies or applies(one)]
        return named + [AUTO] * ("int8" in named)


class StepsConfig(Config):
    """The optional steps of post-training quantization. Plans record these."""

    equalization: Annotated[
        bool, Switch("Cross-layer equalization: even out channel ranges inside the weights.")
    ] = True
    smoothing: Annotated[
        bool, Switch("Even out channel ranges with a Mul (SmoothQuant), or a rotation.")
    ] = True
    centering: Annotated[
        bool, Switch("Subtract large means from a layer's input, and add them back in its bias.")
    ] = True
    padding_mask: Annotated[bool, Switch("Leave padded tokens out of the statistics.")] = True
    range_search: Annotated[
        bool, Switch("Choose each activation's range by the loss, not by its extremes.")
    ] = True
    gptq: Annotated[bool, Switch("GPTQ: round weights so as to keep each layer's output.")] = True
    bias_correction: Annotated[
        bool, Switch("Cancel the mean error of quantized weights in the bias.")
    ] = True
    embeddings: Annotated[bool, Switch("Store large embedding tables as int8.")] = True
    bias_shaping: Annotated[
        bool, Switch("Write biases so that matrix products fuse into integer kernels.")
    ] = True


class FittingConfig(Config):
    """How scales are found. Plans record these."""

    loss: Annotated[str | None, Choice("The error that scales minimize: {}.", words=LOSSES)] = None
    activations: Annotated[
        str,
        Choice(
            "The kind of quantization for integer activations: {}.",
            words=("auto", "static", "dynamic"),
            applies_to=lambda precision: precision.is_integer,
        ),
    ] = "auto"
    reduce_range: Annotated[
        bool,
        Switch("7-bit weights, for any runtime without VNNI.", applies_to=lambda p: p.is_integer),
    ] = False
    tune: Annotated[
        bool,
        Switch(
            "Time mixes of integer and float arithmetic here, and keep the fastest good one.",
            applies_to=lambda precision: precision.is_integer,
        ),
    ] = False


class ScopeConfig(Config):
    """How much of the data and of the model is taken. Plans record these."""

    samples: Annotated[int, Count("Calibrate on N samples.", least=1)] = 128
    inputs: Annotated[
        tuple[str, ...], Names("Cut the model: start at these tensors.", "TENSORS")
    ] = ()
    outputs: Annotated[
        tuple[str, ...], Names("Cut the model: end at these tensors.", "TENSORS")
    ] = ()


class SelectionConfig(Config):
    """Mixed precision by hand."""

    skip: Annotated[
        tuple[str, ...],
        Names("Layers to leave unquantized: names, aliases such as Conv_5, or globs.", "NAMES"),
    ] = ()
    skip_op: Annotated[tuple[str, ...], Names("Operator types to leave unquantized.", "OPS")] = ()
    only: Annotated[tuple[str, ...], Names("Convert these layers and no others.", "NAMES")] = ()
    keep_fp16: Annotated[
        int | str,
        Count(
            "Keep the N most sensitive layers in fp16; auto, up to a tenth of the arithmetic.",
            "N|auto",
            or_word="auto",
            applies_to=lambda precision: precision.is_quantized,
        ),
    ] = 0
    plan: Annotated[Any, File("Replay a saved plan, with any edits.", or_else=object)] = None
    passes: Annotated[
        tuple[Any, ...],
        Files(
            "Run your own onnx-graphsurgeon pass on the float graph first.",
            "FILE.py",
            role="code",
            or_else=Callable,
        ),
    ] = ()


class BudgetConfig(Config):
    """Mixed precision by search."""

    min_sqnr: Annotated[
        float | None, decibels("The lowest signal-to-quantization-noise ratio of any output.")
    ] = None
    min_agreement: Annotated[
        float | None, percentage("The lowest share of answers that stay the same.")
    ] = None
    max_drop: Annotated[
        float | None,
        Number(
            "The largest loss in top-1, mAP, mIoU, perplexity or word error rate.",
            "POINTS",
            expected="a number of points from 0 up",
            accepts=lambda points: points >= 0,
        ),
    ] = None
    metric: Any = None
    max_size: Annotated[
        int | None,
        Size("Take the most accurate result whose graphs and weights fit: 90MB.", "SIZE"),
    ] = None

    @property
    def limits(self) -> Limits:
        return Limits(self.min_sqnr, self.min_agreement, self.max_drop)


class RecordsConfig(ForceConfig):
    save_plan: Annotated[
        Any, File("Write each layer's format, scales and reason as JSON.", role="written")
    ] = None
    html: Annotated[
        Any, File("Write a report that shows where precision was lost.", role="written")
    ] = None


class ConvertConfig(
    FormatConfig,
    DataConfig,
    ScopeConfig,
    TaskConfig,
    BudgetConfig,
    SelectionConfig,
    FittingConfig,
    StepsConfig,
    RecordsConfig,
    RuntimeConfig,
):
    @property
    def is_auto(self) -> bool:
        return self.precision == AUTO and not (self.has_plan or self.max_size)

    @property
    def precision_name(self) -> str:
        """For the default name of an output."""
        is_planned = self.precision == AUTO and self.has_plan
        return precision_in_plan(self.plan) if is_planned else str(self.precision)

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        if self.metric is not None and not (callable(self.metric) and self.max_drop is not None):
            raise OnnxqError("metric is a function, and needs max_drop to say how far it may fall.")
        if self.limits and self.data is None:
            raise OnnxqError(
                f"{self.limits} needs real samples to search and to confirm on. Pass --data."
            )
        if self.max_size and (other := self.limits or (self.keep_fp16 and "--keep-fp16")):
            raise OnnxqError(
                f"--max-size and {other} each decide which layers get more bits. Keep one."
            )
        if self.loss == "gptq" and not self.gptq:
            raise OnnxqError("--loss gptq and --no-gptq contradict each other. Keep one.")
        if self.tune and self.full_integer:
            raise OnnxqError("--full-integer leaves --tune nothing to choose. Keep one.")
        return self


class ArgumentsConfig(Config):
    """What onnxq.toml and a job name besides the options."""

    model: Annotated[Any, File("The original.")] = None
    output: Annotated[Any, File("Where to write.", role="written")] = None
    eval_data: Annotated[Any, File("Samples to score on, which calibration does not see.")] = None


def precision_in_plan(plan: Name) -> str:
    """Return it for the default name of an output. A replay says what is wrong with a bad plan."""
    with suppress(OnnxqError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        content = json.loads(read_bytes(plan, "the plan", MAX_PLAN_BYTES))
        if (precision := as_word(content["settings"]["precision"])) in PRECISIONS:
            return precision
    return "plan"
