"""Greedy search: the likeliest token of those that the model's settings allow at each step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.generation.settings import Settings
from onnxq.passes.core.graph import Array

_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")


@dataclass(frozen=True)
class Greedy:
    ends: Sequence[int]
    start: int | None = None
    """The token that an encoder's reply starts from."""
    opening: Sequence[Sequence[int]] = ()
    """The choice at each of the first steps, such as Whisper's language and task."""
    suppressed: Sequence[int] = ()
    suppressed_at_first: Sequence[int] = ()
    """At the step after the opening."""

    @classmethod
    def of_decoder(cls, settings: Settings) -> Self:
        return cls(settings.numbers("eos_token_id"))

    @classmethod
    def of_replies(cls, settings: Settings, tokenizer: Any) -> Self:
        """`tokenizer` is a `tokenizers.Tokenizer`."""
        if (start := tokenizer.token_to_id("<|startoftranscript|>")) is not None:
            opening = _whisper_opening(settings, tokenizer)
        else:
            [start, *_] = settings.required("decoder_start_token_id", "bos_token_id")
            opening = [[token] for token in settings.numbers("forced_bos_token_id")]
        suppressed = map(settings.numbers, ("suppress_tokens", "begin_suppress_tokens"))
        return cls(settings.required("eos_token_id"), start, opening, *suppressed)

    def choose(self, logits: Array, step: int) -> int:
        """Take the scores of one position."""
        tokens = np.arange(len(logits))
        if step < len(self.opening):
            is_allowed = np.isin(tokens, self.opening[step])
        else:
            further = self.suppressed_at_first if step == len(self.opening) else ()
            is_allowed = ~np.isin(tokens, [*self.suppressed, *further])
        return int(np.where(is_allowed, logits, -np.inf).argmax())


def _whisper_opening(settings: Settings, tokenizer: Any) -> list[list[int]]:
    """The language is detected, unless the settings name it."""
    ids = {x.content: number for number, x in tokenizer.get_added_tokens_decoder().items()}
    languages = [ids[token] for token in ids if _LANGUAGE.fullmatch(token)]
    named = ids.get(f"<|{str(settings.get('language', '')).strip('<|>')}|>")
    task = ids.get(f"<|{settings.get('task', 'transcribe')}|>")
    # The English-only models have these tokens too, at numbers one lower.
    is_multilingual = settings.get("is_multilingual", ids.get("<|endoftext|>") != 50256)
    steps = [[named] if named else languages, [task]] if is_multilingual else []
    steps.append([ids.get("<|notimestamps|>")])
    return [step for step in steps if step and None not in step]
