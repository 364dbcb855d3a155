"""SmolLM2-135M in int4, beside onnxruntime-genai's builder and llama.cpp."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.generative import language
from harness.generative.curve import plot_kl
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.llama_cpp import LlamaCpp
from harness.generative.models import SMOLLM2, smollm2_checkpoint
from harness.generative.tables import IN_OWN_RUNTIMES, IN_SESSIONS, TARGETS, Table, Target, held_to
from harness.generative.workspace import Workspace
from harness.report import Row

_BUILDER, _FROM_BUILDER = "genai builder int4", "from-builder"
_KINDS = ("Q4_0", "Q4_K_M", "Q5_K_M")
_GENAI = ("--target", "genai")


def _within(kl: float, size_mb: float, token: float | None = None) -> list[Target]:
    speed = [Target("× the builder's token", "own_token_ms_ratio", "≤", token)] if token else []
    return [Target("KL", "wikitext_kl", "≤", kl), Target("MB", "size_mb", "≤", size_mb), *speed]


# The flags and the targets of each.
_OURS = {
    "cpu": ((), _within(0.06, 88)),
    "genai": (_GENAI, _within(0.06, 88, 1.1)),
    "76MB": ((*_GENAI, "--max-size", "76MB"), _within(0.085, 76, 1)),
    "105MB": ((*_GENAI, "--max-size", "105MB"), _within(0.035, 105)),
}
_BESIDE_LLAMA_CPP = (
    Target("× llama.cpp's KL", "wikitext_late_kl_ratio", "≤", 0.7),
    Target("× its KL on SST-2", "sst2_late_kl_ratio", "≤", 0.7),
    Target("× its size", "size_mb_ratio", "≤", 1),
)
ROWS = (*_OURS, *_KINDS, _FROM_BUILDER)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    texts, source = (
        language.read_texts(space, SMOLLM2, options.windows),
        space.export("smollm2", SMOLLM2),
    )
    lineup, peers = Lineup(), Lineup()
    # The reference is the builder's too, so a fault in onnxq's export counts against onnxq.
    lineup.enter(FLOAT32, _build, space, "fp32")
    lineup.enter(_BUILDER, _build, space, "int4")
    for row, (flags, _) in _OURS.items():
        lineup.enter(f"onnxq {row}", space.row, row, source, *flags)
    lineup.derive(f"onnxq {_FROM_BUILDER}", partial(space.row, _FROM_BUILDER), *_GENAI)
    for kind in _KINDS:
        with peers.attempt(f"llama.cpp {kind}") as figures:
            llama_cpp = LlamaCpp(space, options.llama_cpp, smollm2_checkpoint(space), "smollm")
            limit = "--max-size", f"{llama_cpp.tensor_bytes(kind) // 1000 / 1000}MB"
            lineup.enter(f"onnxq at {kind}'s size", space.row, kind, source, *_GENAI, *limit)
            figures |= llama_cpp.measure(kind, texts, options.rounds)
    language.score(lineup, space, texts)
    if options.rounds:
        language.time_in_sessions(lineup, texts, options.rounds)
        language.time_in_genai(lineup, space, texts, options.rounds)
    caption = "In plain ONNX Runtime sessions, as ratios to the builder's int4"
    yield Table("sessions", caption, IN_SESSIONS, lineup.relative_to(_BUILDER))

    lineup.update(peers.rows)
    caption = (
        "Timed in onnxruntime-genai or llama.cpp, and scored on each window's second half, "
        "as ratios to the builder's int4"
    )
    yield Table("runtimes", caption, IN_OWN_RUNTIMES, rows := lineup.relative_to(_BUILDER))
    plot_kl(rows, (options.output or options.cache / "results") / "generative.int4.svg")
    yield Table("targets", "Targets", TARGETS, list(_verdicts(lineup)))


def _verdicts(lineup: Lineup) -> Iterator[Row]:
    goals = [(f"onnxq {row}", _BUILDER, targets) for row, (_, targets) in _OURS.items()]
    goals += [(f"onnxq at {x}'s size", f"llama.cpp {x}", _BESIDE_LLAMA_CPP) for x in _KINDS]
    for name, peer, targets in goals:
        yield from held_to(targets, [x for x in lineup.relative_to(peer) if x["name"] == name])


def _build(space: Workspace, precision: str) -> Path:
    """Return the builder's folder for the CPU, at its defaults."""
    name = f"smollm2-genai-{precision}"

    def make(folder: Path) -> None:
        builder = [space.python("genai"), "-m", "onnxruntime_genai.models.builder"]
        paths = ["-i", smollm2_checkpoint(space), "-o", folder, "-c", folder.with_name("scratch")]
        flags = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        space.run(name, [*builder, *paths, *flags])

    return space.kept(name, make)
