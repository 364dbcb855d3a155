"""Give every node and tensor a name of its own, and every node an alias.

An alias is the node's type and its number among that type in graph order, as in `Conv_5`. A real
name wins: a node named in that style is its own alias, and no alias is another node's name.
"""

import re
from collections import Counter

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import all_values, name_of


def aliases_of(model: ir.Model) -> dict[ir.Node, str]:
    """Return a distinct alias for each node. Of nodes that share a name, the first owns it."""
    nodes = list(model.graph.all_nodes())
    owners = {node.name: node for node in reversed(nodes) if node.name}
    seen: Counter[str] = Counter()
    spare = Counter(node.op_type for node in nodes)
    aliases = {}
    for node in nodes:
        alias = f"{node.op_type}_{seen[node.op_type]}"
        seen[node.op_type] += 1
        is_styled = re.fullmatch(rf"{re.escape(node.op_type)}_\d+", name_of(node))
        if is_styled and owners[name_of(node)] is node:
            alias = name_of(node)
        while owners.get(alias, node) is not node:
            alias = f"{node.op_type}_{spare[node.op_type]}"
            spare[node.op_type] += 1
        aliases[node] = alias
    return aliases


class NameNodes(Pass):
    """Names a node after its alias if it has no name, or one that an earlier node has."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        """Each node's alias by its name, once the pass has run."""

    def edit(self, editor: Editor) -> None:
        for node, alias in aliases_of(editor.model).items():
            if not node.name or node.name in self.aliases:
                node.name, editor.modified = alias, True
            self.aliases[node.name] = alias
        # Sibling subgraphs may reuse a name. The main graph comes first, and keeps its own.
        seen = set()
        for value in list(all_values(editor.model)):
            if value.name in seen:
                value.name, editor.modified = editor.fresh_name(name_of(value)), True
            seen.add(value.name)
