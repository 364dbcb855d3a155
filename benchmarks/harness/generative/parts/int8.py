"""SmolLM2 in int8, beside float32."""

import argparse
from collections.abc import Iterator

from harness.generative import language
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.models import SMOLLM2
from harness.generative.tables import IN_SESSIONS, TARGETS, Table, Target, held_to
from harness.generative.workspace import Workspace

_TARGETS = (
    Target("KL", "wikitext_kl", "<", 0.04),
    Target("× float32's size", "size_mb_ratio", "≤", 0.27),
)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    lineup = Lineup()
    lineup.enter(FLOAT32, space.export, "smollm2", SMOLLM2)
    lineup.derive("onnxq int8", space.convert, "int8", "--data", space.calibration_text)
    language.score(lineup, space, texts := language.read_texts(space, SMOLLM2, options.windows))
    if options.rounds:
        language.time_in_sessions(lineup, texts, options.rounds)
    rows = lineup.relative_to(FLOAT32)
    yield Table(
        "sessions", "In plain ONNX Runtime sessions, as ratios to float32", IN_SESSIONS, rows
    )
    yield Table("targets", "Targets", TARGETS, held_to(_TARGETS, rows[-1:]))
