"""The model that is converted: the user's, after their passes and their cut."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import onnx_ir as ir

from onnxq.conversion.editing.cut import cut, describe_ends, undescribed_ends
from onnxq.conversion.editing.user_passes import UserPass
from onnxq.data.inputs import input_specs
from onnxq.data.synthetic import synthetic_batches
from onnxq.io.load import LoadedModel
from onnxq.passes.core.graph import name_of
from onnxq.runtime.named import Named, named_copy
from onnxq.runtime.session import Runtime


class Edited:
    """Layers keep the aliases that they have in the user's file."""

    def __init__(
        self,
        source: LoadedModel,
        passes: Sequence[UserPass],
        inputs: Sequence[str],
        outputs: Sequence[str],
        runtime: Runtime,
    ) -> None:
        named, label = named_copy(source.model, source.label), source.label
        for user_pass in passes:
            named = _renamed(user_pass.apply(named.model), named, label)
            label = f"{source.label} after the pass {user_pass.label}"
        self.uncut = named.model
        if inputs or outputs:
            model = cut(named, inputs, outputs)
            if undescribed_ends(model):
                [sample] = synthetic_batches(self.uncut, input_specs(self.uncut), 1, 0, runtime)
                describe_ends(model, self.uncut, sample, runtime)
            named = Named(model, named.aliases)
        self.named = named
        is_changed = bool(passes or inputs or outputs)
        self.loaded = (
            replace(source, model=named.model.clone(), label=label) if is_changed else source
        )


def _renamed(model: ir.Model, before: Named, label: str) -> Named:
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
