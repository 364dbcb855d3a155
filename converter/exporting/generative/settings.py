"""The files beside the graphs: the model's settings and its tokenizer."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from onnxq.data.tokenizer import TOKENIZER_FILE
from onnxq.exporting.framework import explained_as, optional, unlogged
from onnxq.exporting.hf_metadata import load_tokenizer

_TOKENIZER_CONFIG = "tokenizer_config.json"
_CLASS = "tokenizer_class"
_FEATURES_CONFIG = "preprocessor_config.json"
# The source's own are copied, since one version of transformers cannot read all that another saves.
# fmt: off
_COPIED = (
    TOKENIZER_FILE, _TOKENIZER_CONFIG, _FEATURES_CONFIG, "added_tokens.json", "chat_template.jinja",
    "merges.txt", "normalizer.json", "sentencepiece.bpe.model", "source.spm",
    "special_tokens_map.json", "spiece.model", "target.spm", "tokenizer.model", "vocab.json",
    "vocab.txt",
)
# fmt: on


def settings_files(name: str, module: Any) -> dict[str, bytes]:
    """Return the content of each file, by its name."""
    remedy = "Mend the file, or check the connection to huggingface.co."
    with explained_as(f"Cannot read the settings of {name}", remedy), unlogged():
        files = {file: content for file in _COPIED if (content := _read(name, file)) is not None}
        files["config.json"] = as_json(_model_config(name))
        files["generation_config.json"] = as_json(_generation_config(module))
        tokenizer_config = json.loads(files.get(_TOKENIZER_CONFIG, "{}"))
    is_whole = TOKENIZER_FILE in files and _CLASS in tokenizer_config
    if not is_whole and (tokenizer := _tokenizer(name)) is not None:
        files.setdefault(TOKENIZER_FILE, tokenizer.backend_tokenizer.to_str().encode())
        # onnxruntime-genai does not tell the class from the model's type, as transformers does.
        tokenizer_config.setdefault(_CLASS, type(tokenizer).__name__)
    if tokenizer_config:
        files[_TOKENIZER_CONFIG] = as_json(_portable(tokenizer_config))
    if module.main_input_name != "input_ids" and _FEATURES_CONFIG not in files:
        files |= _feature_settings(name)
    return files


def as_json(settings: dict[str, Any]) -> bytes:
    return (json.dumps(settings, indent=2, ensure_ascii=False) + "\n").encode()


def _read(name: str, file: str) -> bytes | None:
    with suppress(FileNotFoundError, EntryNotFoundError):
        path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
        return path.read_bytes()
    return None


def _model_config(name: str) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(_read(name, "config.json") or "{}")
    types = {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
    return config | types | {"use_cache": True}


def _generation_config(module: Any) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(module.generation_config.to_json_string())
    # The graph has one kind of cache, which a runtime must use.
    config.pop("cache_implementation", None)
    return config | {"use_cache": True}


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """Rename what transformers 5 saves so that version 4, which Optimum runs on, reads it too."""
    if config.get(_CLASS) == "TokenizersBackend":
        config[_CLASS] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def _tokenizer(name: str) -> Any | None:
    remedy = f"For text, put a {TOKENIZER_FILE} in the folder."
    with optional(f"{name} has no tokenizer to store", remedy, logging.WARNING):
        if not (tokenizer := load_tokenizer(name)).is_fast:
            raise LookupError(f"a {type(tokenizer).__name__} has no {TOKENIZER_FILE}")
        return tokenizer
    return None


def _feature_settings(name: str) -> dict[str, bytes]:
    """A processor that transformers 5 saved has them inside a file of its own."""
    remedy = f"For sound, put a {_FEATURES_CONFIG} in the folder."
    with optional(f"{name} has no feature extractor to store", remedy, logging.WARNING):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        return {_FEATURES_CONFIG: extractor.to_json_string().encode()}
    return {}
