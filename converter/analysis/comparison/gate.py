"""`--min-sqnr`: a comparison that fails."""

from dataclasses import replace

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.figures import Limits
from onnxq.passes.core.errors import VerificationError


class GateError(VerificationError):
    """An output is below `min_sqnr`. `comparison` is what `compare` would have returned."""

    def __init__(self, message: str, comparison: Comparison) -> None:
        super().__init__(message)
        self.comparison = comparison

    def __reduce__(self) -> tuple[type["GateError"], tuple[str, Comparison]]:
        """Let it come back from a worker process."""
        return type(self), (str(self), self.comparison)


def apply_gate(comparer: ModelComparer, limits: Limits) -> tuple[Comparison, GateError | None]:
    """Return the result with its outcome, and what to raise. An unchecked output fails too."""
    result, score, min_sqnr = comparer.result, comparer.score, limits.min_sqnr
    if min_sqnr is None:
        return result, None
    faults = [
        *(
            f"{name} has {error.rank:.2f} dB"
            for name, error in result.outputs.items()
            if error.rank < min_sqnr and limits.missed(score)
        ),
        *(f"{name} is not in the converted model" for name in score.missing),
        *(f"{name} is never finite in the original" for name in score.unchecked),
    ]
    result = replace(result, min_sqnr=min_sqnr, passed=not faults)
    if not faults:
        return result, None
    message = f"--min-sqnr asks for {min_sqnr:g} dB of each output, but {', and '.join(faults)}."
    if result.synthetic:
        message += " The samples were synthetic: pass --data to judge on real ones."
    elif result.suspects:
        worst = ", ".join(suspect.alias or suspect.tensor for suspect in result.suspects[:3])
        message += f" Most error is added at {worst}: convert again and --skip those."
    return result, GateError(message, result)
