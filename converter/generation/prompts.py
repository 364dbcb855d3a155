"""Text, clips or images as the samples of a generative model."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.data.access import head_of, on_disk, reading
from onnxq.data.batches import Batch
from onnxq.data.clips import has_clips, list_clips
from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.files import file_samples, may_be_text
from onnxq.data.hints import TextUse
from onnxq.data.inputs import InputSpec
from onnxq.data.preprocessing import preprocessing_of
from onnxq.data.source import DataSource
from onnxq.data.split import SYNTHETIC_SAMPLES
from onnxq.data.text_files import read_texts
from onnxq.data.text_tables import names_text
from onnxq.generation.chain import Chain
from onnxq.generation.generator import REPLY, SOURCE, TOKENS, Generator
from onnxq.generation.self_written import self_written
from onnxq.generation.windows import USUAL_LENGTH, windows_of
from onnxq.io.remote.urls import located, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.runtime.session import Runtime

# Windows are drawn from so many times as much text as is wanted.
_BREADTH = 16
_LONGEST_TRANSCRIPT, _LONGEST_REPLY, _LONGEST_MADE_UP_REPLY = 224, 48, 8
_NAMED_TOKENS = 16


def holds_prompts(data: Any) -> bool:
    """Tell text and clips from arrays. What is not there is left for the reader to name."""
    if not isinstance(data, str | os.PathLike):
        return isinstance(data, list | tuple) and all(isinstance(text, str) for text in data)
    return may_be_text(file := located(data)) or has_clips(file)


@dataclass(frozen=True, kw_only=True)
class Prompts(DataSource):
    """A batch is one prompt: a window of text, or an encoder's input with the original's reply."""

    chain: Chain
    runtime: Runtime
    _replies: dict[bytes, Array] = field(default_factory=dict)
    _self_written: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        data, most = self.config.data, self.chain.settings.context_length
        kind = "clips" if self.chain.takes_sound else "images" if self.chain.takes_images else ""
        if data is not None and not kind and not holds_prompts(data):
            if isinstance(self.file, Path) and not self.file.exists():
                head_of(self.file)  # It names the nearest file that does.
            raise OnnxqError(
                f"{self.chain.root} reads text. Pass --data with a .txt, a .jsonl or a table with "
                "a text column."
            )
        if data is not None and kind and not self.file:
            takes = "sound" if self.chain.takes_sound else kind
            raise OnnxqError(
                f"{self.chain.root} takes {takes}. Pass a folder or a table of {kind}."
            )
        if most and (self.config.max_length or 0) > most:
            raise OnnxqError(
                f"--max-length is {self.config.max_length}, but the model takes {most} tokens. "
                "Lower it."
            )

    def inputs_of(self, model: ir.Model) -> list[InputSpec]:
        return []

    def batches(
        self,
        inputs: Sequence[InputSpec] = (),
        batch_size: int = 1,
        stops: Sequence[int] = (),
        draw: Draw = IN_ORDER,
    ) -> Iterator[Batch]:
        """The last of `stops` says how many are wanted. With no data they are made up."""
        if self.is_empty:
            return self.made_up(stops[-1])
        if not self.chain.encoder:
            return self._windows(stops[-1] * (1 if draw is IN_ORDER else _BREADTH), draw)
        if self.chain.takes_images:
            return self._with_replies(self._images(draw))
        sources = self._clips(draw) if self.chain.takes_sound else self._sources(draw)
        return self._with_replies(sources)

    def made_up(self, wanted: int = SYNTHETIC_SAMPLES) -> Iterator[Batch]:
        if encoder := self.chain.encoder:
            random = np.random.default_rng(0)
            if self.chain.takes_sound:
                features = self.chain.features
                noises = random.normal(0, 0.1, (wanted, features.rate)).astype(np.float32)
                sources = (features.of_waveform(noise)[None] for noise in noises)
            elif self.chain.takes_images:
                spec, *_ = preprocessing_of(encoder.source) or [encoder.source]
                sizes = [size or 1 for size in spec.shape or ()]
                sources = (random.standard_normal(sizes, np.float32) for _ in range(wanted))
            else:
                shape, words = (1, _NAMED_TOKENS), self.chain.tokenizer.backend.get_vocab_size()
                most = min(words, encoder.source.table_size or words)
                sources = (random.integers(most, size=shape) for _ in range(wanted))
            named = (
                Batch({SOURCE: x}, 1, names=(f"Sample {n}",)) for n, x in enumerate(sources, 1)
            )
            return self._with_replies(named, _LONGEST_MADE_UP_REPLY)
        if len(self._self_written) < wanted:
            self._self_written[:] = self_written(self._original(), wanted, self._length)
        return map(self._window, self._self_written[:wanted])

    @cached_property
    def _length(self) -> int:
        most = self.chain.settings.context_length or USUAL_LENGTH
        return self.config.max_length or min(USUAL_LENGTH, most)

    @property
    def _where(self) -> str:
        return shown(self.file) if self.file else "The data"

    def _original(self) -> Generator:
        sessions = [self.runtime.open(x.model, x.label) for x in self.chain.models]
        return Generator(self.chain, sessions)

    def _texts(self, draw: Draw, use: TextUse) -> Iterator[tuple[str, ...]]:
        if self.file is None:
            texts = self.config.data
            yield from ((texts[index],) for index in draw.order(len(texts)))
            return
        refusal = OnnxqError(f"{self._where} holds clips, but {self.chain.root} reads text.")
        if not may_be_text(self.file):
            raise refusal
        with reading(self.file), on_disk(self.file) as path:
            head_of(path)
            if has_clips(path) and not names_text(path, self._where):
                raise refusal
            yield from (row.texts for row in read_texts(path, self._where, draw, use))

    def _windows(self, most: int, draw: Draw) -> Iterator[Batch]:
        tokenizer, may_shorten = self.chain.tokenizer, not self.config.max_length
        texts = (text for row in self._texts(IN_ORDER, "running") for text in row)
        if not (found := windows_of(texts, tokenizer, self._length, most, may_shorten=may_shorten)):
            raise OnnxqError(f"{self._where} has no text, so no samples. Pass some paragraphs.")
        return (self._window(*found[index]) for index in draw.order(len(found)))

    def _window(self, tokens: Array, unknown: float = 0) -> Batch:
        self._require_known(tokens, self.chain.decoders[0].tokens)
        start = " ".join(self.chain.text_of(tokens[0, :_NAMED_TOKENS]).split())
        return Batch({TOKENS: tokens}, 1, names=(f"{start}…",), unknown=unknown)

    def _sources(self, draw: Draw) -> Iterator[Batch]:
        assert self.chain.encoder is not None
        tokenizer = self.chain.tokenizer
        for texts in self._texts(draw, "joined"):
            special = tokenizer.backend.num_special_tokens_to_add(len(texts) > 1)
            length = max(self._length, special + len(texts))
            tokenizer.backend.enable_truncation(length, direction=tokenizer.truncation_side)
            encoding = tokenizer.backend.encode(*texts)
            tokenizer.backend.no_truncation()
            tokens = np.array([encoding.ids], np.int64)
            self._require_known(tokens, self.chain.encoder.source)
            if tokens.size:
                unknown = tokenizer.unknown_share(encoding.ids, encoding.offsets)
                yield Batch({SOURCE: tokens}, 1, names=(" | ".join(texts),), unknown=unknown)

    def _clips(self, draw: Draw) -> Iterator[Batch]:
        assert self.file is not None
        features = self.chain.features
        for clip in list_clips(self.file, draw):
            labels = None if clip.text is None else np.array([clip.text], object)
            yield Batch({SOURCE: features.of_clip(clip)[None]}, 1, labels, names=(clip.name,))

    def _images(self, draw: Draw) -> Iterator[Batch]:
        assert self.file is not None and self.chain.encoder is not None
        spec = self.chain.encoder.source
        for sample in file_samples(self.file, [spec], self.config, False, draw):
            yield Batch({SOURCE: sample.feed[spec.name]}, 1, names=(sample.name or "An image",))

    def _with_replies(self, batches: Iterator[Batch], most: int | None = None) -> Iterator[Batch]:
        """Each graph of a folder reads the samples anew, but their replies are written once."""
        most = most or (_LONGEST_TRANSCRIPT if self.chain.takes_sound else _LONGEST_REPLY)
        original, is_empty = None, True
        for batch in batches:
            source, is_empty = batch.feed[SOURCE], False
            if (key := hashlib.sha256(source.tobytes()).digest()) not in self._replies:
                original = original or self._original()
                self._replies[key] = original.reply(source, most)
            yield replace(batch, feed={SOURCE: source, REPLY: self._replies[key]})
        if is_empty:
            raise OnnxqError(f"{self._where} has no text, so no samples. Pass some paragraphs.")

    def _require_known(self, tokens: Array, spec: InputSpec) -> None:
        if spec.table_size and tokens.max(initial=0) >= spec.table_size:
            raise OnnxqError(
                f"{self.chain.tokenizer.label} gives the id {tokens.max()}, but the model's table "
                f"has {spec.table_size} rows. Pass the --tokenizer that it was trained with."
            )
