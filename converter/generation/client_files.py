"""The files that a client reads beside a folder's graphs. No others go into a result."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from onnxq.data.beside import GRAPHS_FOLDER, file_in
from onnxq.generation.layout import CONFIG_FILE, GENAI_FILE, Layout
from onnxq.io.reads import note_absent, note_read
from onnxq.io.remote.stores import is_there, read_bytes
from onnxq.passes.core.errors import OnnxqError

# What transformers, transformers.js, sentence-transformers and onnxruntime-genai ask for by name.
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "normalizer.json", "bpe.codes", "tekken.json"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model", "tiktoken.model"),
    *("sentencepiece.model", "source.spm", "target.spm", "target_vocab.json", "qwen.tiktoken"),
    *("chat_template.jinja", "chat_template.json"),
)
MODULES_FILE = "modules.json"
MODULE_FILES = (MODULES_FILE, "sentence_bert_config.json", "config_sentence_transformers.json")
_ALPHABET_FILE = "alphabet.json"
CLIENT_FILES = (
    *(CONFIG_FILE, GENAI_FILE, "generation_config.json", *TOKENIZER_FILES),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    *("audio_processor_config.json", _ALPHABET_FILE, *MODULE_FILES),
)
_TEMPLATES, _NGRAMS = "additional_chat_templates", "language_model"
_MODULE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_MAX_BYTES = 2**24


def client_files(layout: Layout) -> dict[str, Path]:
    """Return each file by its name in a result. Links are followed."""
    root = layout.root
    files = {name: file for name in CLIENT_FILES if isinstance(file := file_in(root, name), Path)}
    graphs = [graph.relative_to(root).as_posix() for graph in layout.graphs]
    names = [*(f"{graph}.json" for graph in graphs), *_listed(root, _TEMPLATES, "*.jinja")]
    if _ALPHABET_FILE in files:  # A recognizer's n-gram model. Elsewhere it is a framework's.
        names += _listed(root, _NGRAMS, "*")
    if (root / GRAPHS_FOLDER) in layout.graphs[0].parents:
        names += (f"{GRAPHS_FOLDER}/{name}" for name in CLIENT_FILES)

    def find(name: str) -> Path | None:
        if name in graphs:
            return None
        return files.get(name) or (root / name if is_there(root / name) else None)

    return with_named([*files, *names], find)


def client_names(listing: Collection[str]) -> list[str]:
    """Return those of a repository's files that `client_files` starts from."""
    folders = (f"{_TEMPLATES}/", *([f"{_NGRAMS}/"] if _ALPHABET_FILE in listing else []))
    return [
        name
        for name in listing
        if name.removeprefix(f"{GRAPHS_FOLDER}/") in CLIENT_FILES or name.startswith(folders)
    ]


def with_named(names: Iterable[str], find: Callable[[str], Path | None]) -> dict[str, Path]:
    """Return those of these files that are found, and the further ones that they name."""
    files, unread = dict[str, Path](), [*names]
    while unread:
        path = PurePosixPath(unread.pop(0))
        # A downloaded file may name any path, and only those in its own folder are taken.
        is_inside = not (path.is_absolute() or re.search(r"(^|/)\.|[\\:\0]", str(path)))
        if is_inside and str(path) not in files and (file := find(str(path))):
            files[str(path)] = file
            unread += _named_in(file)
    return files


def has_pooling(modules: Path | None) -> bool:
    """Tell from modules.json an embedder, whose client pools the states of the bare network."""
    content = read_bytes(modules, "the settings", _MAX_BYTES) if modules else b""
    return b'.Pooling"' in content


def left_behind(folder: Path, taken: Collection[Path]) -> Iterator[str]:
    """Yield the other files, and each folder that is left whole. Hidden ones are a tool's own."""
    for entry in sorted(x for x in folder.iterdir() if x not in taken and x.name[0] != "."):
        if any(entry in file.parents for file in taken):
            yield from (f"{entry.name}/{name}" for name in left_behind(entry, taken))
        else:
            yield entry.name + "/" * entry.is_dir()


def for_transformers_js(config: Mapping[str, Any], split: Iterable[str]) -> bytes:
    """Return config.json, set so that the client takes the graphs that have no suffix.

    It would otherwise ask for `*_quantized.onnx`, or another such variant. `split` names the
    graphs with external data.
    """
    own = {"dtype": "fp32", "use_external_data_format": dict.fromkeys(split, 1)}
    content = {**config, "transformers.js_config": own}
    if config.get("is_encoder_decoder") and "num_layers" in config:
        # T5's default, which transformers knows and this client does not.
        content.setdefault("num_decoder_layers", config["num_layers"])
    return as_json(content)


def as_json(settings: dict[str, Any]) -> bytes:
    return (json.dumps(settings, indent=2, ensure_ascii=False) + "\n").encode()


def _listed(root: Path, name: str, pattern: str) -> list[str]:
    note_read(root / name) if (root / name).is_dir() else note_absent(root / name)
    return [f"{name}/{file.name}" for file in sorted((root / name).glob(pattern))]


def _named_in(file: Path) -> Iterator[str]:
    """Yield the further files that a client reads because this one names them."""
    if file.suffix == ".py":
        code = read_bytes(file, "the code", _MAX_BYTES).decode(errors="replace")
        yield from (f"{name}.py" for name in re.findall(r"^\s*from\s+\.(\w+)", code, re.MULTILINE))
    elif file.suffix == ".onnx":
        yield from (f"{file.name}{suffix}" for suffix in (".data", "_data"))
    elif file.name.endswith(("config.json", MODULES_FILE)):
        # What a client cannot parse names nothing.
        with suppress(OnnxqError, ValueError, RecursionError, TypeError, LookupError):
            content = json.loads(read_bytes(file, "the settings", _MAX_BYTES))
            if file.name == MODULES_FILE:
                yield from (name for module in content for name in _of_module(module))
            elif file.name == GENAI_FILE:
                yield from (x for key, x in _texts_in(content) if key.endswith("filename"))
            else:
                classes = (x for key, x in _texts_in(content) if key == "auto_map")
                yield from (f"{name.rpartition('.')[0]}.py" for name in classes)


def _of_module(module: Any) -> list[str]:
    """A module of sentence-transformers. The weights of its Transformer are the graph's."""
    weights = () if str(module["type"]).endswith("Transformer") else _MODULE_WEIGHTS
    names = (*CLIENT_FILES, *weights) if module["path"] else ()
    return [f"{module['path']}/{name}" for name in names]


def _texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string with its key. All in an `auto_map` have that one."""
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts_in(item, key if key == "auto_map" else name)
    elif isinstance(value, str):
        yield key, value
