"""Speech recognizers: a transcript for each clip, judged by its word error rate."""

import math
import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxq.data.waveforms import speech_library
from onnxq.passes.core.graph import Array
from onnxq.tasks.label_fit import LEAST_SKILL, REMEDY
from onnxq.tasks.probe import Run
from onnxq.tasks.task import LabelMeter, Task

_APOSTROPHES = re.compile("['\u2019\u02bc]")
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces, so each character counts as a word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)


# Whisper's own test for a reply that has run into a loop. A longer text would compress anyway.
_MOST_COMPRESSION, _WINDOW_BYTES = 2.4, 600
# Garbled clips all weigh this, so that none decides alone. A loop counts as a short one.
_GARBLED, _SHORT_WORDS = 0.01, 10


@dataclass(frozen=True)
class Transcript:
    text: str
    weight: float = 1
    """A clip that the model garbles changes with any noise, and is no worse for it."""

    @classmethod
    def of(cls, text: str, logits: Array) -> Self:
        """The weight is the probability that the model gives to three of its words in a row."""
        shifted = np.nan_to_num(logits - logits.max(1, keepdims=True))
        words = max(len(words_of(text)), 1)
        surprise = float(np.log(np.exp(shifted).sum(1)).sum()) / words
        start = text.encode()[:_WINDOW_BYTES]
        if len(start) > _MOST_COMPRESSION * len(zlib.compress(start)):
            return cls(text, _GARBLED * min(_SHORT_WORDS / words, 1))
        return cls(text, max(math.exp(-3 * surprise), _GARBLED))


class SpeechToText(Task):
    """Reads an output that holds a transcript for each row."""

    name = "speech-to-text"
    units = "words"
    measure = "the agreement, where clips that the original is unsure of count less,"
    # The words that change first are those that the original is unsure of and often has wrong, so
    # the error rate moves by a fraction of the changes.
    good, broken = 96.0, 80.0

    def __init__(self, output: str, scores: str = "", assumption: str = "") -> None:
        super().__init__(output, assumption=assumption)
        self.companions = (scores,) if scores else ()

    def decode(self, run: Run) -> list[Transcript]:
        texts = [str(text) for text in run.outputs[self.reads[0]]]
        scores = next((run.outputs[x] for x in self.companions if x in run.outputs), None)
        return [*map(Transcript, texts)] if scores is None else [*map(Transcript.of, texts, scores)]

    def tally_one(self, expected: Transcript, actual: Transcript) -> Array:
        """The columns: the words, and those by their clip's weight."""
        errors, words = word_errors(expected.text, actual.text)
        return np.outer([words - errors, words], [1, expected.weight])

    def agreement(self, totals: Array) -> Array:
        """Inserted words are errors too, so there can be more errors than words."""
        return np.asarray(np.maximum(super().agreement(totals), 0))

    def quality(self, totals: Array) -> Array:
        return np.asarray(np.maximum(super().quality(totals), 0))

    def losses(self, tallies: Array) -> Array:
        return super().losses(tallies[..., 1:])

    def remark(self, agreement: float, quality: float) -> str:
        is_excused = agreement < self.good <= quality
        return ", and the others are mostly in clips that the original is unsure of" * is_excused

    def brief(self, answer: Transcript) -> str:
        return answer.text

    def label_meter(self, model_label: str) -> LabelMeter:
        return _WordErrorRate()


class _WordErrorRate(LabelMeter):
    def __init__(self) -> None:
        self._errors = self._originals_errors = self._words = 0

    def add(
        self, expected: Sequence[Transcript], actual: Sequence[Transcript], labels: Array
    ) -> None:
        for label, original, transcript in zip(labels.ravel(), expected, actual, strict=False):
            if isinstance(label, str):
                errors, words = word_errors(label, transcript.text)
                self._errors += errors
                self._originals_errors += word_errors(label, original.text)[0]
                self._words += words

    def result(self) -> dict[str, float]:
        return {"wer": 100 * self._errors / self._words} if self._words else {}

    def doubt(self) -> str:
        if not self._words or (rate := self._originals_errors / self._words) <= 1 - LEAST_SKILL:
            return ""
        return f"The original has a word error rate of {rate:.0%} on the transcripts. {REMEDY}"


def word_errors(reference: str, transcript: str) -> tuple[int, int]:
    """Return the words substituted, deleted or inserted, and how many the reference has."""
    words = words_of(reference)
    found = speech_library("jiwer").process_words(" ".join(words), " ".join(words_of(transcript)))
    return found.substitutions + found.deletions + found.insertions, len(words)


def words_of(text: str) -> list[str]:
    """Split a text without regard to case or punctuation. An apostrophe splits no word."""
    text = _APOSTROPHES.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = "".join(" " if unicodedata.category(x).startswith("P") else x for x in text)
    return _UNSPACED.sub(r" \g<0> ", text).split()
