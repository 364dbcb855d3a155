"""Speech recognizers: a transcript for each clip, judged by its word error rate."""

import re
import unicodedata
from collections.abc import Sequence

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


class SpeechToText(Task):
    """Reads an output that holds a transcript for each row."""

    name = "speech-to-text"
    units = "words"
    # The words that change first are those that the original is unsure of and often has wrong, so
    # on ordinary speech the error rate moves by a fraction of the changes. On hard speech a model
    # that changes a quarter of the words can still score as the original does, so broken is lower.
    good, broken = 95.0, 68.0

    def __init__(self, output: str, scores: str = "", assumption: str = "") -> None:
        super().__init__(output, assumption=assumption)
        self.companions = (scores,) if scores else ()

    def decode(self, run: Run) -> list[str]:
        return [str(text) for text in run.outputs[self.reads[0]]]

    def tally_one(self, expected: str, actual: str) -> list[list[int]]:
        errors, words = word_errors(expected, actual)
        return [[words - errors], [words]]

    def agreement(self, totals: Array) -> Array:
        """Inserted words are errors too, so there can be more errors than words."""
        return np.asarray(np.maximum(super().agreement(totals), 0))

    def quality(self, totals: Array) -> Array:
        return self.agreement(totals)

    def label_meter(self, model_label: str) -> LabelMeter:
        return _WordErrorRate()


class _WordErrorRate(LabelMeter):
    def __init__(self) -> None:
        self._errors = self._originals_errors = self._words = 0

    def add(self, expected: Sequence[str], actual: Sequence[str], labels: Array) -> None:
        for label, original, transcript in zip(labels.ravel(), expected, actual, strict=False):
            if isinstance(label, str):
                errors, words = word_errors(label, transcript)
                self._errors += errors
                self._originals_errors += word_errors(label, original)[0]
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
