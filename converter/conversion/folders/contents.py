"""What a converted folder holds beside its graphs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxq.data.beside import GRAPHS_FOLDER, read_object
from onnxq.data.tokenizer import TOKENIZER_FILE, finder_of
from onnxq.generation.client_files import TOKENIZER_FILES, for_transformers_js
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import CONFIG_FILE
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError

Contents = dict[str, Path | bytes]
"""By its name in the result, a file to copy or the content to write."""

_MAX_BYTES = 2**28


def contents_of(graphs: Graphs, tokenizer: Any, split: list[str]) -> Contents:
    """`tokenizer` is what `--tokenizer` gave, and `split` the graphs with external data."""
    contents: Contents = {name: file.absolute() for name, file in graphs.client_files.items()}
    if tokenizer:
        named = dict(_files_of(tokenizer))
        # The verdict is about the named tokenizer, so no client may find the folder's own first.
        replaced = {TOKENIZER_FILE, *named}
        contents = {k: x for k, x in contents.items() if Path(k).name not in replaced} | named
    if is_for_transformers_js(graphs):
        config = read_object(graphs.client_files[CONFIG_FILE])
        contents[CONFIG_FILE] = for_transformers_js(config, (Path(name).name for name in split))
    return contents


def _files_of(tokenizer: Any) -> Iterator[tuple[str, Path | bytes]]:
    find, found = finder_of(tokenizer), dict[str, Location]()
    for name in TOKENIZER_FILES:
        try:
            found |= {name: file} if (file := find(name)) else {}
        except OnnxqError:  # Offline, or on a store that hides what is absent.
            if not found:
                raise
    if not found:
        raise OnnxqError(f"--tokenizer {shown(tokenizer)} has no {TOKENIZER_FILE}. Name another.")
    for name, file in found.items():
        is_local = isinstance(file, Path)
        yield name, Path(file).absolute() if is_local else read_bytes(file, name, _MAX_BYTES)


def is_for_transformers_js(graphs: Graphs) -> bool:
    """Tell a folder in the Hub's layout, which is the only one that this client loads."""
    is_nested = graphs.place_of(graphs.models[-1]).startswith(f"{GRAPHS_FOLDER}/")
    return is_nested and CONFIG_FILE in graphs.client_files


def may_share_weights(graphs: Graphs) -> bool:
    """Tell whether an encoder and its decoders may read one file of weights.

    transformers.js gives a session only the files that are named after its own graph.
    """
    places = {Path(graphs.place_of(x)).parent for x in graphs.models} if graphs.layout else ()
    has_encoder = bool(graphs.layout and graphs.layout.encoder)
    return has_encoder and len(places) == 1 and not is_for_transformers_js(graphs)
