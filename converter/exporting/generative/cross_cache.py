"""Let a decoder that was traced without a cross-attention cache take one.

Each layer gets an If on `use_cache_branch`. One branch projects the encoder's result to keys and
values, and the other takes them from the past. Both hold the nodes that read them, which have no
weights: an If that only chose the tensors would copy them for every token. As in Optimum's own
graphs, a cached step's `present.N.encoder.*` are empty, and the caller keeps those of the first.
Does nothing to a model with no encoder.
"""

import numpy as np
import onnx_ir as ir

from onnxq.exporting.generative import layout
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import inputs_of, maker_of, name_of

_SEQUENCE_AXIS = 2


class CacheCrossAttention(Pass):
    def edit(self, editor: Editor) -> None:
        graph = editor.model.graph
        presents = [value for value in graph.outputs if layout.is_cross(name_of(value))]
        if not presents:
            return
        inputs = {name_of(value): value for value in graph.inputs}
        switch = ir.val(layout.USE_CACHE, ir.DataType.BOOL, [1])
        for pair in zip(presents[::2], presents[1::2], strict=True):
            pasts = {present: _past_for(present) for present in pair}
            inputs |= {name_of(past): past for past in pasts.values()}
            _branch(editor, switch, pasts)
        # Optimum pairs the inputs with the outputs by their order.
        cache = [inputs.pop(layout.past_of(name_of(value))) for value in graph.outputs[1:]]
        graph.inputs.clear()
        graph.inputs.extend([*inputs.values(), *cache, switch])


def _past_for(present: ir.Value) -> ir.Value:
    assert present.shape is not None
    batch, heads, _, size = present.shape
    shape = ir.Shape([batch, heads, layout.CACHED_ENCODER_LENGTH, size])
    return ir.val(layout.past_of(name_of(present)), present.dtype, shape)


def _branch(editor: Editor, switch: ir.Value, pasts: dict[ir.Value, ir.Value]) -> None:
    graph, presents = editor.model.graph, list(pasts)
    projections, readers = _projections(graph, presents), _readers(graph, presents)
    inner = {*projections, *readers}
    results = [
        value
        for node in readers
        for value in node.outputs
        if any(reader not in inner for reader in value.consumers())
    ]
    scope = name_of(readers[-1]).rpartition("/")[0]

    cached, twins = _copied(editor, readers, pasts, "cached")
    empty = [_emptied(editor, past, cached, scope) for past in pasts.values()]
    cached.outputs.extend([*(twins[value] for value in results), *empty])

    weights = [value for node in projections for value in inputs_of(node) if value.is_initializer()]
    own = [value for value in dict.fromkeys(weights) if inner.issuperset(value.consumers())]
    moved = {x: ir.val(x.name, x.dtype, x.shape, const_value=x.const_value) for x in own}
    originals = [node for node in graph if node in inner]
    first, twins = _copied(editor, originals, moved, "first")
    for node, original in zip(first, originals, strict=True):
        node.name = original.name
    for weight in moved.values():
        first.register_initializer(weight)
    first.outputs.extend(twins[value] for value in (*results, *presents))

    branches = {"then_branch": cached, "else_branch": first}
    name, count = editor.fresh_name(f"{scope}/If"), len(first.outputs)
    choice = ir.node("If", [switch], branches, num_outputs=count, name=name)
    readers[-1].append(choice)
    for old, new in zip((*results, *presents), choice.outputs, strict=True):
        editor.replace(old, new)
    for node in reversed(originals):
        node.resize_inputs(0)
        editor.remove(node)


def _projections(graph: ir.Graph, presents: list[ir.Value]) -> set[ir.Node]:
    """Return the nodes that serve only to compute `presents`."""
    found = set(map(maker_of, presents))
    for node in reversed(graph):
        readers = [reader for value in node.outputs for reader in value.consumers()]
        is_output = any(value.is_graph_output() for value in node.outputs)
        if readers and found.issuperset(readers) and not is_output:
            found.add(node)
    return found


def _readers(graph: ir.Graph, presents: list[ir.Value]) -> list[ir.Node]:
    """Return the nodes that depend on `presents`, as far as the last that reads one of them."""
    waiting = {reader for value in presents for reader in value.consumers()}
    reached, found = set(presents), []
    for node in graph:
        if waiting and not reached.isdisjoint(node.inputs):
            found.append(node)
            reached.update(node.outputs)
            waiting.discard(node)
    return found


def _copied(
    editor: Editor, nodes: list[ir.Node], given: dict[ir.Value, ir.Value], name: str
) -> tuple[ir.Graph, dict[ir.Value, ir.Value]]:
    """Return a branch with copies of `nodes`, and what stands for each value in it."""
    branch, twins = ir.Graph([], [], nodes=[], name=name), dict(given)
    for node in nodes:
        inputs = [value and twins.get(value, value) for value in node.inputs]
        outputs = [
            ir.val(editor.fresh_name(f"{x.name}/{name}"), x.dtype, x.shape) for x in node.outputs
        ]
        twins.update(zip(node.outputs, outputs, strict=True))
        label = editor.fresh_name(f"{node.name}_{name}")
        branch.append(ir.node(node.op_type, inputs, node.attributes, outputs=outputs, name=label))
    return branch, twins


def _emptied(editor: Editor, past: ir.Value, branch: ir.Graph, scope: str) -> ir.Value:
    zero, axis = (
        editor.constant(branch[0], f"{past.name}/{name}", np.array([number], np.int64))
        for name, number in (("zero", 0), ("axis", _SEQUENCE_AXIS))
    )
    empty = ir.val(editor.fresh_name(f"{past.name}/empty"), past.dtype)
    name = editor.fresh_name(f"{scope}/Slice")
    branch.append(ir.node("Slice", [past, zero, zero, axis], outputs=[empty], name=name))
    return empty
