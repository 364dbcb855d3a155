"""Look-ups on a graph that onnx-ir does not offer."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeGuard, TypeVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
T = TypeVar("T")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Operators whose float results are some of their inputs' values, unchanged.
MOVING_OPS = words("""
    Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape
    Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Where
""")


def name_of(item: ir.Node | ir.Value) -> str:
    """Return the name of a node or value; an omitted optional output has the empty name."""
    return item.name or ""


def is_op(node: ir.Node | None, *op_types: str) -> TypeGuard[ir.Node]:
    """Tell whether `node` is one of these standard operators."""
    return node is not None and node.domain == "" and node.op_type in op_types


def is_contrib_op(node: ir.Node | None, *op_types: str) -> bool:
    """Tell whether `node` is one of these operators of ONNX Runtime's own."""
    return node is not None and node.domain == "com.microsoft" and node.op_type in op_types


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """Return an input, or None if the node omits it."""
    return node.inputs[index] if index < len(node.inputs) else None


def operand(node: ir.Node, index: int) -> ir.Value:
    """Return an input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def maker_of(value: ir.Value) -> ir.Node:
    """Return the producer of a tensor that is known to be computed."""
    node = value.producer()
    assert node is not None
    return node


def maker_at(node: ir.Node | None, index: int, *op_types: str) -> ir.Node | None:
    """Return the producer of an input, if it is one of these operators. Calls can be chained."""
    maker = None if node is None else operand(node, index).producer()
    return maker if is_op(maker, *op_types) else None


def follower_of(node: ir.Node | None, *op_types: str) -> ir.Node | None:
    """Return the sole consumer of the result, if it is one of these. Calls can be chained."""
    follower = None if node is None else sole_consumer(node.outputs[0])
    return follower if is_op(follower, *op_types) else None


def source_past(value: ir.Value, *op_types: str) -> ir.Value:
    """Follow first inputs back for as long as one of these operators is the producer."""
    while is_op(maker := value.producer(), *op_types):
        value = operand(maker, 0)
    return value


def first_node(value: ir.Value) -> ir.Node:
    """Return the start of the graph of `value`. What is inserted there, all its readers can see."""
    assert value.graph is not None
    return value.graph[0]


def nodes_at(value: ir.Value) -> list[ir.Node]:
    """Return the nodes that make or read `value`."""
    return [node for node in (value.producer(), *value.consumers()) if node]


def inputs_of(node: ir.Node) -> list[ir.Value]:
    """Return the inputs that the node does not omit."""
    return [value for value in node.inputs if value is not None]


def has_type(value: ir.Value | None, dtype: ir.DataType) -> bool:
    """Tell whether `value` is a tensor of this type, as opposed to a sequence or an unknown one."""
    return value is not None and isinstance(value.type, ir.TensorType) and value.dtype == dtype


def is_float32(value: ir.Value | None) -> bool:
    return has_type(value, ir.DataType.FLOAT)


def is_float(value: ir.Value) -> bool:
    """Tell whether `value` is known to hold floats, of any width."""
    return value.dtype is not None and value.dtype.is_floating_point()


def is_array(value: object, kinds: str) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds


def is_constant(value: ir.Value | None) -> TypeGuard[ir.Value]:
    """Tell whether the model stores the content of `value`."""
    return value is not None and value.const_value is not None


def rank_of(value: ir.Value) -> int | None:
    """Return the number of axes, if it is known."""
    return None if value.shape is None else len(value.shape)


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """Return a tensor's shape, if every size is known."""
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    sizes = tuple(value.shape.numpy())
    return sizes if min(sizes, default=0) >= 0 else None


def shape_of(constant: ir.Value) -> tuple[int, ...]:
    """Return the shape of a constant without reading it."""
    assert constant.const_value is not None
    return tuple(constant.const_value.shape.numpy())


def array_of(constant: ir.Value) -> Array:
    """Return the content of a constant. Do not write to it."""
    assert constant.const_value is not None
    return read(constant.const_value)


def stored_input(node: ir.Node, index: int) -> Array | None:
    """Return the content of an input, or None if it is computed or omitted."""
    return array_of(value) if is_constant(value := input_at(node, index)) else None


def reduced_axes(node: ir.Node) -> list[int]:
    """Return those that a reduction states, as an attribute or as a stored input."""
    stored = stored_input(node, 1)
    return [*(node.attributes.get_ints("axes", ()) if stored is None else stored.flat)]


def read(tensor: ir.TensorProtocol) -> Array:
    """Return the content of a tensor. Do not write to it."""
    if not isinstance(tensor, ir.ExternalTensor):
        return np.asarray(tensor.numpy())
    # A private copy, because mapped pages would stay resident until the model is dropped.
    return copy.copy(tensor).numpy().copy()


def scalar_of(value: ir.Value | None) -> float | None:
    """Return the number that a constant of one element holds, else None."""
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    return float(array_of(value).item())


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """Return the one node that reads `value`, if nothing else, not even the caller, sees it."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    consumer = next(iter(uses)).node
    return consumer if consumer.graph is value.graph else None


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    """Yield the graphs in the attributes of `node`."""
    for attribute in node.attributes.values():
        if attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def reads_of(node: ir.Node) -> list[ir.Value]:
    """Return the inputs of `node` and the outer values that its subgraphs read."""
    reads = dict.fromkeys(inputs_of(node))
    for graph in subgraphs_of(node):
        inner = [value for child in graph for value in reads_of(child)]
        reads.update((value, None) for value in inner if value.graph is not graph)
    return list(reads)


def all_values(model: ir.Model) -> Iterator[ir.Value]:
    """Yield every named value of every graph once."""
    for graph in model.graphs():
        yield from values_in(graph)


def values_in(graph: ir.Graph) -> list[ir.Value]:
    """Return the named values of one graph, without those of its subgraphs."""
    results = [value for node in graph for value in node.outputs if value.name]
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *results]))


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Return the inputs that a caller must feed; old models also list their weights there."""
    return [value for value in model.graph.inputs if value.const_value is None]


def opset_of(model: ir.Model) -> int:
    """Return the version of the standard operators, or 0 if the model imports none."""
    return model.opset_imports.get("", 0)


def nodes_by_name(model: ir.Model) -> dict[str, ir.Node]:
    """Return the nodes of every graph, in graph order."""
    return {name_of(node): node for node in model.graph.all_nodes()}


def values_by_name(model: ir.Model) -> dict[str, ir.Value]:
    """Return the values of every graph. Names are unique once a model is prepared."""
    return {name_of(value): value for value in all_values(model)}


def computed_floats(node: ir.Node) -> list[ir.Value]:
    """Return the float32 inputs of `node` that are not constants."""
    return [v for v in inputs_of(node) if is_float32(v) and not is_constant(v)]


def float_makers(node: ir.Node) -> list[ir.Node | None]:
    """Return the producer of each computed float32 input. A graph's input has None."""
    return [value.producer() for value in computed_floats(node)]


def rectifier_ceiling(node: ir.Node | None) -> float | None:
    """Return c if `node` computes clip(x, 0, c), where Relu has an infinite c; else None."""
    if is_op(node, "Relu"):
        return math.inf
    if not is_op(node, "Clip") or scalar_of(input_at(node, 1)) != 0:
        return None
    return math.inf if input_at(node, 2) is None else scalar_of(input_at(node, 2))


def reachable(seeds: Iterable[T | None], neighbours: Callable[[T], Iterable[T | None]]) -> list[T]:
    """Return the seeds and all that `neighbours` leads to from them, depth first and once each."""
    reached: dict[T, None] = {}
    waiting = list(seeds)
    while waiting:
        if (item := waiting.pop()) is not None and item not in reached:
            reached[item] = None
            waiting += neighbours(item)
    return list(reached)
