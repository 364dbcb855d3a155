"""The command that would help most."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from statistics import mode

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.config import CompareConfig
from onnxq.config.base import Flags
from onnxq.data.config import DataConfig
from onnxq.io.remote.stores import default_output
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.precisions import INTEGER_PRECISIONS, PRECISIONS
from onnxq.runtime.config import RuntimeConfig

_ENOUGH_DB = 40.0
# What a budget asks for: half the noise, and at least a usable model.
_GAIN_DB, _LEAST_BUDGET_DB = 3, 20
# A budget sets some samples aside to confirm on.
_FEWEST_BUDGET_BATCHES = 3
_BUDGET_FLAGS = {"--keep-fp16", "--max-drop", "--min-agreement"}


@dataclass(frozen=True)
class Command:
    """A call of `onnxq convert`."""

    model: Location
    flags: Flags
    is_rebuilt: bool = False
    """Whether it is a guess from the converted file, which does not record every option."""

    def with_flags(self, more: Flags) -> str:
        """Return it quoted for a POSIX shell. A `--skip` joins an earlier one."""
        skipped = [*self.flags.get("--skip", ()), *more.get("--skip", ())]
        flags = self.flags | more | ({"--skip": skipped} if skipped else {})
        # A path that starts with a dash would be read as an option.
        model = f"./{self.model}" if str(self.model).startswith("-") else shown(self.model)
        return shlex.join(["onnxq", "convert", model, *_words(flags)])


@dataclass(frozen=True)
class Remedy:
    reason: str
    command: str | None = None
    """None where the models or their data were never files."""


def remedies(comparer: ModelComparer, command: Command | None, skip: Sequence[str]) -> list[Remedy]:
    """Return what to try, the best first, as variants of `command`."""
    result, given = comparer.result, command.flags.keys() if command else set()
    if result.rank >= _ENOUGH_DB:
        return []
    if "--plan" in given:
        return [Remedy("Give the layers named above more bits in the plan, and replay it.")]

    def remedy(reason: str, flags: Flags) -> Remedy:
        if command:
            return Remedy(reason, command.with_flags(flags))
        return Remedy(f"{reason} The options are: {shlex.join(_words(flags))}" if flags else reason)

    if comparer.record is None:
        return [remedy("Convert the original with onnxq, which checks what it writes.", {})]
    found, precision = [], comparer.record.precision
    if result.unfused_outputs and precision in INTEGER_PRECISIONS:
        reason = "Use 7-bit weights, which no kernel overflows on."
        found.append(remedy(reason, {"--reduce-range": []}))
    has_data = not result.synthetic and len(comparer.batches) >= _FEWEST_BUDGET_BATCHES
    if precision not in FLOAT_TYPES and has_data and not _BUDGET_FLAGS & given:
        target = max(math.ceil(result.rank) + _GAIN_DB, _LEAST_BUDGET_DB)
        reason = f"Let onnxq find the cheapest mixed precision for {target} dB at the outputs."
        found.append(remedy(reason, {"--min-sqnr": [str(target)]}))
    if skip:
        reason = "Skip the layers that cost the outputs most."
        found.append(remedy(reason, {"--skip": [",".join(skip)]}))
    return found


def rebuilt_command(comparer: ModelComparer, config: CompareConfig) -> Command | None:
    """Return a convert for the file's precision and skipped layers, which leaves the file alone."""
    shared = config.flags(*DataConfig.options(), *RuntimeConfig.options())
    if shared is None or not comparer.original.files:
        return None
    layers, record = comparer.result.layers, comparer.record
    found = [x.precision for x in layers if x.precision in PRECISIONS.keys() - {"fp32"}]
    precision = record.precision if record else mode(found or ["int8"])
    if precision in INTEGER_PRECISIONS and config.data is None:
        if record:
            return None
        precision = PRECISIONS[precision].alternatives[0]
    source = comparer.original.files[0]
    base = (comparer.converted.files or [source])[0]
    output = default_output(base, f"{PurePath(base.name).stem}.improved.onnx")
    flags = {"-o": [shown(output)], "--precision": [precision]}
    if record and record.target != "cpu":
        flags["--target"] = [record.target]
    skipped = ",".join(x.alias for x in layers if record and x.precision != precision)
    return Command(source, flags | shared | ({"--skip": [skipped]} if skipped else {}), True)


def _words(flags: Flags) -> list[str]:
    words = []
    for flag, values in flags.items():
        words += [word for value in values for word in (flag, value)] or [flag]
    return words
