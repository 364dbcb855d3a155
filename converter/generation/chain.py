"""Graphs that generate together, with the tokenizer and the settings that they need."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxq.data.beside import read_object
from onnxq.data.features import FEATURES_FILE, Features
from onnxq.data.tokenizer import TOKENIZER_FILE, Tokenizer, load_tokenizer
from onnxq.generation.greedy import Greedy
from onnxq.generation.layout import ENCODER_FILE, missing
from onnxq.generation.settings import Settings
from onnxq.generation.signature import DecoderSignature, EncoderSignature
from onnxq.io.load import LoadedModel


class Chain:
    """Any encoder, the decoder, and any other decoder that takes over for the cached steps."""

    def __init__(
        self, root: Path, models: Sequence[LoadedModel], has_encoder: bool, tokenizer: Any
    ) -> None:
        """`tokenizer` is what `--tokenizer` gave."""
        self.root, self.models, self.settings = root, models, Settings(root)
        first, heads = models[0], self.settings.head_shape
        self.encoder = EncoderSignature(first.model, first.label) if has_encoder else None
        self.decoders = [DecoderSignature(x.model, x.label, heads) for x in models[has_encoder:]]
        if self.decoders[0].needs_encoder and not has_encoder:
            raise missing(Path(first.label).with_name(ENCODER_FILE), "the encoder")
        self._tokenizer = tokenizer or root / TOKENIZER_FILE
        if not tokenizer and not self._tokenizer.exists():
            raise missing(self._tokenizer, "the tokenizer, unless --tokenizer names another")

    @property
    def hears(self) -> bool:
        return self.encoder is not None and not self.encoder.takes_text

    @property
    def task(self) -> str:
        return "speech-to-text" if self.hears else "language-model"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self._tokenizer, self.decoders[0].tokens)
        tokenizer.backend.no_truncation()
        return tokenizer

    @cached_property
    def greedy(self) -> Greedy:
        if self.encoder:
            return Greedy.of_replies(self.settings, self.tokenizer.backend)
        return Greedy.of_decoder(self.settings)

    @cached_property
    def features(self) -> Features:
        if not (file := self.root / FEATURES_FILE).exists():
            raise missing(file, "how clips become the model's input")
        return Features.of(read_object(file), str(file))

    def text_of(self, tokens: Iterable[int]) -> str:
        text: str = self.tokenizer.backend.decode([*map(int, tokens)])
        return text.strip() if self.hears else text
