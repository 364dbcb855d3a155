"""The command that would help most."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from statistics import mode

from onnxq.analysis.comparison.layers import worst_first
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.data.batches import Data
from onnxq.data.inputs import ShapeOption, parse_shapes
from onnxq.io.remote.stores import default_output
from onnxq.io.remote.urls import Location, located, shown
from onnxq.passes.core.choices import PRECISIONS
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.runtime.providers import CPU, short_name
from onnxq.runtime.session import Runtime

_ENOUGH_DB = 40.0
_SKIPPED_LAYERS = 3
# What a budget asks for: half the noise, and at least a usable model.
_GAIN_DB, _LEAST_BUDGET_DB = 3, 20
# A budget sets some samples aside to confirm on.
_FEWEST_BUDGET_BATCHES = 3
_BUDGET_FLAGS = ("--keep-fp16", "--max-drop", "--min-agreement")


@dataclass(frozen=True)
class Setup:
    """What `compare` was given that `convert` needs too."""

    words: list[str]
    files: list[Location]

    @classmethod
    def of(
        cls, data: Data | None, resize: int | str | None, shape: ShapeOption, runtime: Runtime
    ) -> "Setup":
        given = runtime.custom_ops
        libraries = [given] if isinstance(given, str | os.PathLike) else given
        files = [("--data", located(data))] if isinstance(data, str | os.PathLike) else []
        files += [("--custom-ops", Path(library)) for library in libraries]
        words = [word for flag, path in files for word in (flag, path_word(path))]
        for name, sizes in parse_shapes(shape).items():
            words += ["--shape", f"{name}={','.join(map(str, sizes))}".removeprefix("=")]
        words += [] if resize is None else ["--resize", str(resize)]
        words += [] if runtime.provider == CPU else ["--provider", short_name(runtime.provider)]
        return cls(words, [path for _, path in files])


@dataclass(frozen=True)
class Remedy:
    reason: str
    command: str | None = None
    """Quoted for a POSIX shell. None where the models or their data were never files."""


def remedies(comparer: ModelComparer, setup: Setup | None, command: Sequence[str]) -> list[Remedy]:
    """Return what to try, the best first: variants of `command`, or of one built from `setup`."""
    result = comparer.result
    if result.worst_output.rank >= _ENOUGH_DB:
        return []
    if _has(command, "--plan"):
        return [Remedy("Widen the layers named above in the plan, and replay it.")]
    words = _rebuilt_command(comparer, setup) if setup else list(command)

    def remedy(reason: str, *options: str) -> Remedy:
        if words:
            return Remedy(reason, shlex.join(_with_options(words, options)))
        return Remedy(f"{reason} The options are: {shlex.join(options)}" if options else reason)

    if comparer.record is None:
        return [remedy("Convert the original with onnxq, which checks what it writes.")]
    found = []
    if result.unfused_outputs and comparer.record.precision == "int8":
        found.append(remedy("Use 7-bit weights, which no kernel overflows on.", "--reduce-range"))
    is_quantized = comparer.record.precision not in FLOAT_TYPES
    has_data = not result.synthetic and len(comparer.batches) >= _FEWEST_BUDGET_BATCHES
    if is_quantized and has_data and not _has(words, *_BUDGET_FLAGS):
        target = max(math.ceil(result.worst_output.rank) + _GAIN_DB, _LEAST_BUDGET_DB)
        reason = f"Let onnxq find the cheapest layers to widen for {target} dB at the outputs."
        found.append(remedy(reason, "--min-sqnr", str(target)))
    narrow = [x for x in worst_first(result.layers) if x.precision == comparer.record.precision]
    if aliases := [layer.alias for layer in narrow[:_SKIPPED_LAYERS]]:
        reason = "Leave wide the layers that add the most error on their own."
        found.append(remedy(reason, "--skip", ",".join(aliases)))
    return found


def _rebuilt_command(comparer: ModelComparer, setup: Setup) -> list[str]:
    """Return a convert for the file's precision and wide layers, which leaves the file alone."""
    has_data = "--data" in setup.words
    if not comparer.original.files or not (has_data or comparer.result.synthetic):
        return []
    layers = comparer.result.layers
    narrow = [x.precision for x in layers if x.precision in PRECISIONS and x.precision != "fp32"]
    precision = comparer.record.precision if comparer.record else mode(narrow or ["int8"])
    if precision == "int8" and not has_data:
        if comparer.record:
            return []
        precision = "int8_weight"
    source = comparer.original.files[0]
    base = (comparer.converted.files or [source])[0]
    output = default_output(base, f"{PurePath(base.name).stem}.improved.onnx")
    words = [
        "onnxq",
        "convert",
        path_word(source),
        "-o",
        path_word(output),
        "--precision",
        precision,
    ]
    if comparer.record and comparer.record.target != "cpu":
        words += ["--target", comparer.record.target]
    wide = [x.alias for x in layers if comparer.record and x.precision != precision]
    return [*words, *setup.words, *(["--skip", ",".join(wide)] if wide else [])]


def _with_options(words: list[str], options: Sequence[str]) -> list[str]:
    """Add options, in place of an earlier `--min-sqnr`. `--skip` may be repeated."""
    end = words.index("--") if "--" in words else len(words)
    kept = words[:end]
    if "--min-sqnr" in options:
        kept = [
            word
            for before, word in zip(["", *kept], kept, strict=False)
            if before != "--min-sqnr" and not _has([word], "--min-sqnr")
        ]
    return [*kept, *options, *words[end:]]


def _has(words: Sequence[str], *flags: str) -> bool:
    return any(word.partition("=")[0] in flags for word in words)


def path_word(path: Location) -> str:
    """A path that starts with a dash would be read as an option."""
    return f"./{path}" if str(path).startswith("-") else shown(path)
