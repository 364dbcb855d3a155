"""Turning the labels of a table or of text into class numbers."""

import re
from collections.abc import Collection, Sequence

from onnxq.data.folders import class_numbers
from onnxq.data.inputs import InputSpec
from onnxq.data.stacks import BadLabel

LABEL_HEADERS = ("label", "labels", "labelid", "class", "classid", "target", "category")
# Spreadsheets write 7 as 7.0, 7,00 or 7.0E+00. Three decimals could as well be thousands.
_NUMBER = re.compile(r"[+-]?\d{1,9}(?![.,]\d{3}$)([.,]\d*)?(e[+-]?\d{1,2})?", re.IGNORECASE)
_MEANT_AS_NUMBER = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+)?", re.IGNORECASE)


class ClassLabels:
    """Numbers the labels of one table, which are all numbers or all names."""

    def __init__(self, words: Collection[str], where: str, inputs: Sequence[InputSpec]) -> None:
        self.is_empty, self._where = not any(words), where
        self._are_numbers = any(map(_MEANT_AS_NUMBER.fullmatch, words))
        self._numbers = {} if self._are_numbers else class_numbers([*filter(None, words)], inputs)
        self._spellings: dict[str, str] = {}

    def number(self, word: str, line: int) -> int | BadLabel:
        place = f"{self._where}, line {line}"
        if not word or (self._are_numbers and not _number(word).is_integer()):
            return BadLabel(
                f"{place}: the label is {f'{word!r:.80}' if word else 'blank'}. Give every row a "
                "plain class number, such as 281, or every row a class name."
            )
        if self._are_numbers:
            return int(_number(word))
        # A second spelling would be a class of its own, and shift the numbers of the others.
        if (first := self._spellings.setdefault(word.casefold(), word)) != word:
            return BadLabel(
                f"{place}: the label {word!r} is {first!r} further up. Spell each class one way."
            )
        return self._numbers[word]


def _number(word: str) -> float:
    return float(word.replace(",", ".") if _NUMBER.fullmatch(word) else "nan")
