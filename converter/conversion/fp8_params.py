"""Reading `--fp8-params`."""

import re
from dataclasses import dataclass

from onnxq.config.options import Choice
from onnxq.passes.core.errors import OnnxqError

_FORMATS = {name: name for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")}
_FORMATS |= {"f143": "e4m3fnuz", "f152": "e5m2fnuz"}
# float16 holds these powers of two, so a fixed scale is exact in any layer.
_LOG2_SCALES = range(-24, 16)


@dataclass(frozen=True)
class Fp8Params:
    activation_format: str
    weight_format: str
    activation_scale: float | None = None
    weight_scale: float | None = None


def parse_fp8_params(text: str, name: str = "--fp8-params") -> Fp8Params:
    words = re.split(r"[,;\s]+", text.replace("−", "-").strip(", "))
    if len(words) not in (2, 4):
        raise OnnxqError(
            f"{name} got {text!r}, but takes ACTIVATION_FORMAT,WEIGHT_FORMAT and then "
            "optionally both log2 scales, as in e4m3fn,e4m3fn or F143,F143,-3,-3."
        )
    choice = Choice("", words=_FORMATS)
    first, second = (_FORMATS[choice.check(word, f"A format in {name}")] for word in words[:2])
    for word in words[2:]:
        if not re.fullmatch(r"[-+]?\d{1,3}", word) or int(word) not in _LOG2_SCALES:
            raise OnnxqError(
                f"A log2 scale in {name} is a whole number from {_LOG2_SCALES[0]} to "
                f"{_LOG2_SCALES[-1]}, not {word!r}. For a scale of 1/8, write -3."
            )
    return Fp8Params(first, second, *(2.0 ** int(word) for word in words[2:]))
