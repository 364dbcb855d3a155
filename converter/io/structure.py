"""Checks of a graph's structure, and the limits past which a model is refused."""

import graphlib
import math
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import all_values, inputs_of, reads_of
from onnxq.passes.core.protos import infer_types

MAX_NESTING = 24
MAX_NODES = 1_000_000
MAX_CLAIMED_BYTES = 8 * 2**30


def nodes_and_graphs(proto: onnx.ModelProto) -> tuple[list[onnx.NodeProto], list[onnx.GraphProto]]:
    """Return every node and every graph, at any depth and in functions too."""
    graphs = [proto.graph]
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    for node in nodes:
        for graph in _subgraphs(node):
            graphs.append(graph)
            nodes.extend(graph.node)
    return nodes, graphs


def check_nesting(proto: onnx.ModelProto, label: str) -> None:
    """Refuse subgraphs and functions that nest too deeply or unfold into too many nodes."""
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    unfolded: dict[tuple[tuple[str, str, str], int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise OnnxqError(
                f"{label} nests subgraphs or functions past the limit of {MAX_NESTING} levels, "
                "or has a recursive function. Flatten it in the exporter."
            )
        total = 0
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            if key in functions and (key, depth) not in unfolded:
                unfolded[key, depth] = count(functions[key].node, depth + 1)
            total += unfolded.get((key, depth), 1)
            total += sum(count(graph.node, depth + 1) for graph in _subgraphs(node))
        return total

    if (total := count(proto.graph.node, 0)) > MAX_NODES:
        raise OnnxqError(
            f"{label} has {total:,} nodes with its functions inlined, past the limit of "
            f"{MAX_NODES:,}. Export it with loops kept as Loop nodes, or in parts."
        )


def sort_nodes(model: ir.Model, label: str) -> None:
    """Put every graph in running order, and refuse a cycle or a tensor that nothing makes."""
    for graph in model.graphs():
        for value in (*graph.outputs, *(v for node in graph for v in inputs_of(node))):
            if not (value.producer() or value.is_graph_input() or value.is_initializer()):
                raise OnnxqError(
                    f"{label} reads the tensor {value.name!r}, which no node, input or "
                    "initializer provides. Export the model again."
                )
        sources = {node: [v.producer() for v in reads_of(node)] for node in graph}
        try:
            graphlib.TopologicalSorter(sources).prepare()
        except graphlib.CycleError as error:
            loop = " → ".join(repr(node.name or node.op_type) for node in error.args[1][:6])
            raise OnnxqError(
                f"{label} has a cycle: {loop}. An ONNX graph must be acyclic; "
                "feedback belongs in a Loop node or in an output that is fed back."
            ) from error
    model.graph.sort()
    for function in model.functions.values():
        function.sort()


def check_claimed_sizes(model: ir.Model, label: str) -> None:
    """Infer shapes, and refuse a small file that describes an enormous tensor."""
    infer_types(model)
    for value in all_values(model):
        if value.const_value is None and value.shape is not None:
            count = math.prod(dim for dim in value.shape if isinstance(dim, int))
            if 4 * count > MAX_CLAIMED_BYTES:
                raise OnnxqError(
                    f"{label}: tensor {value.name!r} has the shape {value.shape}, past the limit "
                    f"of {MAX_CLAIMED_BYTES // 4:,} elements for a tensor that is not stored. "
                    "Export the model for a smaller input."
                )


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    single = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return single + [graph for attribute in node.attribute for graph in attribute.graphs]
