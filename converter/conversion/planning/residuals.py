"""Telling the two inputs of a residual Add apart."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.passes.core.graph import inputs_of, is_constant, is_op, rank_of, sole_consumer
from onnxq.passes.core.layers import is_layer


def find_residuals(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Node, ir.Value]]:
    """Yield each Add that a runtime can fold into a Conv, with that Conv and the skip input.

    The answer rests on the graph alone, so a fallback never rounds another tensor.
    """
    depths: dict[ir.Value, int] = {}
    for node in model.graph.all_nodes():
        depth = max((depths.get(value, 0) for value in inputs_of(node)), default=0)
        depths.update(dict.fromkeys(node.outputs, depth + is_layer(node)))
        if not is_op(node, "Add"):
            continue
        ends = [value for value in inputs_of(node) if is_op(value.producer(), "Conv")]
        ends = [value for value in ends if sole_consumer(value) is node]
        if not ends:
            continue
        main = max(ends, key=depths.__getitem__)
        [skip] = (value for value in inputs_of(node) if value is not main)
        if (conv := main.producer()) and not is_constant(skip) and _are_alike(main, skip):
            yield node, conv, skip


def _are_alike(first: ir.Value, second: ir.Value) -> bool:
    """Tell whether neither is known to be broadcast."""
    if first.shape is None or second.shape is None:
        return True
    pairs = zip(first.shape, second.shape, strict=False)
    return rank_of(first) == rank_of(second) and all((a == 1) == (b == 1) for a, b in pairs)
