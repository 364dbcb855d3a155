"""Accuracy and speed of speech models, from Optimum's transcripts."""

import re
from pathlib import Path

import jiwer

from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.workspace import Workspace, size
from harness.process import say
from harness.scoring import THREADS


def measure(lineup: Lineup, space: Workspace, clips: dict[Path, str], rounds: int) -> None:
    """Score every model against the one named `FLOAT32`, and against the clips' transcripts."""
    lineup.update(lineup.each(size))
    if FLOAT32 not in lineup.folders:
        return
    say(f"Transcribing {len(clips)} clips in Optimum, {rounds} rounds")
    settings = {"folders": lineup.folders, "clips": list(clips), "threads": THREADS}
    lineup.update(space.call("optimum-onnx", "optimum.transcribe", rounds=rounds, **settings))
    original = lineup.rows[FLOAT32].get("transcripts")
    for row in lineup.rows.values():
        if original and (heard := row.get("transcripts")):
            row["words_kept"] = 100 - _error_rate(original, heard)
            row["wer"] = _error_rate(list(clips.values()), heard)


def _error_rate(expected: list[str], actual: list[str]) -> float:
    """Return the word error rate in percent, with no regard to case or punctuation."""
    return 100 * jiwer.wer(*([_plain(text) for text in texts] for texts in (expected, actual)))


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text.lower()))
