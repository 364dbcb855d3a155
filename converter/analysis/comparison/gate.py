"""`--min-sqnr` and `--min-agreement`: a comparison that fails."""

from dataclasses import replace

from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.figures import Limits
from onnxq.analysis.score import Score
from onnxq.passes.core.errors import VerificationError


class GateError(VerificationError):
    """The model misses a limit. `comparison` is what `compare` would have returned."""

    def __init__(self, message: str, comparison: Comparison) -> None:
        super().__init__(message)
        self.comparison = comparison

    def __reduce__(self) -> tuple[type["GateError"], tuple[str, Comparison]]:
        """Let it come back from a worker process."""
        return type(self), (str(self), self.comparison)


def gated(result: Comparison, score: Score, limits: Limits) -> Comparison:
    """Return the result with its outcome."""
    if not limits:
        return result
    passed = not _faults(score, limits)
    return replace(
        result, min_sqnr=limits.min_sqnr, min_agreement=limits.min_agreement, passed=passed
    )


def passing(result: Comparison, score: Score, limits: Limits) -> Comparison:
    """Return a gated result, or raise it."""
    if result.passed is not False:
        return result
    message = f"{limits} is not met: {', and '.join(_faults(score, limits))}."
    if result.synthetic:
        message += " The samples were synthetic: pass --data to judge on real ones."
    elif (
        score.verdict == "good"
        and score.agreement is not None
        and "min_sqnr" in limits.missed(score)
    ):
        message += f" Yet {score.finding}: --min-agreement may suit this task better."
    elif not (score.missing or score.failure):
        message += f" `onnxq convert {limits}` searches for the layers that must fall back."
    raise GateError(message, result)


def _faults(score: Score, limits: Limits) -> list[str]:
    """An unchecked output fails too."""
    missed = limits.missed(score)
    faults = [
        *(f"{name} is not in the converted model" for name in score.missing),
        *(f"{name} is never finite in the original" for name in score.unchecked),
    ]
    if limits.min_sqnr is not None and "min_sqnr" in missed:
        outputs = score.outputs.items()
        faults += [f"{name} has {x.rank:.2f} dB" for name, x in outputs if x.rank < limits.min_sqnr]
    if score.failure:
        faults.append(score.failure.removesuffix("."))
    elif missed.keys() - {"min_sqnr"} or score.verdict == "broken":
        faults.append(
            ("the model is broken: " if score.verdict == "broken" else "") + score.finding
        )
    return faults
