"""What a speech model is fed for a clip, as its `preprocessor_config.json` says."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxq.data.beside import FEATURES_FILE
from onnxq.data.clips import Clip
from onnxq.data.inputs import MAX_MADE_UP_VALUES
from onnxq.data.mel import log_mel
from onnxq.data.waveforms import waveform_of
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_KIND_KEY = "feature_extractor_type"
_WHISPER, _WAV2VEC2 = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_VARIANCE_FLOOR = 1e-7


@dataclass(frozen=True)
class Features(ABC):
    rate: int
    """Samples a second."""

    @staticmethod
    def of(settings: Mapping[str, Any], label: str) -> "Features":
        """`label` is what messages call the file that the settings are from."""
        # The first wav2vec2 models were published before extractors were named.
        implied = {_KIND_KEY: _WAV2VEC2} if settings.get("feature_size") == 1 else {}
        read = _Settings({**implied, **settings}, label)
        kind = read.one_of(_KIND_KEY, _WHISPER, _WAV2VEC2)
        rate = read.count("sampling_rate", 1000, 384_000)
        if kind == _WAV2VEC2:
            return _Waveform(rate, read.one_of("do_normalize", True, False))
        seconds, window = read.count("chunk_length", 1, 300), read.count("n_fft", 2, 8192)
        densest = 1 + rate * seconds * window // MAX_MADE_UP_VALUES
        hop = read.count("hop_length", densest, rate)
        return _LogMel(rate, seconds, read.count("feature_size", 1, window), window, hop)

    def of_clip(self, clip: Clip) -> Array:
        return self.of_waveform(waveform_of(clip.file, self.rate, *self._limits_s))

    @abstractmethod
    def of_waveform(self, waveform: Array) -> Array:
        """Take mono sound at `rate`. Return float32 with no batch axis, and time as the last."""

    @property
    @abstractmethod
    def _limits_s(self) -> tuple[float, float]:
        """The shortest and the longest clip."""


@dataclass(frozen=True)
class _LogMel(Features):
    seconds: int
    mels: int
    window: int
    hop: int

    def of_waveform(self, waveform: Array) -> Array:
        length = self.rate * self.seconds
        padded = np.pad(waveform[:length], (0, max(length - len(waveform), 0)))
        return log_mel(padded, self.rate, self.mels, self.window, self.hop)

    @property
    def _limits_s(self) -> tuple[float, float]:
        return 0, self.seconds


@dataclass(frozen=True)
class _Waveform(Features):
    is_normalized: bool

    def of_waveform(self, waveform: Array) -> Array:
        if not self.is_normalized:
            return waveform
        return np.asarray((waveform - waveform.mean()) / np.sqrt(waveform.var() + _VARIANCE_FLOOR))

    @property
    def _limits_s(self) -> tuple[float, float]:
        # The first convolutions need some input, and attention grows with the length's square.
        return 0.1, 60


@dataclass(frozen=True)
class _Settings:
    values: Mapping[str, Any]
    label: str

    def count(self, key: str, least: int, most: int) -> int:
        value = self.values.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self._refusal(key, "a whole number")
        if not least <= value <= most or value % 1:
            raise self._refusal(key, f"a whole number from {least:,} to {most:,}")
        return int(value)

    def one_of(self, key: str, *choices: Any) -> Any:
        if self.values.get(key) not in choices:
            raise self._refusal(key, " or ".join(map(str, choices)))
        return self.values[key]

    def _refusal(self, key: str, expected: str) -> OnnxqError:
        found = f"gives {key} as {self.values[key]!r:.80}" if key in self.values else f"lacks {key}"
        return OnnxqError(
            f"{self.label} {found}, and clips need {expected} there. Use the {FEATURES_FILE} that "
            "the model was published with, or pass features as arrays in an .npz."
        )
