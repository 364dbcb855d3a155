"""The peak memory of taking a generated decoder to int4 with GPTQ."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.generative import random_llama
from harness.generative.models import smollm2_checkpoint
from harness.generative.tables import MEMORY, TARGETS, Table, Target, held_to
from harness.generative.workspace import Workspace, size
from harness.process import ONNXQ, say
from harness.report import MEGABYTE, Row

ROWS = ("billion",)
_TARGETS = (
    Target("Peak memory / float32 file", "peak_to_model", "≤", 1.2),
    Target("Layers that GPTQ rounded", "gptq_layers", "≥", 1),
)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    if ROWS[0] not in space.rows:
        return
    shape = random_llama.Shape(options.depth, options.width)
    source = space.kept(
        f"llama-{shape.depth}x{shape.width}",
        lambda folder: random_llama.write(folder, smollm2_checkpoint(space), shape),
    )
    rows = [_convert(space, source, options.samples)]
    yield Table("memory", f"To int4 with GPTQ, on {options.samples} samples", MEMORY, rows)
    yield Table("targets", "Targets", TARGETS, held_to(_TARGETS, rows))


def _convert(space: Workspace, source: Path, samples: int) -> Row:
    """The conversion is itself the measurement, so its result is never kept."""
    say(f"Converting {source}")
    flags = ["--precision", "int4_weight", "--data", space.calibration_text, "--samples", samples]
    with tempfile.TemporaryDirectory(prefix="billion-", dir=space.root) as scratch:
        output = Path(scratch, "int4")
        command = [*ONNXQ, "convert", source, "--force", "-o", output, *flags, "--json"]
        done = space.run(f"{source.name}.onnxq-int4_weight", command)
        row = size(output)
    model_mb, peak_mb = size(source)["size_mb"], done.peak_bytes / MEGABYTE
    return row | {
        "name": source.name,
        "model_mb": model_mb,
        "seconds": done.seconds,
        "peak_mb": peak_mb,
        "peak_to_model": peak_mb / model_mb,
        "gptq_layers": len(json.loads(done.stdout)["steps"].get("gptq", ())),
    }
