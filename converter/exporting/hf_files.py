"""The files beside the graphs: the model's settings and its tokenizer."""

import json
import logging
from typing import Any

import tokenizers
import transformers

from onnxq.data.beside import FEATURES_FILE
from onnxq.data.inputs import PIXELS
from onnxq.data.tokenizer import TOKENIZER_FILE
from onnxq.exporting.framework import explained_as, optional, unlogged
from onnxq.exporting.hf_inputs import has_towers
from onnxq.exporting.hf_metadata import load_tokenizer
from onnxq.exporting.repository import Repository
from onnxq.generation.client_files import MODULE_FILES, as_json, with_named
from onnxq.generation.layout import CONFIG_FILE

_TOKENIZER_CONFIG = "tokenizer_config.json"
_CLASS = "tokenizer_class"
# The source's own are copied, since one version of transformers cannot read all that another saves.
# fmt: off
_COPIED = (
    TOKENIZER_FILE, _TOKENIZER_CONFIG, FEATURES_FILE, "added_tokens.json", "chat_template.jinja",
    "merges.txt", "normalizer.json", "sentencepiece.bpe.model", "source.spm",
    "special_tokens_map.json", "spiece.model", "target.spm", "tokenizer.model", "vocab.json",
    "vocab.txt", *MODULE_FILES,
)
# fmt: on


def settings_files(repository: Repository, module: Any, *, generates: bool) -> dict[str, bytes]:
    """Return the content of each file, by its name."""
    name = str(repository.folder or repository.name)
    remedy = "Mend the file, or check the connection to huggingface.co."
    with explained_as(f"Cannot read the settings of {name}", remedy), unlogged():
        files = {file: x.read_bytes() for file, x in with_named(_COPIED, repository.find).items()}
        config = json.loads(repository.fetch(CONFIG_FILE).read_bytes())
        config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
        if generates:
            config["use_cache"] = True
            files["generation_config.json"] = as_json(_generation_config(module))
        files[CONFIG_FILE] = as_json(config)
        tokenizer_config = json.loads(files.get(_TOKENIZER_CONFIG, "{}"))
    takes = module.main_input_name
    has_text = generates or takes == "input_ids" or type(module).__name__.endswith("ForCTC")
    is_whole = TOKENIZER_FILE in files and _CLASS in tokenizer_config
    if has_text and not is_whole and (found := _tokenizer(name)):
        tokenizer, backend = found
        files.setdefault(TOKENIZER_FILE, backend.to_str().encode())
        # onnxruntime-genai does not tell the class from the model's type, as transformers does.
        tokenizer_config.setdefault(_CLASS, type(tokenizer).__name__)
    if tokenizer_config:
        files[_TOKENIZER_CONFIG] = as_json(_portable(tokenizer_config))
    takes_images = takes == PIXELS or has_towers(module)
    if takes_images or takes != "input_ids":
        files |= _feature_settings(name, takes_images, files.get(FEATURES_FILE, b"{}"))
    return files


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


def _tokenizer(name: str) -> tuple[Any, Any] | None:
    """Also return it as a `tokenizers.Tokenizer`, which is all that transformers.js reads."""
    remedy = f"For text, put a {TOKENIZER_FILE} in the folder."
    with optional(f"{name} has no tokenizer to store", remedy, logging.WARNING):
        if isinstance(tokenizer := load_tokenizer(name), transformers.Wav2Vec2CTCTokenizer):
            return tokenizer, _of_letters(tokenizer)
        if not tokenizer.is_fast:
            raise LookupError(f"a {type(tokenizer).__name__} has no {TOKENIZER_FILE}")
        return tokenizer, tokenizer.backend_tokenizer
    return None


def _of_letters(ctc: Any) -> Any:
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(ctc.get_vocab(), ctc.unk_token))
    backend.normalizer = tokenizers.normalizers.Replace(" ", ctc.word_delimiter_token)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split("", "isolated")
    backend.decoder = tokenizers.decoders.CTC(ctc.pad_token, ctc.word_delimiter_token)
    return backend


def _feature_settings(name: str, takes_images: bool, own: bytes) -> dict[str, bytes]:
    """Add what transformers makes of them: it knows old forms and defaults, which others do not.

    A processor that transformers 5 saved also has them inside a file of another name.
    """
    kind = transformers.AutoImageProcessor if takes_images else transformers.AutoFeatureExtractor
    remedy = f"For {'images' if takes_images else 'sound'}, put a {FEATURES_FILE} in the folder."
    with optional(f"{name} has no feature extractor to store", remedy, logging.WARNING):
        extractor = kind.from_pretrained(name, trust_remote_code=False)
        return {FEATURES_FILE: as_json(json.loads(own) | json.loads(extractor.to_json_string()))}
    return {}
