"""Greedy search: the likeliest token of those that the model's settings allow at each step."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.generation.settings import Settings
from onnxq.generation.whisper_languages import LANGUAGE_NAMES
from onnxq.passes.core.errors import OnnxqError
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
    languages = {token[2:-2]: ids[token] for token in ids if _LANGUAGE.fullmatch(token)}
    forced = settings.pairs("forced_decoder_ids")
    if name := settings.get("language"):
        forced[1] = _language_named(str(name), languages, settings)
    if (task := settings.get("task")) or forced.get(2) is None:
        forced[2] = ids.get(f"<|{task or 'transcribe'}|>")
    # The English-only models have these tokens too, at numbers one lower.
    is_multilingual = settings.get("is_multilingual", ids.get("<|endoftext|>") != 50256)
    language = [forced[1]] if forced.get(1) else [*languages.values()]
    steps: list[Sequence[int | None]] = [language, [forced[2]]] if is_multilingual else []
    steps.append([ids.get("<|notimestamps|>")])
    return [known for step in steps if (known := [x for x in step if x is not None])]


def _language_named(name: str, languages: Mapping[str, int], settings: Settings) -> int:
    """Take a code or an English name. Whisper's tokens are in the order of `LANGUAGE_NAMES`."""
    by_name = dict(zip(LANGUAGE_NAMES, sorted(languages.values()), strict=False))
    if (token := (by_name | dict(languages)).get(name.strip("<|>").lower())) is None:
        raise OnnxqError(f"{settings.where} has the language {name!r:.80}. Give a code such as en.")
    return token
