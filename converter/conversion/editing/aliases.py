"""Layers keep the aliases that they have in the user's file, whatever a pass does."""

from itertools import count

import onnx_ir as ir

from onnxq.passes.core.graph import name_of
from onnxq.runtime.named import Named, named_copy


def renamed(model: ir.Model, before: Named, label: str) -> Named:
    """Name the new nodes so that no alias, not even that of a removed node, changes its meaning."""
    nodes = list(model.graph.all_nodes())
    taken = {*before.aliases, *before.aliases.values(), *map(name_of, nodes)}
    numbers = {node.op_type: count() for node in nodes}
    owners = {node.name: node for node in reversed(nodes) if node.name}
    aliases = {}
    for node in nodes:
        alias = before.aliases.get(name_of(node)) if owners.get(name_of(node)) is node else None
        while alias is None or owners.get(alias, node) is not node:
            spare = f"{node.op_type}_{next(numbers[node.op_type])}"
            alias = None if spare in taken else spare
        if owners.get(name_of(node)) is not node:
            node.name = alias
        aliases[name_of(node)] = alias
    named = named_copy(model, label)
    return Named(named.model, named.aliases | aliases)
