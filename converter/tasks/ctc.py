"""Speech recognizers trained with CTC, such as wav2vec2: scores for each frame's token."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import onnx_ir as ir

from onnxq.data.beside import file_beside, json_object, read_object
from onnxq.data.inputs import VOCABULARY_KEY
from onnxq.data.tokenizer import TOKENIZER_FILE
from onnxq.io.load import file_of
from onnxq.io.remote.urls import shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.probe import Probe, Run
from onnxq.tasks.speech_to_text import SpeechToText, Transcript

_VOCABULARY_FILE = "vocab.json"
_BLANKS = ("<blank>", "<blk>", "<pad>", "[PAD]")
_UNSPOKEN = ("<s>", "</s>")
_SPACES = str.maketrans("|\u2581", "  ")
# Fine-tuning adds tokens such as <s> after those of vocab.json, and NeMo puts the blank there.
_MOST_UNLISTED = 4


@dataclass(frozen=True)
class Vocabulary:
    tokens: Mapping[int, str]
    label: str

    @classmethod
    def of(cls, model: ir.Model) -> Self | None:
        """Take what `export` stored, or else the file beside the model."""
        if stored := model.metadata_props.get(VOCABULARY_KEY):
            label = f"the model's metadata entry {VOCABULARY_KEY}"
            return cls(_tokens(json_object(stored, label), label), label)
        if file := file_beside(file_of(model), _VOCABULARY_FILE, TOKENIZER_FILE):
            return cls(_tokens(read_object(file), shown(file)), shown(file))
        return None

    def fits(self, scores: Array) -> bool:
        return scores.shape[2] - len(self.tokens) in range(_MOST_UNLISTED + 1)

    def transcript(self, ids: list[int]) -> str:
        """Repeats merge before the blanks go, so that a blank keeps a double letter."""
        tokens = (self.tokens.get(number, "") for number, _ in groupby(ids))
        spoken = "".join(token for token in tokens if token not in _BLANKS + _UNSPOKEN)
        return " ".join(spoken.translate(_SPACES).split())


class CtcSpeechToText(SpeechToText):
    needs = (
        f"sound as its input, {_VOCABULARY_FILE} or {TOKENIZER_FILE} beside the model, and a float "
        "output of [rows, frames, tokens] with as many tokens"
    )

    def __init__(self, output: str, vocabulary: Vocabulary) -> None:
        super().__init__(output, assumption=f"{output} is CTC, decoded with {vocabulary.label}")
        self._vocabulary = vocabulary

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        # Sound has fewer frames than samples. A row of scores for each input token is text.
        tokens, inputs = probe.first.token_shape, probe.first.batch.feed.values()
        scores = {k: x for k, x in probe.floats.items() if x.ndim == 3 and x.shape[:2] != tokens}
        if not scores or not any(is_array(x, "f") and x.ndim <= 3 for x in inputs):
            return None
        try:
            vocabulary = Vocabulary.of(probe.model)
        except OnnxqError:
            if is_named:
                raise
            return None  # The file may be another model's.
        if vocabulary is None:
            return None
        return next(
            (cls(name, vocabulary) for name, x in scores.items() if vocabulary.fits(x)), None
        )

    def decode(self, run: Run) -> list[Transcript]:
        rows = run.outputs[self.reads[0]]
        return [Transcript.of(self._vocabulary.transcript(x.argmax(1).tolist()), x) for x in rows]


def _tokens(content: dict[str, Any], label: str) -> dict[int, str]:
    """Take a vocabulary of `{token: id}`, or a tokenizer that holds one."""
    model = content.get("model")
    ids = model.get("vocab") if isinstance(model, dict) else content
    if not isinstance(ids, dict) or not all(isinstance(number, int) for number in ids.values()):
        raise OnnxqError(
            f'{label} is no vocabulary such as {{"<pad>": 0, "|": 1, "A": 2}}. Save the one of the '
            f"model's language as {_VOCABULARY_FILE} beside it."
        )
    return {number: token for token, number in ids.items()}
