"""`--min-sqnr`: a comparison that fails."""

import math
from dataclasses import replace
from numbers import Real

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.passes.core.errors import OnnxqError, VerificationError


class GateError(VerificationError):
    """An output is below `min_sqnr`. `comparison` is what `compare` would have returned."""

    def __init__(self, message: str, comparison: Comparison) -> None:
        super().__init__(message)
        self.comparison = comparison

    def __reduce__(self) -> tuple[type["GateError"], tuple[str, Comparison]]:
        """Let it come back from a worker process."""
        return type(self), (str(self), self.comparison)


def check_threshold(min_sqnr: object) -> None:
    if isinstance(min_sqnr, bool) or not isinstance(min_sqnr, Real) or not math.isfinite(min_sqnr):
        raise OnnxqError(f"--min-sqnr is a number of decibels, such as 25, not {min_sqnr!r}.")


def judge(comparer: ModelComparer, min_sqnr: float) -> tuple[Comparison, GateError | None]:
    """Return the result with its verdict, and what to raise. An unchecked output fails too."""
    result = comparer.result
    faults = [
        *(
            f"{name} has {error.rank:.2f} dB"
            for name, error in result.outputs.items()
            if error.rank < min_sqnr
        ),
        *(f"{name} is not in the converted model" for name in result.unmatched_outputs),
        *(f"{name} is never finite in the original" for name in comparer.outputs.unchecked),
    ]
    result = replace(result, min_sqnr=float(min_sqnr), passed=not faults)
    if not faults:
        return result, None
    message = f"--min-sqnr asks for {min_sqnr:g} dB of each output, but {', and '.join(faults)}."
    if result.synthetic:
        message += " The samples were synthetic: pass --data to judge on real ones."
    elif result.suspects:
        worst = ", ".join(suspect.alias or suspect.tensor for suspect in result.suspects[:3])
        message += f" Most error is added at {worst}: convert again with those left wide."
    return result, GateError(message, result)
