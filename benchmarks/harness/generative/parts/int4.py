"""SmolLM2 in int4, beside onnxruntime-genai's builder and llama.cpp."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from harness.generative import language
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.llama_cpp import LlamaCpp
from harness.generative.models import SMOLLM2, smollm2_checkpoint
from harness.generative.tables import IN_OWN_RUNTIMES, IN_SESSIONS, TARGETS, Table, Target, held_to
from harness.generative.workspace import Workspace

_BUILDER, _LLAMA_CPP = "genai builder int4", "llama.cpp Q4_K_M"
_OURS = _FROM_EXPORT, _FROM_BUILDER = "onnxq, from its export", "onnxq, from the builder's fp32"
_TARGETS = (
    Target("× the builder's KL", "kl_ratio", "≤", 0.5),
    Target("× its size", "size_mb_ratio", "≤", 1.05),
    Target("× its time for a prompt", "prompt_ms_ratio", "≤", 1),
    Target("× its time for a token", "token_ms_ratio", "≤", 1),
    Target("× its time for a prompt, in genai", "own_prompt_ms_ratio", "≤", 1, is_optional=True),
    Target("× its time for a token, in genai", "own_token_ms_ratio", "≤", 1, is_optional=True),
)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    def convert(source: Path) -> Path:
        return space.convert(source, "int4_weight", "--data", space.calibration_text)

    windows = language.read_windows(space, SMOLLM2, options.windows)
    lineup = Lineup()
    # The reference is the builder's too, so a fault in onnxq's export counts against onnxq.
    lineup.enter(FLOAT32, _build, space, "fp32")
    lineup.enter(_BUILDER, _build, space, "int4")
    lineup.enter(_FROM_EXPORT, lambda: convert(space.export("smollm2", SMOLLM2)))
    lineup.derive(_FROM_BUILDER, convert)
    language.measure(lineup, windows, options.rounds)
    caption = "In plain ONNX Runtime sessions, as ratios to the builder's int4"
    yield Table("sessions", caption, IN_SESSIONS, lineup.relative_to(_BUILDER))

    language.time_in_genai(lineup, space, windows[0], options.rounds)
    with lineup.attempt(_LLAMA_CPP) as row:
        llama_cpp = LlamaCpp(space, options.llama_cpp)
        row |= llama_cpp.measure(smollm2_checkpoint(space), "smollm", windows, options.rounds)
    caption = (
        "Timed in onnxruntime-genai or llama.cpp, and scored on each window's second half, "
        "as ratios to llama.cpp where it ran, or else to the builder's int4"
    )
    baseline = _BUILDER if "failure" in row else _LLAMA_CPP
    yield Table("runtimes", caption, IN_OWN_RUNTIMES, lineup.relative_to(baseline))

    ours = [row for row in lineup.relative_to(_BUILDER) if row["name"] in _OURS]
    yield Table("targets", "Targets", TARGETS, held_to(_TARGETS, ours))


def _build(space: Workspace, precision: str) -> Path:
    """Return the builder's folder for the CPU, at its defaults."""
    name = f"smollm2-genai-{precision}"

    def make(folder: Path) -> None:
        builder = [space.python("genai"), "-m", "onnxruntime_genai.models.builder"]
        paths = ["-i", smollm2_checkpoint(space), "-o", folder, "-c", folder.with_name("scratch")]
        flags = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        space.run(name, [*builder, *paths, *flags])

    return space.kept(name, make)
