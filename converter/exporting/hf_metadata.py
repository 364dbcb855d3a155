"""What a model of transformers tells of its task and its inputs, as metadata entries."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers

from onnxq.data.beside import read_object
from onnxq.data.card import (
    POOLING_FILE,
    POOLING_KEY,
    classes_entry,
    classes_in,
    pooling_in,
    task_in,
)
from onnxq.data.inputs import FEATURES_KEY, MAX_LENGTH_KEY, TOKENIZER_KEY, VOCABULARY_KEY
from onnxq.data.tokenizer import TOKENIZER_FILE, finder_of
from onnxq.exporting.framework import optional
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.record_key import TASK_KEY

_EMBEDDINGS = {"last_hidden_state", "pooler_output", "image_embeds", "text_embeds"}
_NO_LIMIT = 2**31
# Case, accents, other scripts, digits and spaces are what a tokenizer's settings change.
_SAMPLE = (" Café NAÏVE, don't  stop: 東京 ﬁ① 2048!\n\tNext line.  \n", "a second Text")


def task_entries(name: str, module: Any, outputs: Collection[str]) -> dict[str, str]:
    """Store the task, with a head's class names or an embedder's pooling."""
    config = module.config.to_dict() | {"architectures": [type(module).__name__]}
    if task := task_in(config):
        return {TASK_KEY: task} | classes_entry(classes_in(config))
    if not (outputs and _EMBEDDINGS.issuperset(x for x in outputs if "logits_per" not in x)):
        return {}
    entries = {TASK_KEY: "embedding"}
    with suppress(OnnxqError):  # The verdict is then for either pooling.
        file = finder_of(name)(POOLING_FILE)
        if pooling := file and pooling_in(read_object(file)):
            entries[POOLING_KEY] = pooling
    return entries


def sound_entries(name: str, module: Any) -> dict[str, str]:
    """Store how clips become the model's input, and a CTC model's vocabulary."""
    entries = {}
    with optional(f"{name} has no settings for sound", "Clips need them."):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        entries[FEATURES_KEY] = extractor.to_json_string()
        if type(module).__name__.endswith("ForCTC"):
            entries[VOCABULARY_KEY] = json.dumps(load_tokenizer(name).get_vocab())
    return entries


def load_tokenizer(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Where the files are missing, transformers makes one of only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise LookupError("it has no vocabulary")
    return tokenizer


def tokenizer_entries(name: str, config: Any) -> dict[str, str]:
    """Name a hub's tokenizer if that is exact. Store any other whole, so the model can be moved."""
    with optional(f"{name} has no tokenizer to store", "Text needs --tokenizer."):
        return _entries_of(load_tokenizer(name), name, config)
    return {}


def _entries_of(tokenizer: Any, name: str, config: Any) -> dict[str, str]:
    backend = tokenizer.backend_tokenizer
    is_named = not Path(name).is_dir() and _is_published_as_is(name, tokenizer)
    if tokenizer.pad_token is not None:
        backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    limit = int(min(tokenizer.model_max_length, _NO_LIMIT))
    backend.enable_truncation(limit, direction=tokenizer.truncation_side)
    entries = {TOKENIZER_KEY: name if is_named else backend.to_str()}
    if (positions := getattr(config.get_text_config(), "max_position_embeddings", None) or 0) > 0:
        # RoBERTa's table has two rows that no token may take, which only its tokenizer tells.
        entries[MAX_LENGTH_KEY] = str(int(min(positions, tokenizer.model_max_length)))
    return entries


def _is_published_as_is(name: str, tokenizer: Any) -> bool:
    """transformers builds a tokenizer anew from its settings, which may overrule the file."""
    try:
        file = finder_of(name)(TOKENIZER_FILE)
    except OnnxqError:
        return False
    if file is None:
        return False
    published = type(tokenizer.backend_tokenizer).from_file(str(file))
    published.no_padding()
    texts = (_SAMPLE[:1], _SAMPLE[1:], _SAMPLE)
    return all(published.encode(*x).ids == tokenizer(*x).input_ids for x in texts)
