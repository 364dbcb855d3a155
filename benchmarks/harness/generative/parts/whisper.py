"""Whisper-tiny in int8, from onnxq's export and from a published folder."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.generative import clips, speech
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.models import PUBLISHED_WHISPER, SETTINGS, WHISPER
from harness.generative.tables import SPEECH, TARGETS, Table, Target, held_to
from harness.generative.workspace import Workspace

_OURS = "onnxq int8"
_GRAPHS = ("onnx/encoder_model", "onnx/decoder_model_merged")
_TARGETS = (
    Target("Words kept (%)", "words_kept", "≥", 95),
    Target("× float32's size", "size_mb_ratio", "<", 0.3),
    Target("× float32's time", "transcribe_ms_ratio", "<", 1),
)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    recorded, spoken = clips.recorded(options.recordings), clips.spoken(space, options.clips)
    exported, published = Lineup(), Lineup()
    exported.enter(FLOAT32, space.export, "whisper", WHISPER)
    published.enter(FLOAT32, _download, space, "")
    published.enter("its own int8", _published_int8, space)
    rows = []
    for source, lineup in {"onnxq's export": exported, PUBLISHED_WHISPER: published}.items():
        lineup.derive(_OURS, space.convert, "int8", "--data", spoken)
        speech.measure(lineup, space, recorded, options.speech_rounds)
        rows += [{"source": source} | row for row in lineup.relative_to(FLOAT32)]
    yield Table("optimum", "In Optimum, as ratios to each folder's float32", SPEECH, rows)
    ours = [row for row in rows if row["name"] == _OURS]
    yield Table("targets", "Targets", TARGETS, held_to(_TARGETS, ours))


def _download(space: Workspace, suffix: str) -> Path:
    graphs = [f"{graph}{suffix}.onnx" for graph in _GRAPHS]
    return space.download(f"whisper-published{suffix}", PUBLISHED_WHISPER, *SETTINGS, *graphs)


def _published_int8(space: Workspace) -> Path:
    """Return the publisher's quantized graphs, under the names that Optimum looks for."""

    def make(folder: Path) -> None:
        shutil.copytree(_download(space, "_quantized"), folder)
        for graph in _GRAPHS:
            (folder / f"{graph}_quantized.onnx").rename(folder / f"{graph}.onnx")

    return space.kept("whisper-published-int8", make)
