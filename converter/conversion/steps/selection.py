"""The nodes that `--skip`, `--skip-op` and `--only` leave out."""

from collections.abc import Container, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.graph import nodes_by_name
from onnxq.runtime.named import Named

_NOT_CHOSEN = "not in --only"


def excluded_nodes(original: Named, scheme: Scheme) -> dict[str, str]:
    """Return the reason for each excluded node of the user's graph, by its name."""
    by_name, reasons = names_in(original), {}
    if scheme.config.only:
        chosen = _select("--only", scheme.config.only, by_name, "node")
        reasons = {name: _NOT_CHOSEN for name in original.aliases if name not in chosen}
    reasons |= _select("--skip-op", scheme.config.skip_op, types_in(original), "operator")
    return reasons | _select("--skip", scheme.config.skip, by_name, "node")


def names_in(original: Named) -> dict[str, set[str]]:
    """Return the node that each name or alias means."""
    aliases = original.aliases
    return {alias: {name} for name, alias in aliases.items()} | {n: {n} for n in aliases}


def types_in(original: Named) -> dict[str, set[str]]:
    """Return the nodes of each operator."""
    by_type: dict[str, set[str]] = {}
    # The aliases also cover the user's constants and unused nodes, which the copy has lost.
    types = {name: alias.rpartition("_")[0] for name, alias in original.aliases.items()}
    types |= {name: node.op_type for name, node in nodes_by_name(original.model).items()}
    for name, op_type in types.items():
        by_type.setdefault(op_type, set()).add(name)
    return by_type


def _select(
    flag: str, entries: Iterable[str], known: Mapping[str, set[str]], kind: str
) -> dict[str, str]:
    selected: set[str] = set()
    for pattern in split_names(entries, known):
        if not (keys := matches(pattern, known)):
            raise OnnxqError(
                f"{flag} names {pattern!r}, which matches no {kind} of the model."
                f"{did_you_mean(pattern, known)} Names, aliases such as Conv_0, and globs work."
            )
        selected.update(*(known[key] for key in keys))
    return dict.fromkeys(selected, flag)


def split_names(entries: Iterable[str], known: Container[str]) -> Iterator[str]:
    """Yield the names in entries that may be lists with commas."""
    for entry in entries:
        # A real name may hold commas, spaces or a glob's characters.
        yield from [entry] if entry in known else filter(None, map(str.strip, entry.split(",")))


def matches(pattern: str, known: Mapping[str, set[str]]) -> list[str]:
    if pattern in known:
        return [pattern]
    if found := [key for key in known if fnmatchcase(key, pattern)]:
        return found
    same_letters = [key for key in known if key.lower() == pattern.lower()]
    return same_letters if len(same_letters) == 1 else []
