"""`--max-size`: the most accurate result that fits."""

from collections.abc import Callable
from contextlib import suppress

from onnxq.conversion.budgeting.bits import TooLargeError
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.config import AUTO, ConvertConfig
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS
from onnxq.passes.core.precisions import PRECISIONS

# The most accurate first. Those with narrow activations are for targets that have no others.
_EIGHT_BITS = ("int8_weight", "w8a16", "int8")


def within_size(
    asked: ConvertConfig,
    scheme: Scheme,
    weights: int,
    convert: Callable[[ConvertConfig], Candidate],
) -> Candidate:
    """`weights` is their number. Raises `TooLargeError` with the size of the narrowest."""
    limit = asked.max_size or 0
    if asked.precision != AUTO or asked.has_plan:
        return _converted(asked, limit, convert)
    if asked.full_integer or asked.activations == "static":
        return _converted(asked.but(precision=scheme.precision.name), limit, convert)
    eight = [*filter(scheme.takes, _EIGHT_BITS)][:1]
    *wider, narrowest = filter(scheme.takes, ("fp32", "fp16", *eight, "int4_weight"))
    for name in (name for name in wider if weights * _bits_of(name) <= 8 * limit):
        with suppress(TooLargeError):
            return _converted(asked.but(precision=name), limit, convert)
    return _converted(asked.but(precision=narrowest), limit, convert)


def _converted(
    config: ConvertConfig, limit: int, convert: Callable[[ConvertConfig], Candidate]
) -> Candidate:
    """A refinement may widen some nodes after the bytes were spent, so there is a second try."""
    made = convert(config)
    if (size := made.draft.size_of(made.model)) > limit and not config.has_plan:
        with suppress(TooLargeError):
            made = convert(config.but(max_size=max(limit - 2 * (size - limit), 1)))
            size = made.draft.size_of(made.model)
    if size > limit:
        raise TooLargeError(limit, size)
    return made


def _bits_of(precision: str) -> int:
    weights = PRECISIONS[precision].weights
    return FORMATS[weights].bits if weights else FLOAT_TYPES[precision].onnx_type.bitwidth
