"""Graphs that generate together, with the tokenizer and the settings that they need."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxq.data.beside import FEATURES_FILE, GRAPHS_FOLDER, file_in, read_object
from onnxq.data.features import Features
from onnxq.data.inputs import PIXELS, InputSpec
from onnxq.data.tokenizer import TOKENIZER_FILE, Tokenizer, load_tokenizer
from onnxq.generation.genai_config import genai_config
from onnxq.generation.greedy import Greedy
from onnxq.generation.layout import ENCODER_FILE, GENAI_FILE, missing
from onnxq.generation.settings import Settings
from onnxq.generation.signature import DecoderSignature, EncoderSignature
from onnxq.io.load import LoadedModel
from onnxq.passes.core.errors import OnnxqError

_GENAI_FEATURES_FILE = "audio_processor_config.json"
_GENAI_KEYS = {"chunk_size": "chunk_length", "n_mel": "feature_size"}


class Chain:
    """Any encoder, the decoder, and any other decoder that takes over for the cached steps."""

    def __init__(
        self, root: Path, models: Sequence[LoadedModel], has_encoder: bool, tokenizer: Any
    ) -> None:
        """`tokenizer` is what `--tokenizer` gave."""
        is_nested = Path(models[0].label).parent == root / GRAPHS_FOLDER
        self._folder = root / GRAPHS_FOLDER if is_nested else root
        self.root, self.models, self.settings = root, models, Settings(self._folder)
        first, heads = models[0], self.settings.head_shape
        self.encoder = EncoderSignature(first.model, first.label) if has_encoder else None
        self.decoders = [DecoderSignature(x.model, x.label, heads) for x in models[has_encoder:]]
        if self.decoders[0].needs_encoder and not has_encoder:
            raise missing(Path(first.label).with_name(ENCODER_FILE), "the encoder")
        self._tokenizer = tokenizer or file_in(self._folder, TOKENIZER_FILE)
        if not self._tokenizer:
            raise missing(root / TOKENIZER_FILE, "the tokenizer, unless --tokenizer names another")
        self.takes_sound = False
        self.takes_images = self.encoder is not None and self.encoder.source.name == PIXELS
        if self.encoder and not (self.encoder.takes_text or self.takes_images):
            self.takes_sound, self.features = True, self._sound_features(self.encoder.source)

    @property
    def task(self) -> str:
        return "speech-to-text" if self.takes_sound else "language-model"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self._tokenizer, self.decoders[0].tokens)
        tokenizer.backend.no_truncation()
        return tokenizer

    @cached_property
    def greedy(self) -> Greedy:
        if self.encoder:
            return Greedy.of_replies(self.settings, self.tokenizer.backend)
        return Greedy(ends=self.settings.numbers("eos_token_id"))

    @cached_property
    def genai_config(self) -> dict[str, Any] | None:
        """The folder's own, or the one that it would get. None unless it is a lone decoder."""
        with suppress(OnnxqError):
            if len(self.models) == 1:
                file, decoder = file_in(self._folder, GENAI_FILE), self.models[0].model
                return read_object(file) if file else genai_config(decoder, "", self.settings)
        return None

    def require_tokens_of(self, other: "Chain") -> None:
        """Two models are fed the same ids, which must mean the same to both."""
        own, others = (chain.tokenizer.backend.get_vocab() for chain in (self, other))
        tokens = {number: token for token, number in others.items()}
        if any(tokens.get(number, token) != token for token, number in own.items()):
            raise OnnxqError(
                f"{self.root} and {other.root} have different tokenizers, so their words cannot be "
                "compared. Pass a model and one converted from it."
            )

    def text_of(self, tokens: Iterable[int]) -> str:
        text: str = self.tokenizer.backend.decode([*map(int, tokens)])
        return text.strip() if self.takes_sound else text

    def _sound_features(self, source: InputSpec) -> Features:
        """An encoder of floats takes sound only if the folder's settings say so."""
        if file := file_in(self._folder, FEATURES_FILE):
            settings = read_object(file)
        elif file := file_in(self._folder, _GENAI_FEATURES_FILE):
            settings = _as_whisper_settings(read_object(file))
        else:
            raise missing(self.root / FEATURES_FILE, "how samples become the encoder's input")
        if "sampling_rate" not in settings:
            raise OnnxqError(
                f"The encoder of {self.root} takes {source.name!r} ({source}), and {file} has no "
                "sampling_rate, so that is neither text nor sound. Convert each graph as a single "
                "file, with its inputs as arrays."
            )
        return Features.of(settings, str(file))


def _as_whisper_settings(processor: dict[str, Any]) -> dict[str, Any]:
    """onnxruntime-genai lists operations, of which the last makes the log-mel spectrogram."""
    settings = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16_000}
    with suppress(LookupError, TypeError, AttributeError):  # Features names what is missing.
        last = processor["feature_extraction"]["sequence"][-1]["operation"]["attrs"]
        settings |= {_GENAI_KEYS.get(key, key): value for key, value in last.items()}
    return settings
