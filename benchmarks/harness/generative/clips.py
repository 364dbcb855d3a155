"""Clips of speech: synthetic ones to calibrate on, and recorded ones to score on."""

import itertools
import re
import shutil
from pathlib import Path

from harness.generative.workspace import Workspace
from harness.process import CommandError

RECORDINGS = Path("/usr/share/pocketsphinx/test/data")
"""Where Debian's pocketsphinx-testdata puts them."""

_TRANSCRIPTIONS = ("librivox/transcription", "cards/cards.transcription")
_VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb+f4")
# Plain words only: the text also has headings, and marks for rare words and hyphens.
_SENTENCE = re.compile(r"(?<= \. )[A-Z][A-Za-z ,]{40,140} \.")


def spoken(space: Workspace, count: int) -> Path:
    """Return a folder of `count` sentences of the calibration text, as espeak-ng reads them."""

    def make(folder: Path) -> None:
        if not shutil.which("espeak-ng"):
            raise CommandError("Skipped: espeak-ng is not on PATH.")
        folder.mkdir()
        sentences = _SENTENCE.findall(space.calibration_text.read_text(encoding="utf-8"))
        for i, (sentence, voice) in enumerate(zip(sentences[:count], itertools.cycle(_VOICES))):
            space.run("espeak-ng", ["espeak-ng", "-v", voice, "-w", folder / f"{i}.wav", sentence])

    return space.kept(f"clips-{count}", make)


def recorded(folder: Path) -> dict[Path, str]:
    """Return PocketSphinx's test clips, each with its transcript."""
    clips = {}
    for listing in (folder / name for name in _TRANSCRIPTIONS):
        if not listing.exists():
            raise CommandError(f"Skipped: {listing} is missing. See --recordings.")
        for words, stem in re.findall(r"<s>(.*)</s> \((.*)\)", listing.read_text()):
            clips[listing.with_name(f"{stem}.wav")] = words.strip()
    return clips
