"""The multiply-accumulates of the layers, in one run of the model."""

import math
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnxq.analysis.kernels import family_of, is_any_layer, is_fixed, operands_of
from onnxq.passes.core.graph import input_at, is_op, operand, static_shape, subgraphs_of

_UNCOUNTED_PRODUCTS = ("Attention", "DeformConv", "Einsum", "GRU", "LSTM", "RNN")


def is_counted(node: ir.Node) -> bool:
    """ONNX's own Attention is two layers in one."""
    return is_any_layer(node) or is_op(node, "Attention")


def macs_of(layer: ir.Node) -> int | None:
    """Return the count for one run of a layer, if its sizes are known. Biases add none."""
    if is_op(layer, "Attention"):
        return _attention_macs(layer)
    if all(map(is_fixed, operands := operands_of(layer))):
        return 0  # Computed once, when the model is converted or loaded.
    left, right, result = map(static_shape, (*operands, layer.outputs[0]))
    if left is None or result is None:
        return None
    if family_of(layer) == "MatMul":
        summed = left[-2:-1] if layer.attributes.get_int("transA", 0) else left[-1:]
        return math.prod((*result, *summed))
    # An empty result means that the assumed input is smaller than the kernel.
    if right is None or not all(result):
        return None
    return math.prod((*(left if is_op(layer, "ConvTranspose") else result), *right[1:]))


def _attention_macs(node: ir.Node) -> int | None:
    """Each value of the queries and of the result meets every key once, cached ones too."""
    query, result = map(static_shape, (operand(node, 0), node.outputs[0]))
    keys = [static_shape(value) for value in (input_at(node, 1), input_at(node, 4)) if value]
    if query is None or result is None or None in keys:
        return None
    return sum(sizes[-2] for sizes in keys if sizes) * (math.prod(query) + math.prod(result))


def total_macs(graph: ir.Graph, repeats: Mapping[ir.Node, int]) -> int:
    total = 0
    for node in graph:
        inner = max((total_macs(body, repeats) for body in subgraphs_of(node)), default=0)
        total += (macs_of(node) or 0) if is_counted(node) else inner * repeats.get(node, 1)
    return total


def omissions(model: ir.Model, repeats: Mapping[ir.Node, int]) -> Iterator[str]:
    """Yield a sentence for each way in which the total may differ from a real run's."""
    nodes = list(model.graph.all_nodes())
    layers = list(filter(is_counted, nodes))
    holders = [node for node in nodes if node not in repeats and _holds_layers(node)]
    if any(is_op(node, "If") for node in holders):
        yield "Each If counts as its costlier branch."
    if not all(is_op(node, "If") for node in holders):
        yield "A loop of unknown length counts as one pass."
    if unknown := sum(macs_of(layer) is None for layer in layers):
        yield (
            f"{unknown} of the {len(layers)} layers are left out, as their sizes do not follow "
            "from those of the inputs."
        )
    uncounted = {node.op_type for node in nodes if not is_counted(node)}
    if others := {op for op in uncounted if op.endswith(_UNCOUNTED_PRODUCTS)}:
        yield f"The products inside {' and '.join(sorted(others))} are left out."


def _holds_layers(node: ir.Node) -> bool:
    return any(is_counted(inner) for body in subgraphs_of(node) for inner in body.all_nodes())
