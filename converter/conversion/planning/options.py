"""The options of a conversion, checked before any work is done."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from onnxq.passes.core.choices import (
    ACTIVATIONS,
    FALLBACKS,
    LOSSES,
    PRECISIONS,
    PRECISIONS_TAKING,
    as_word,
)
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS, PRECISION_FORMATS
from onnxq.targets.target import CPU, TARGETS, Target

Names = str | Iterable[str] | None

DEFAULT_BLOCK_SIZE = 32
_FLOAT8_NAMES = {name: name for name, grid in FORMATS.items() if grid.is_float} | {
    "f143": "e4m3fnuz",
    "f152": "e5m2fnuz",
}
# float16 holds these powers of two, so a fixed scale is exact in any layer.
_LOG2_SCALES = range(-24, 16)
_HALF_SCALES_OPSET = 19


@dataclass(frozen=True)
class Options:
    precision: str
    fallback: str
    loss: str
    """The measure that scales are searched by."""
    steps: frozenset[str]
    weight_format: str | None
    activation_format: str | None
    weight_scale: float | None
    activation_scale: float | None
    """Like `weight_scale`, one fixed scale for every tensor."""
    activations: str
    block_size: int | None
    skip: tuple[str, ...]
    skip_op: tuple[str, ...]
    only: tuple[str, ...]
    keep_fp16: int
    has_data: bool
    target: Target = CPU

    @property
    def is_cast(self) -> bool:
        """Whether layers compute in a float type, with no scales."""
        return self.weight_format is None

    @property
    def is_integer(self) -> bool:
        """Whether layers run in integer kernels."""
        return self.activation_format is not None and not FORMATS[self.activation_format].is_float

    @property
    def half_type(self) -> str | None:
        """The 16-bit type that some nodes will compute in."""
        if self.is_cast:
            return None if self.precision == "fp32" else self.precision
        return "fp16" if self.fallback == "fp16" or self.keep_fp16 else None

    @property
    def opset(self) -> int:
        """The lowest opset that has every operator and type that will be written."""
        if self.weight_format is None:
            return FLOAT_TYPES[self.precision].opset
        has_half_scales = self.fallback == "fp16" and not self.is_integer
        return max(FORMATS[self.weight_format].opset, _HALF_SCALES_OPSET * has_half_scales)


def check_options(
    *,
    precision: str,
    target: str = "cpu",
    fallback: str | None = None,
    loss: str | None = None,
    fp8_params: str | Sequence[str | int] | None = None,
    activations: str = "auto",
    reduce_range: bool = False,
    block_size: int | None = None,
    skip: Names = (),
    skip_op: Names = (),
    only: Names = (),
    keep_fp16: int = 0,
    steps: Mapping[str, bool],
    has_data: bool,
) -> Options:
    """Fill in the defaults, and refuse what is misspelt or could have no effect."""
    precision = _choice("--precision", precision, PRECISIONS)
    rules = target_named(target)
    activations = _choice("--activations", activations, ACTIVATIONS)
    for flag, key, is_given in (
        ("--fp8-params", "fp8_params", fp8_params is not None),
        ("--activations dynamic", "activations", activations == "dynamic"),
        ("--reduce-range", "reduce_range", reduce_range),
        ("--block-size", "block_size", block_size is not None),
        ("--keep-fp16", "keep_fp16", whole_number("--keep-fp16", keep_fp16, 0) > 0),
    ):
        if is_given and precision not in (takers := PRECISIONS_TAKING[key]):
            raise OnnxqError(
                f"{flag} applies to --precision {' or '.join(takers)}, not to {precision}. "
                "Leave it out, in onnxq.toml too, or change the precision."
            )
    formats = PRECISION_FORMATS[precision]
    activation_format, weight_format = (
        name and rules.formats.get(name, name) for name in (formats.activations, formats.weights)
    )
    activation_scale = weight_scale = None
    if fp8_params is not None:
        chosen, weight_format, activation_scale, weight_scale = _fp8_params(fp8_params)
        activation_format = activation_format and chosen
    if precision == "int4_weight":
        usual = min(rules.block_sizes, default=DEFAULT_BLOCK_SIZE)
        block_size = whole_number("--block-size", usual if block_size is None else block_size, 2)
    scale_loss, rounds_by_gptq = _loss(loss, steps["gptq"], has_data or precision in FLOAT_TYPES)
    options = Options(
        precision=precision,
        fallback=_choice("--fallback", fallback or rules.fallbacks[precision], FALLBACKS),
        loss=scale_loss,
        steps=frozenset(s for s, is_on in {**steps, "gptq": rounds_by_gptq}.items() if is_on),
        weight_format="int7" if reduce_range else weight_format,
        activation_format=activation_format,
        weight_scale=weight_scale,
        activation_scale=activation_scale,
        activations=activations,
        block_size=block_size,
        skip=check_names("--skip", skip),
        skip_op=check_names("--skip-op", skip_op),
        only=check_names("--only", only),
        keep_fp16=int(keep_fp16),
        has_data=has_data,
        target=rules,
    )
    _check_target(options)
    return options


def target_named(name: object) -> Target:
    """Return the rules that `--target` names, or refuse the name."""
    return TARGETS[_choice("--target", name, TARGETS)]


def whole_number(flag: str, value: object, least: int) -> int:
    """Return `value` as an int, or refuse it."""
    if not isinstance(value, Integral) or int(value) < least:
        raise OnnxqError(f"{flag} is a whole number from {least} up, not {value!r}.")
    return int(value)


def _check_target(options: Options) -> None:
    target = options.target
    subject = f"{target.title} (--target {target.name})"
    for name in filter(None, (options.activation_format, options.weight_format)):
        if FORMATS[name].onnx_type in target.refused_types:
            floats = (grid for grid in FORMATS.values() if grid.is_float)
            taken = [grid.name for grid in floats if grid.onnx_type not in target.refused_types]
            raise OnnxqError(
                f"--fp8-params asks for {name}, but {subject} takes only {' and '.join(taken)}. "
                f"Write {taken[0]},{taken[0]}, or choose another target."
            )
    if options.activations == "dynamic" and not target.dynamic_layers:
        raise OnnxqError(
            f"--activations dynamic measures ranges at run time, but the int8 kernels of {subject} "
            "need stored ones. Leave it out, and pass --data."
        )
    if options.block_size and target.block_sizes and options.block_size not in target.block_sizes:
        raise OnnxqError(
            f"--block-size is {options.block_size}, but {subject} takes int4 in blocks of "
            f"{' or '.join(map(str, target.block_sizes))}. Choose one of those, or leave it out."
        )
    if options.block_size and target.needs_even_blocks and options.block_size % 2:
        raise OnnxqError(
            f"--block-size is {options.block_size}, but {subject} misreads int4 in blocks of an "
            f"odd size. Choose an even one, such as {options.block_size + 1}."
        )


def _choice(flag: str, value: object, choices: Iterable[str]) -> str:
    word = as_word(str(value))
    if word not in choices:
        raise OnnxqError(
            f"{flag} is one of {', '.join(choices)}, not {value!r}.{did_you_mean(word, choices)}"
        )
    return word


def _loss(loss: str | None, allows_gptq: bool, has_data: bool) -> tuple[str, bool]:
    """Return the measure for scales, and whether weights are rounded by GPTQ."""
    if loss is None:
        return "mse", allows_gptq and has_data
    if (loss := _choice("--loss", loss, LOSSES)) != "gptq":
        return loss, False
    if not allows_gptq:
        raise OnnxqError("--loss gptq and --no-gptq contradict each other. Keep one.")
    if not has_data:
        raise OnnxqError(
            "--loss gptq rounds weights by what each layer is fed, so it needs --data. "
            "Pass some real inputs, or choose another loss."
        )
    return "mse", True


def fp8_params_text(given: str | Sequence[str | int]) -> str:
    """Return the value as `--fp8-params` takes it."""
    return given if isinstance(given, str) else ",".join(map(str, given))


def _fp8_params(given: str | Sequence[str | int]) -> tuple[str, str, float | None, float | None]:
    text = fp8_params_text(given)
    words = re.split(r"[,;\s]+", text.replace("−", "-").strip(", "))
    if len(words) not in (2, 4):
        raise OnnxqError(
            f"--fp8-params got {text!r}, but takes ACTIVATION_FORMAT,WEIGHT_FORMAT and then "
            "optionally both log2 scales, as in e4m3fn,e4m3fn or F143,F143,-3,-3."
        )
    first, second = (
        _FLOAT8_NAMES[_choice("A format in --fp8-params", word, _FLOAT8_NAMES)]
        for word in words[:2]
    )
    if len(words) == 2:
        return first, second, None, None
    for word in words[2:]:
        if not re.fullmatch(r"[-+]?\d{1,3}", word) or int(word) not in _LOG2_SCALES:
            raise OnnxqError(
                f"A log2 scale in --fp8-params is a whole number from {_LOG2_SCALES[0]} to "
                f"{_LOG2_SCALES[-1]}, not {word!r}. For a scale of 1/8, write -3."
            )
    return first, second, 2.0 ** int(words[2]), 2.0 ** int(words[3])


def check_names(flag: str, given: Names) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) else (given,)
    if given is None or isinstance(given, str):
        return (given,) if given else ()
    if not all(isinstance(name, str) for name in names):
        raise OnnxqError(f"{flag} takes names or globs as text, such as Conv_5, not {given!r}.")
    return tuple(map(str, names))
