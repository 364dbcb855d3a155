"""Greedy search: the likeliest token of those that the model's settings allow at each step."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.generation.settings import Settings
from onnxq.generation.whisper_languages import LANGUAGE_NAMES, OTHER_NAMES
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
    """As transformers starts: `language` or `task` sets all of `forced_decoder_ids` aside."""
    ids = {x.content: number for number, x in tokenizer.get_added_tokens_decoder().items()}
    languages = {token[2:-2]: ids[token] for token in ids if _LANGUAGE.fullmatch(token)}
    language, task = map(settings.of_generation, ("language", "task"))
    forced = [] if language or task else _forced(settings)
    # The English-only models have these tokens too, at numbers one lower.
    if settings.get("is_multilingual", ids.get("<|endoftext|>") != 50256):
        # Settings with no table of languages, such as onnxruntime-genai's, leave it to the caller.
        if language or task or not (forced or settings.get("lang_to_id")):
            if task not in (None, "transcribe", "translate"):
                raise OnnxqError(
                    f"{settings.where} has the task {task!r:.80}. Give transcribe or translate."
                )
            named = _language_named(language, languages, settings) if language else None
            forced = [named, ids.get(f"<|{task or 'transcribe'}|>")]
        first, *others = forced or [None]
        steps = [[*languages.values()] if first is None else [first]]
    else:
        steps, others = [], forced
    steps += [[token] for token in others if token is not None]
    if (last := ids.get("<|notimestamps|>")) is not None and steps[-1:] != [[last]]:
        steps.append([last])
    return [step for step in steps if step]


def _forced(settings: Settings) -> list[int | None]:
    """They count only if they start at the first step."""
    forced = settings.pairs("forced_decoder_ids")
    if next(iter(forced), None) != 1:
        return []
    if [*forced] != [*range(1, len(forced) + 1)]:
        raise OnnxqError(
            f"{settings.where} has forced_decoder_ids for the steps {[*forced]!r:.80}. Give one "
            "for each step from 1, or set language and task instead."
        )
    return [*forced.values()]


def _language_named(name: Any, languages: Mapping[str, int], settings: Settings) -> int:
    """Take a code, a token or an English name. The tokens are in the order of `LANGUAGE_NAMES`."""
    by_name = dict(zip(LANGUAGE_NAMES, sorted(languages.values()), strict=False))
    word = str(name[0] if isinstance(name, list) and len(name) == 1 else name).strip("<|>").lower()
    if (token := (by_name | dict(languages)).get(OTHER_NAMES.get(word, word))) is None:
        raise OnnxqError(f"{settings.where} has the language {name!r:.80}. Give a code such as en.")
    return token
