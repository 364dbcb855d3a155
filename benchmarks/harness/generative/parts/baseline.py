"""Language models in int4, beside those of another onnxq, such as an earlier release."""

import argparse
import shlex
from collections.abc import Iterator
from functools import partial

from harness.generative import language
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.models import DISTILGPT2, SMOLLM2, SMOLLM2_360M
from harness.generative.tables import BESIDE_BASELINE, TARGETS, Table, Target, held_to
from harness.generative.workspace import Workspace, size

# By its row, each model and the name of its export. The first row is one of the part `int4`.
_MODELS = {
    "cpu": (SMOLLM2, "smollm2"),
    "360M": (SMOLLM2_360M, "smollm2-360m"),
    "distilgpt2": (DISTILGPT2, "distilgpt2-folder"),
}
ROWS = tuple(row + end for row in _MODELS for end in ("", "-sized", "-baseline"))
_BASELINE = "baseline"
_TARGETS = (
    Target("× the baseline's KL", "wikitext_kl_ratio", "≤", 0.6),
    Target("× its KL on SST-2", "sst2_kl_ratio", "≤", 0.6),
    Target("× its size", "size_mb_ratio", "≤", 1),
    Target("× its time to convert", "seconds_ratio", "≤", 2),
)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    rows, other = [], partial(space.row, onnxq=shlex.split(options.baseline))
    for row, (model, export) in _MODELS.items():
        if not (space.root / export).exists() and not any(x.startswith(row) for x in space.rows):
            continue
        lineup = Lineup()
        lineup.enter(FLOAT32, space.export, export, model)
        lineup.derive(_BASELINE, partial(other, f"{row}-baseline"))
        lineup.derive("onnxq", partial(space.row, row))
        if baseline := lineup.folders.get(_BASELINE):
            limit = "--max-size", f"{int(size(baseline)['size_mb'] * 1000) / 1000}MB"
            lineup.derive("onnxq at its size", partial(space.row, f"{row}-sized"), *limit)
        language.score(lineup, space, language.read_texts(space, model, options.windows))
        rows += [
            {"source": model} | x for x in lineup.relative_to(_BASELINE) if x["name"] != FLOAT32
        ]
    yield Table("sessions", "As ratios to the baseline", BESIDE_BASELINE, rows)
    ours = [row for row in rows if row["name"] != _BASELINE]
    yield Table("targets", "Targets", TARGETS, held_to(_TARGETS, ours))
