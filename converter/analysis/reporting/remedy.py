"""What to try next, for a model that is not good or that failed a gate."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.reporting.command import Command, converted_layers, words_of
from onnxq.config.base import Flags
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.tasks.signal import Signal
from onnxq.tasks.verdict import FEWEST_ROWS

# A budget asks for half the misses or half the noise, and at least a usable model.
_LEAST_AGREEMENT, _GAIN_DB, _LEAST_DB = 95, 3, 20
# Above this, half the misses are too few to count.
_MOST_AGREEMENT = 99.5


@dataclass(frozen=True)
class Remedy:
    reason: str
    command: str | None = None


def remedies(
    comparer: ModelComparer, result: Comparison, command: Command | None, skip: Sequence[str]
) -> Iterator[Remedy]:
    """Yield the best first, as variants of `command`. `skip` is known to help."""
    if result.verdict == "good" and result.passed is not False:
        return

    def remedy(reason: str, flags: Flags, is_runnable: bool = True) -> Remedy:
        if command and is_runnable:
            return Remedy(reason, command.with_flags(flags))
        return Remedy(f"{reason} Pass {shlex.join(words_of(flags))}." if flags else reason)

    has_enough = not result.synthetic and result.samples >= FEWEST_ROWS
    if not (has_enough or result.doubt):
        yield Remedy("Judge on more samples: pass more --data, and raise --samples for compare.")
    given = command.flags if command else {}
    if "--plan" in given:
        yield Remedy("Give the layers named below more bits in the plan, and replay it.")
        return
    budget, record = _budget(result), comparer.record
    if record is None:
        if budget:
            reason = "Convert the original with onnxq, which checks what it writes."
            yield remedy(reason, budget, has_enough)
        return
    # A command that was guessed would calibrate on the few samples that were compared.
    keeps_data = has_enough or not (command and command.converted)
    is_integer = record.precision in INTEGER_PRECISIONS
    if result.unfused_outputs and is_integer and "--reduce-range" not in given:
        reason = "Use 7-bit weights, so that no kernel can overflow."
        yield remedy(reason, {"--reduce-range": []} | _failed_gate(result), keeps_data)
    if budget:
        aim = "meets this limit" if result.passed is False else "comes closer to the original"
        yield remedy(
            f"Let convert find the cheapest mixed precision that {aim}.", budget, has_enough
        )
    if skip and converted_layers(comparer) - set(skip):
        yield remedy("Keep the most harmful layers in float.", {"--skip": [",".join(skip)]})


def _failed_gate(result: Comparison) -> Flags:
    limits = {"--min-sqnr": result.min_sqnr, "--min-agreement": result.min_agreement}
    return {k: [f"{x:.15g}"] for k, x in limits.items() if x is not None and not result.passed}


def _budget(result: Comparison) -> Flags:
    if (gate := _failed_gate(result)) or result.verdict == "unknown":
        return gate
    if (
        result.lacks_agreement
        and result.agreement is not None
        and result.agreement <= _MOST_AGREEMENT
    ):
        halfway = math.ceil(5 * (result.agreement + 100)) / 10
        return {"--min-agreement": [f"{max(halfway, _LEAST_AGREEMENT):g}"]}
    if result.sqnr_db is None:
        return {}
    # The verdict goes by the centered figure, and the budget by the plain one.
    centered = result.centered_sqnr_db
    lacking = Signal.good - centered if not result.lacks_agreement and centered is not None else 0
    return {"--min-sqnr": [str(max(math.ceil(result.sqnr_db + max(lacking, _GAIN_DB)), _LEAST_DB))]}
