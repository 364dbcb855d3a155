"""The options of each graph, from those that were given for the folder."""

import os
from collections.abc import Iterator
from typing import Any

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.steps.selection import matches, names_in, split_names, types_in
from onnxq.generation.graphs import Graphs
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.runtime.named import named_copy

_SELECTIONS = {"skip": names_in, "only": names_in, "skip_op": types_in}
_FILES = ("plan", "html")


def options_by_graph(graphs: Graphs, config: ConvertConfig) -> list[ConvertConfig]:
    """A name holds in each graph that has it, unless it starts with one's, as `encoder_model:`."""
    if len(graphs.models) == 1:
        return [config]
    changes = [dict(_files_of(graphs, place, config)) for place in range(len(graphs.models))]
    keys = [key for key in _SELECTIONS if getattr(config, key)]
    named = [named_copy(x.model, x.label) for x in graphs.models] if keys else []
    prefixes = [*map(graphs.prefix_of, graphs.models)]
    for key in keys:
        known = [*map(_SELECTIONS[key], named)]
        pairs = zip(prefixes, known, strict=True)
        every = {x + name for prefix, names in pairs for name in names for x in (prefix, "")}
        for entry in split_names(getattr(config, key), every):
            own = [entry.removeprefix(prefix) for prefix in prefixes]
            if not (places := [i for i, names in enumerate(known) if matches(own[i], names)]):
                raise OnnxqError(
                    f"--{key.replace('_', '-')} names {entry!r}, which no graph of {graphs.label} "
                    f"has.{did_you_mean(entry, every)} Names such as {prefixes[0]}MatMul_0, and "
                    "globs, work."
                )
            for place in places:
                changes[place].setdefault(key, []).append(own[place])
    for change in changes:
        if config.only and "only" not in change:
            change["skip"] = ["*"]
    return [config.but(**dict.fromkeys(keys, ()) | change) for change in changes]


def _files_of(graphs: Graphs, place: int, config: ConvertConfig) -> Iterator[tuple[str, Any]]:
    for key in (key for key in _FILES if getattr(config, key) is not None):
        if not isinstance(file := getattr(config, key), str | os.PathLike):
            raise OnnxqError(f"{graphs.label} has a plan for each graph. Pass save_plan's path.")
        yield key, graphs.file_for(graphs.models[place], file)
