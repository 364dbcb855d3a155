"""Compute the small products that read one tensor, such as query, key and value, in one kernel.

For a single token, starting a kernel takes about as long as a small one's work. A product with a
bias stays alone, since its kernel takes that in too. `PartProducts` undoes it, for the commands
that go layer by layer.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, NamedNodesPass, Pass
from onnxq.passes.core.graph import (
    Array,
    array_of,
    follower_of,
    inputs_of,
    is_constant,
    is_op,
    maker_at,
    maker_of,
    name_of,
    nodes_by_name,
    operand,
    rank_of,
    shape_of,
)
from onnxq.passes.core.metadata import lowered_forms
from onnxq.passes.core.weights import size_of

# Past this, the Split's copy costs a prompt more than the kernels that it saves a token.
_MOST_WEIGHTS = 2**21


class JoinProducts(NamedNodesPass):
    def edit(self, editor: Editor) -> None:
        groups: dict[object, list[ir.Node]] = defaultdict(list)
        for node in filter(_is_joinable, self.named(editor)):
            dequantizer = maker_of(operand(node, 1))
            kinds = tuple((part.dtype, rank_of(part)) for part in _parts_of(node))
            block = dequantizer.attributes.get_int("block_size", 0)
            groups[node.inputs[0], node.graph, kinds, operand(node, 1).dtype, block].append(node)
        for nodes in groups.values():
            weights = sum(size_of(_parts_of(node)[0]) for node in nodes)
            if len(nodes) > 1 and weights <= _MOST_WEIGHTS:
                _join(editor, nodes)


class PartProducts(Pass):
    def __init__(self, joined: Mapping[str, Sequence[str]]) -> None:
        """`joined` has the layers that each Split stands for."""
        self._joined = joined

    def edit(self, editor: Editor) -> None:
        nodes = nodes_by_name(editor.model)
        for name, layers in self._joined.items():
            # Another tool may have changed the file since.
            if is_op(split := nodes.get(name), "Split") and len(split.outputs) == len(layers):
                product = operand(split, 0).producer()
                if product and _has_own_weight(product) and is_constant(split.inputs[-1]):
                    _part(editor, product, split, layers)


def _parts_of(product: ir.Node) -> list[ir.Value]:
    """Return the points, the scales' parts and any zero points. All have the outputs last."""
    return [part for x in inputs_of(maker_of(operand(product, 1))) for part in _stored_in(x)]


def _stored_in(value: ir.Value) -> list[ir.Value]:
    if is_op(maker := value.producer(), "Cast", "Mul") and len(value.uses()) == 1:
        return [part for source in inputs_of(maker) for part in _stored_in(source)]
    return [value]


def _has_own_weight(node: ir.Node) -> bool:
    if not is_op(node, "MatMul") or not maker_at(node, 1, "DequantizeLinear"):
        return False
    parts = _parts_of(node)
    is_own = all(is_constant(part) and len(part.uses()) == 1 for part in parts)
    return is_own and rank_of(parts[0]) == 2 and len({shape_of(x)[-1:] for x in parts}) == 1


def _is_joinable(node: ir.Node) -> bool:
    add = follower_of(node, "Add")
    has_bias = add and any(map(is_constant, add.inputs))
    return _has_own_weight(node) and not has_bias and not node.outputs[0].is_graph_output()


def _join(editor: Editor, nodes: list[ir.Node]) -> None:
    first, names = nodes[0], [*map(name_of, nodes)]
    widths = [shape_of(_parts_of(node)[0])[-1] for node in nodes]
    parts = [
        editor.derived(first, alike, _side_by_side, shape=[*shape_of(alike[0])[:-1], sum(widths)])
        for alike in zip(*map(_parts_of, nodes), strict=True)
    ]
    whole = _product(editor, first, parts, f"{first.outputs[0].name}/joined")
    sizes = editor.integers(first, f"{whole.name}/widths", widths)
    results = [ir.val(editor.fresh_name(f"{whole.name}/part")) for _ in nodes]
    split = editor.insert(first, "Split", [whole, sizes], results, axis=-1)
    for node, result in zip(nodes, results, strict=True):
        editor.replace(node.outputs[0], result)
    lowered_forms(editor.model).joined[name_of(split)] = names


def _part(editor: Editor, product: ir.Node, split: ir.Node, names: Sequence[str]) -> None:
    cuts = [*accumulate(array_of(operand(split, 1)))][:-1]
    parts = _parts_of(product)
    pieces = zip(*(np.split(array_of(part), cuts, -1) for part in parts), strict=True)
    for name, result, own in zip(names, list(split.outputs), pieces, strict=True):
        stored = [editor.constant(product, name, np.ascontiguousarray(piece)) for piece in own]
        single = _product(editor, product, stored, name)
        maker_of(single).name = name
        editor.replace(result, single)


def _product(editor: Editor, like: ir.Node, parts: list[ir.Value], wish: str) -> ir.Value:
    weight = _rebuilt(editor, like, operand(like, 1), iter(parts), f"{wish}/weight")
    return editor.before(like, "MatMul", [operand(like, 0), weight], wish, weight.dtype)


def _rebuilt(
    editor: Editor, anchor: ir.Node, value: ir.Value, parts: Iterator[ir.Value], wish: str
) -> ir.Value:
    """Compute `value` as before, from other constants."""
    if (maker := value.producer()) is None:
        return next(parts)
    inputs = [_rebuilt(editor, anchor, source, parts, wish) for source in inputs_of(maker)]
    settings = {name: x.value for name, x in maker.attributes.items()}
    result = editor.before(anchor, maker.op_type, inputs, wish, value.dtype, **settings)
    result.shape = inputs[0].shape
    return result


def _side_by_side(*parts: Array) -> Array:
    return np.concatenate(parts, -1)
