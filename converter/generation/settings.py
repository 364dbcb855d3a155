"""What a folder's JSON files say about generating."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxq.data.beside import file_in, read_object
from onnxq.generation.layout import CONFIG_FILE, GENAI_FILE
from onnxq.passes.core.errors import OnnxqError

_GENERATION_FILE = "generation_config.json"


class Settings:
    """generation_config.json overrules config.json, and that genai_config.json."""

    def __init__(self, root: Path, given: Mapping[str, dict[str, Any]] | None = None) -> None:
        """`given` has the content of files that are not written yet, by name, in that order."""
        names = () if given else (GENAI_FILE, CONFIG_FILE, _GENERATION_FILE)
        self.files = [file for name in names if (file := file_in(root, name))]
        self._root, self._values = root, dict[str, Any]()
        self._generation = dict[str, Any]()
        for name, found in (given or {x.name: read_object(x) for x in self.files}).items():
            self._generation = found if name == _GENERATION_FILE else {}
            for section in ("model", "decoder", "text_config"):
                inner = found.get(section)
                found = inner | found if isinstance(inner, dict) else found
            self._values |= {key: value for key, value in found.items() if value is not None}

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def of_generation(self, key: str) -> Any:
        """Return a setting that transformers takes only from generation_config.json."""
        return self._generation.get(key)

    def numbers(self, *keys: str) -> list[int]:
        """Return the first of these settings that is there: a whole number, or a list of them."""
        key = next((key for key in keys if key in self._values), keys[0])
        value = self._values.get(key, [])
        numbers = value if isinstance(value, list) else [value]
        if not all(isinstance(number, int) for number in numbers):
            raise OnnxqError(f"{self.where} has {key} as {value!r:.80}. Give a whole number.")
        return numbers

    def number(self, *keys: str) -> int | None:
        return next(iter(self.numbers(*keys)), None)

    def pairs(self, key: str) -> dict[int, int | None]:
        """Return a setting such as [[1, null], [2, 50359]], by the first of each pair."""
        value = self._values.get(key, [])
        try:
            return {int(step): None if token is None else int(token) for step, token in value}
        except (TypeError, ValueError) as error:
            raise OnnxqError(f"{self.where} has {key} as {value!r:.80}. Give pairs.") from error

    def required(self, *keys: str) -> list[int]:
        if not (numbers := self.numbers(*keys)):
            raise OnnxqError(
                f"{self.where} lacks {keys[0]}, which generating needs. Add it, or copy "
                f"{_GENERATION_FILE} and {CONFIG_FILE} from the model's source."
            )
        return numbers

    @property
    def has_config(self) -> bool:
        return any(file.name != _GENERATION_FILE for file in self.files)

    @property
    def context_length(self) -> int | None:
        keys = "max_target_positions", "max_position_embeddings", "n_positions", "context_length"
        length = self.number(*keys) or 0
        return length if length > 0 else None  # XLNet's -1 means no limit.

    @property
    def head_shape(self) -> dict[str, int | None]:
        heads = self.number("num_attention_heads", "decoder_attention_heads", "num_heads", "n_head")
        width = self.number("hidden_size", "d_model", "n_embd")
        size = self.number("head_size", "head_dim", "d_kv") or (heads and width and width // heads)
        return {"heads": self.number("num_key_value_heads") or heads, "size": size}

    @property
    def where(self) -> str:
        return " or ".join(map(str, self.files[::-1] or [self._root / CONFIG_FILE]))
