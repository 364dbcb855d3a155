"""Finding and loading the tokenizer of a text model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onnxq.data.beside import file_beside, file_in
from onnxq.data.config import is_hub_id
from onnxq.data.inputs import TOKENIZER_KEY, InputSpec
from onnxq.io.reads import note_hub_file
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, located, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError, import_extra

TOKENIZER_FILE = "tokenizer.json"
VOCABULARY_FILE, _CONFIG_FILE = "vocab.txt", "tokenizer_config.json"
_MAX_BYTES = 2**28
# transformers writes 1e30 for a tokenizer that has no limit.
_NO_LIMIT = 10**9
_FIX = f"Pass --tokenizer with a hub id, or a folder that has {TOKENIZER_FILE}."


@dataclass(frozen=True)
class Tokenizer:
    backend: Any
    """A `tokenizers.Tokenizer` that does not pad."""
    label: str
    pad_id: int
    limit: int | None
    """The most tokens that its settings allow."""
    unknown_id: int | None
    truncation_side: str

    def unknown_share(self, ids: Sequence[int], offsets: Sequence[tuple[int, int]]) -> float:
        """Count characters, since one unknown token may stand for a whole sentence."""
        sizes = np.diff(np.reshape(offsets, (-1, 2)))[:, 0]
        return float(sizes[np.asarray(ids) == self.unknown_id].sum() / max(sizes.sum(), 1))


def load_tokenizer(given: Any, spec: InputSpec) -> Tokenizer:
    """Take `--tokenizer`, or else what `export` stored, or else the files beside the model."""
    library, name = import_extra("tokenizers", "text"), given or spec.tokenizer
    label = f"the tokenizer {shown(given)}" if given else "the model's tokenizer"
    try:
        if name and not given and not is_hub_id(name):
            label = f"the tokenizer in the model's metadata entry {TOKENIZER_KEY}"
            return _with_settings(library.Tokenizer.from_str(name), {}, label)
        texts = {
            kind: read_bytes(file, "the tokenizer", _MAX_BYTES).decode("utf-8-sig")
            for kind, file in tokenizer_files(given, spec).items()
        }
        settings = json.loads(texts.get(_CONFIG_FILE, "{}"))
        if TOKENIZER_FILE in texts:
            backend = library.Tokenizer.from_str(texts[TOKENIZER_FILE])
        elif VOCABULARY_FILE in texts:
            backend = _word_pieces(library, texts[VOCABULARY_FILE], settings)
        elif name:
            raise OnnxqError(f"{shown(name)} has no {TOKENIZER_FILE}. {_FIX}")
        else:
            raise OnnxqError(f"Text needs a tokenizer, and none is in or beside the model. {_FIX}")
        return _with_settings(backend, settings, label)
    except (OnnxqError, MemoryError):
        raise
    except Exception as error:  # The library raises the base class.
        raise OnnxqError(f"Cannot load {label}: {_gist(error)}. {_FIX}") from error


def tokenizer_files(given: Any, spec: InputSpec) -> dict[str, Location]:
    """Return the files that are read, by their usual names. Those of a hub are downloaded."""
    if given:
        find = finder_of(given)
    elif spec.tokenizer:
        find = partial(_from_hub, spec.tokenizer)
    else:
        find = partial(file_beside, spec.model_file)
    for kind in (TOKENIZER_FILE, VOCABULARY_FILE):
        if found := find(kind):
            settings = find(_CONFIG_FILE)
            return {kind: found} | ({_CONFIG_FILE: settings} if settings else {})
    return {}


def finder_of(given: Any) -> Callable[[str], Location | None]:
    """Return what finds a file of `--tokenizer` by its usual name."""
    if is_hub_id(given) and not Path(given).exists():
        return partial(_from_hub, given)
    if (place := located(given)).name.lower().endswith(".json"):
        return partial(_with_named_file, place)
    if isinstance(place, Path) and not place.is_dir():
        raise OnnxqError(f"--tokenizer {place} is no folder. {_FIX}")
    return partial(file_in, place)


def _with_named_file(file: Location, name: str) -> Location | None:
    """A file with a name of its own may lie among those of other tokenizers."""
    if name == TOKENIZER_FILE:
        return file
    return file_beside(file, name) if name == _CONFIG_FILE or file.name == TOKENIZER_FILE else None


def _from_hub(repository: str, name: str) -> Path | None:
    hub = import_extra("huggingface_hub", "text")
    try:
        file = Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # Those of the hub and of its HTTP client share no other base.
        # Offline, a file that the repository lacks looks like one that cannot be fetched.
        is_last_try = name == VOCABULARY_FILE and isinstance(error, FileNotFoundError)
        if isinstance(error, hub.errors.EntryNotFoundError) and not is_last_try:
            return None
        raise OnnxqError(
            f"The tokenizer {repository} is no folder here, and cannot be downloaded: "
            f"{_gist(error)}. {_FIX}"
        ) from None
    note_hub_file(repository, name)
    return file


def _gist(error: Exception) -> str:
    return scrubbed(str(error)).strip().partition("\n")[0].partition(". ")[0].rstrip(".")[:200]


def _word_pieces(library: Any, vocabulary: str, settings: dict[str, Any]) -> Any:
    """Many BERT models come with only this list of tokens."""
    words = vocabulary.replace("\r\n", "\n").removesuffix("\n").split("\n")
    bert = library.BertWordPieceTokenizer(
        {word: number for number, word in enumerate(words)},
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
    )
    return library.Tokenizer.from_str(bert.to_str())


def _with_settings(backend: Any, settings: dict[str, Any], label: str) -> Tokenizer:
    named = [settings.get("pad_token"), (backend.padding or {}).get("pad_token"), "[PAD]", "<pad>"]
    tokens = (x["content"] if isinstance(x, dict) else x for x in filter(None, named))
    pad_id = next((x for x in map(backend.token_to_id, tokens) if x is not None), 0)
    limits = settings.get("model_max_length"), (backend.truncation or {}).get("max_length")
    limit = next((int(x) for x in limits if x and 0 < x < _NO_LIMIT), None)
    backend.no_padding()
    side = settings.get("truncation_side") or (backend.truncation or {}).get("direction")
    side = "left" if side == "left" else "right"
    return Tokenizer(backend, label, pad_id, limit, _unknown_id(backend), side)


def _unknown_id(backend: Any) -> Any:
    if not hasattr(backend.model, "unk_token"):  # A Unigram model tells it only when it is saved.
        return json.loads(backend.to_str())["model"].get("unk_id")
    return backend.token_to_id(token) if (token := backend.model.unk_token) else None
