"""The quantization scheme: what a config comes to on its target."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Self

import onnx_ir as ir

from onnxq.conversion.config import AUTO, ConvertConfig, StepsConfig
from onnxq.conversion.fp8_params import parse_fp8_params
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS, NumberFormat
from onnxq.passes.core.precisions import PRECISIONS, Precision
from onnxq.runtime.cpu_kind import cpu_kind
from onnxq.targets.names import TARGETS, target_named
from onnxq.targets.rates import Rates
from onnxq.targets.target import Target

_HALF_SCALES_OPSET = 19


@dataclass(frozen=True)
class Scheme:
    config: ConvertConfig
    precision: Precision
    target: Target
    fallback: str
    loss: str
    """The measure that scales are searched by."""
    steps: StepsConfig
    weight_format: str | None
    activation_format: str | None
    weight_scale: float | None
    activation_scale: float | None
    """Like `weight_scale`, one fixed scale for every tensor."""
    block_size: int | None
    cpu_kind: str
    float_layers: frozenset[str] | None = None
    """Those of an integer model that keep float arithmetic for speed, once they are chosen."""
    may_time: bool = True
    """Whether timings, which vary, may have a say in that."""
    has_fp16_layers: bool = False
    """Whether single layers may be fp16 where the fallback is not."""
    least_opset: int = 0
    """For formats that single layers have."""
    generates: bool = False
    decodes: bool = False
    """Whether the graph runs a token at a time."""
    writes_data: bool = False
    """Whether it calibrates on text that the model writes itself."""
    unexercised: tuple[str, ...] = ()
    """As in the plan."""

    @classmethod
    def of(cls, config: ConvertConfig, *, may_write_data: bool = False) -> Self:
        """Fill in what depends on the precision and the target, and refuse what that cannot run."""
        target = target_named(config.target)
        if config.precision == AUTO:
            config = config.but(precision=_first_precision(config, target))
        precision = PRECISIONS[str(config.precision)]
        activations, weights = (
            name and target.placement.formats.get(name, name)
            for name in (precision.activations, precision.weights)
        )
        params = parse_fp8_params(config.fp8_params) if config.fp8_params else None
        if params:
            activations, weights = activations and params.activation_format, params.weight_format
        steps = StepsConfig.of(**{key: getattr(config, key) for key in StepsConfig.options()})
        writes_data = may_write_data and config.data is None
        lacks_data = config.data is None and not writes_data and precision.is_quantized
        if config.loss == "gptq" and lacks_data:
            raise OnnxqError(
                "--loss gptq rounds weights by what each layer is fed, so it needs --data. "
                "Pass some real inputs, or choose another loss."
            )
        if lacks_data or config.loss not in (None, "gptq"):
            steps = steps.but(gptq=False)
        is_half = precision.name in target.placement.fp16_fallbacks
        # An older opset would have a Cast on each side of an integer layer.
        is_half &= not precision.is_integer or _allows_half_scales(config)
        sizes = _block_sizes(precision, target)
        usual_block = precision.block_size and max([precision.block_size, *sizes[:1]])
        scheme = cls(
            config=config,
            precision=precision,
            target=target,
            fallback=config.fallback or ("fp16" if is_half else target.placement.fallbacks[0]),
            loss="mse" if config.loss in (None, "gptq") else str(config.loss),
            steps=steps,
            weight_format="int7" if config.reduce_range else weights,
            activation_format=activations,
            weight_scale=params.weight_scale if params else None,
            activation_scale=params.activation_scale if params else None,
            block_size=config.block_size or usual_block,
            cpu_kind=config.cpu or cpu_kind(),
            may_time=config.cpu is None,
            has_fp16_layers=bool(config.keep_fp16),
            writes_data=writes_data,
        )
        _check_target(scheme)
        scheme.require_opset(scheme.opset)
        return scheme

    def takes(self, precision: str) -> bool:
        """Tell whether the target and the options allow that precision in this one's place."""
        try:
            return bool(Scheme.of(self.config.but(precision=precision), may_write_data=True))
        except OnnxqError:
            return False

    def without_conditioning(self) -> Self:
        steps = self.steps.but(equalization=False, smoothing=False, centering=False)
        return replace(self, steps=steps)

    def without_weight_fitting(self) -> Self:
        return replace(self, steps=self.steps.but(gptq=False, bias_correction=False))

    def for_generating(self, *, decodes: bool) -> Self:
        formats = self.target.placement.decoder_formats if decodes else {}
        weights = self.weight_format and formats.get(self.weight_format, self.weight_format)
        return replace(self, generates=True, decodes=decodes, weight_format=weights)

    def has_half_scale(
        self, grid: NumberFormat, value: ir.Value, half_nodes: Container[str]
    ) -> bool:
        """Tell whether the file stores the scale of an activation as float16."""
        may_be_half = grid.is_float or self.has_half_scales
        return may_be_half and any(node.name in half_nodes for node in value.consumers())

    def require_opset(self, needed: int) -> None:
        if (most := self.config.max_opset) is not None and most < needed:
            name = self.precision.name
            cause, other = "", ", or choose another precision: int8 needs 13, and fp16 any"
            if not self.has_floats:
                cause, other = f" for --target {self.target.name}", ""
            elif needed > replace(self, fallback="fp32").opset:
                cause = " with --fallback fp16"
            raise OnnxqError(
                f"{name}{cause} needs opset {needed}, and --max-opset is {most}. Raise that{other}."
            )

    @property
    def is_for_other_cpu(self) -> bool:
        """Whether times that are measured here say nothing."""
        return self.cpu_kind != cpu_kind()

    @property
    def has_data(self) -> bool:
        return self.has_real_data or self.writes_data

    @property
    def may_promote_layers(self) -> bool:
        """Whether some 4-bit layers may take 8 bits."""
        is_fast = self.target.kernels.slow_precisions.keys().isdisjoint(self.precision.alternatives)
        return self.block_size is not None and is_fast and self.activation_format is None

    @property
    def fits_weights(self) -> bool:
        """Whether data shapes the weights."""
        return self.has_data and (self.steps.gptq or self.steps.bias_correction)

    @property
    def wider(self) -> str:
        """The precision of a layer that is left out."""
        return "fp32" if self.is_cast else self.fallback

    @property
    def has_real_data(self) -> bool:
        return self.config.data is not None

    @property
    def minds_tokens(self) -> bool:
        """Whether integer layers may quantize only their weight, for the sake of the words."""
        is_free = self.config.activations == "auto" and not self.config.full_integer
        return self.generates and is_free and bool(self.dynamic_layers)

    @property
    def is_cast(self) -> bool:
        """Whether layers compute in a float type, with no scales."""
        return not self.precision.is_quantized

    @property
    def is_integer(self) -> bool:
        return self.precision.is_integer

    @property
    def has_integer_kernels(self) -> bool:
        return self.is_integer and self.precision.name not in self.target.kernels.slow_precisions

    @property
    def has_floats(self) -> bool:
        """Whether anything may stay in a float type."""
        return self.fallback in FLOAT_TYPES

    @property
    def needs_static_ranges(self) -> bool:
        """Whether a layer can neither measure its input's range nor do without."""
        is_asked = self.config.full_integer or self.config.activations == "static"
        is_needed = not self.has_floats or self.target.kernels.fuses_as_written
        return self.activation_format is not None and (is_asked or is_needed)

    @property
    def may_saturate(self) -> bool:
        """Whether an x86 CPU would run it on the kernels that can overflow."""
        is_bounded = self.is_integer and self.target.kernels.bounds_weights
        return is_bounded and not FORMATS[str(self.activation_format)].is_wide

    @property
    def dynamic_layers(self) -> frozenset[str]:
        """The layers whose input's range may be measured at run time."""
        grid = self.activation_format and FORMATS[self.activation_format]
        return (
            self.target.kernels.dynamic_layers if grid and grid.has_dynamic_range else frozenset()
        )

    @property
    def may_keep_floats(self) -> bool:
        """Whether layers may keep float arithmetic for speed."""
        is_free = self.has_floats if self.config.tune else not self.needs_static_ranges
        return self.has_integer_kernels and is_free

    @property
    def rates(self) -> Rates | None:
        """The kernels' times, for the cost rule."""
        return self.target.kernels.rates.get(self.cpu_kind) if self.may_keep_floats else None

    @property
    def half_type(self) -> str | None:
        """The 16-bit type that some nodes will compute in."""
        if self.is_cast:
            return None if self.precision.name == "fp32" else self.precision.name
        return "fp16" if self.fallback == "fp16" or self.has_fp16_layers else None

    @property
    def has_half_scales(self) -> bool:
        """Whether quantized layers read and write fp16."""
        is_allowed = _allows_half_scales(self.config)
        has_kernels = is_allowed and self.target.kernels.has_half_integer_kernels
        return (has_kernels or not self.is_integer) and self.fallback == "fp16"

    @property
    def max_opset(self) -> int:
        newest = self.target.support.opsets[-1]
        return min(self.config.max_opset or newest, newest)

    @property
    def quantizes_attention(self) -> bool:
        return self.target.placement.quantizes_attention or self.config.full_integer

    @property
    def opset(self) -> int:
        """The lowest opset that has every operator and type that will be written."""
        oldest = self.target.support.opsets[0]
        if self.is_cast:
            return max(FLOAT_TYPES[self.precision.name].opset, oldest)
        names = self.weight_format, self.activation_format, PRECISIONS[self.fallback].activations
        opsets = (FORMATS[name].opset for name in names if name)
        return max(*opsets, _HALF_SCALES_OPSET * self.has_half_scales, oldest, self.least_opset)


def _first_precision(config: ConvertConfig, target: Target) -> str:
    """`auto` starts from the fastest, or with no data from one that measures no activation."""
    is_old = config.max_opset is not None and config.max_opset < FORMATS["int8"].opset
    safe = "fp16" if is_old else target.placement.precision_without_data
    is_allowed = all(safe in config.precisions_taking(key) for key in config.changed())
    return safe if (is_old or config.data is None) and is_allowed else "int8"


def _block_sizes(precision: Precision, target: Target) -> tuple[int, ...]:
    """Return the only sizes that are taken, rising; none if any is."""
    own = precision.weights and FORMATS[precision.weights].block_size
    return (own,) if own else target.support.block_sizes


def _allows_half_scales(config: ConvertConfig) -> bool:
    return config.max_opset is None or config.max_opset >= _HALF_SCALES_OPSET


def _check_fallback(scheme: Scheme, subject: str) -> None:
    config, taken = scheme.config, scheme.target.placement.fallbacks
    if "fp16" in taken and scheme.fallback not in taken:
        raise OnnxqError(
            f"--fallback {scheme.fallback} is for a target without float layers, and {subject} "
            "has them. Choose fp16 or fp32."
        )
    if scheme.fallback not in taken or (config.keep_fp16 and "fp16" not in taken):
        flag = "--keep-fp16" if config.keep_fp16 else f"--fallback {scheme.fallback}"
        raise OnnxqError(
            f"{flag} leaves layers in float, which {subject} does not run. Leave it out: "
            f"--skip, --min-agreement and --min-sqnr promote layers to {taken[0]} there."
        )
    if config.io_type == "fp16" and "fp16" not in taken:
        raise OnnxqError(
            f"--io-type fp16 is for files that compute in fp16, and {subject} quantizes each "
            "input at once. Leave it out."
        )


def _check_target(scheme: Scheme) -> None:
    target, support, block_size = scheme.target, scheme.target.support, scheme.block_size
    subject = f"{target.title} (--target {target.name})"
    if scheme.max_opset < support.opsets[0]:
        raise OnnxqError(
            f"--max-opset is {scheme.max_opset}, but {subject} takes opsets from "
            f"{support.opsets[0]}. Raise it."
        )
    if reason := support.lacking_precisions.get(scheme.precision.name):
        taken = [name for name in PRECISIONS if name not in support.lacking_precisions]
        name = scheme.precision.name
        others = [x for x in TARGETS if name not in target_named(x).support.lacking_precisions]
        raise OnnxqError(
            f"{subject} takes no {name}: {reason}. "
            f"Choose one of {', '.join(taken)}, or --target {' or '.join(others)}."
        )
    _check_fallback(scheme, subject)
    for grid in (FORMATS[x] for x in (scheme.activation_format, scheme.weight_format) if x):
        if grid.onnx_type not in support.refused_types:
            continue
        if not scheme.config.fp8_params:
            raise OnnxqError(f"{subject} has no {grid.name}. Choose another precision or target.")
        floats = (other for other in FORMATS.values() if other.is_float and other.bits == 8)
        taken = [other.name for other in floats if other.onnx_type not in support.refused_types]
        raise OnnxqError(
            f"--fp8-params asks for {grid.name}, but {subject} takes only {' and '.join(taken)}. "
            f"Write {taken[0]},{taken[0]}, or choose another target."
        )
    if scheme.config.activations == "dynamic" and not scheme.dynamic_layers:
        raise OnnxqError(
            f"--activations dynamic measures ranges at run time, but the {scheme.precision.name} "
            f"kernels of {subject} need stored ones. Leave it out, and pass --data."
        )
    if scheme.config.tune and (target.backend.is_emulation or scheme.is_for_other_cpu):
        other = subject if target.backend.is_emulation else f"--cpu {scheme.cpu_kind}"
        raise OnnxqError(f"--tune times models here, which says nothing of {other}. Leave it out.")
    if block_size and (sizes := _block_sizes(scheme.precision, target)) and block_size not in sizes:
        raise OnnxqError(
            f"--block-size is {block_size}, but {subject} takes {scheme.precision.weights} in "
            f"blocks of {' or '.join(map(str, sizes))}. Choose such a size, or leave it out."
        )
    if block_size and support.needs_even_blocks and block_size % 2:
        raise OnnxqError(
            f"--block-size is {block_size}, but {subject} misreads int4 in blocks of an "
            f"odd size. Choose an even one, such as {block_size + 1}."
        )
