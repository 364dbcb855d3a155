"""The multiply-accumulates of the layers, in one run of the model."""

import math
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnxq.analysis.inspection.operators import sizes_of
from onnxq.analysis.kernels import family_of, is_any_layer, is_fixed, operands_of
from onnxq.passes.core.graph import is_op, subgraphs_of

_UNCOUNTED_PRODUCTS = ("Attention", "DeformConv", "Einsum", "GRU", "LSTM", "RNN")


def macs_of(layer: ir.Node) -> int | None:
    """Return the count for one run of a layer, if its sizes are known. Biases add none."""
    if all(map(is_fixed, operands := operands_of(layer))):
        return 0  # Computed once, when the model is converted or loaded.
    left, right, result = map(sizes_of, (*operands, layer.outputs[0]))
    if left is None or result is None:
        return None
    if family_of(layer) == "MatMul":
        summed = left[-2:-1] if layer.attributes.get_int("transA", 0) else left[-1:]
        return math.prod((*result, *summed))
    # An empty result means that the assumed input is smaller than the kernel.
    if right is None or not all(result):
        return None
    return math.prod((*(left if is_op(layer, "ConvTranspose") else result), *right[1:]))


def total_macs(graph: ir.Graph, repeats: Mapping[ir.Node, int]) -> int:
    total = 0
    for node in graph:
        inner = max((total_macs(body, repeats) for body in subgraphs_of(node)), default=0)
        total += (macs_of(node) or 0) if is_any_layer(node) else inner * repeats.get(node, 1)
    return total


def omissions(model: ir.Model, repeats: Mapping[ir.Node, int]) -> Iterator[str]:
    """Yield a sentence for each way in which the total may differ from a real run's."""
    nodes = list(model.graph.all_nodes())
    layers = list(filter(is_any_layer, nodes))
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
    others = {node.op_type for node in nodes if node.op_type.endswith(_UNCOUNTED_PRODUCTS)}
    if others:
        yield f"The products inside {' and '.join(sorted(others))} are left out."


def _holds_layers(node: ir.Node) -> bool:
    return any(is_any_layer(inner) for body in subgraphs_of(node) for inner in body.all_nodes())
