"""Finding the node at which a runtime fails, by giving it ever shorter starts of the model."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxq.passes.core.graph import fed_inputs, is_constant, name_of, reachable, reads_of
from onnxq.runtime.named import infer_afresh

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def failing_node(model: ir.Model, fails: Callable[[ir.Model], bool]) -> ir.Node | None:
    """Return the first node with which `model`, which fails whole, does so. An If counts as one."""
    infer_afresh(model := model.clone())
    varying, nodes = set(fed_inputs(model)), []
    for node in model.graph:
        if not varying.isdisjoint(reads_of(node)):
            varying.update(node.outputs)
            nodes += [node] * (node.op_type not in _QUANTIZERS)
    counts = range(1, len(nodes))
    place = bisect_left(counts, True, key=lambda count: fails(_start_of(model, nodes[:count])))
    return nodes[place] if nodes else None


def _start_of(model: ir.Model, nodes: Sequence[ir.Node]) -> ir.Model:
    """A layer keeps the Q/DQ of its result, without which it would get another kernel."""

    def quantizers(node: ir.Node) -> list[ir.Node]:
        return [x for x in node.successors() if x.op_type in _QUANTIZERS and x.graph is model.graph]

    ends = reachable(nodes, quantizers)
    kept = set(reachable(ends, lambda node: (x.producer() for x in reads_of(node))))
    reads = dict.fromkeys(x for node in model.graph if node in kept for x in reads_of(node))
    made = (x for node in ends for x in node.outputs)
    outputs = [x for x in made if x.name and x not in reads]
    graph = ir.GraphView(
        [x for x in model.graph.inputs if x in reads],
        sorted(outputs, key=name_of),
        nodes=[node for node in model.graph if node in kept],
        initializers=[x for x in reads if is_constant(x) and x.is_initializer()],
        opset_imports=dict(model.opset_imports),
        name="start",
    )
    functions = [*model.functions.values()]
    return ir.Model(graph.clone(), ir_version=model.ir_version, functions=functions)
