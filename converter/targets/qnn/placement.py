"""Quantizing every float tensor, since the NPU computes in integers alone.

A node reads and writes one format. A layer's precision gives its own, and the nodes that lead to
or from a promoted layer are promoted with it, up to the next layer.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import onnx_ir as ir

from onnxq.passes.core.graph import has_type, is_float32, is_op, name_of, operand, reachable
from onnxq.passes.core.layers import is_layer, kernel_output
from onnxq.passes.core.operands import quantized_operands, read_format
from onnxq.passes.core.plan import ActivationPlan, Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.weights import is_weight
from onnxq.targets.qnn.rules import FIXED_SCALES, SCALE_SHARING_OPS

_BYTES = "uint8"
# In the other format the simulator refuses them, or gives wrong results.
_FIXED_FORMATS = {"CumSum": "uint16", "LRN": "uint8", "Log": "uint8"}


def plan_every_tensor(model: ir.Model, plan: Plan) -> None:
    """Fill in `plan.node_formats`, `plan.integer_nodes` and `plan.activations`."""
    kernels, promoted = _kernels(model), _promoted_nodes(model, plan)
    sharing = {node for node in kernels if is_op(node, *SCALE_SHARING_OPS)}
    own, wide = (str(PRECISIONS[name].activations) for name in (plan.precision, plan.fallback))
    plan.embeddings = []  # A table is quantized as any other operand is.
    plan.node_formats = {
        name_of(node): _FIXED_FORMATS.get(node.op_type, wide if node in promoted else own)
        for node in kernels
        if node not in sharing and quantized_operands(node)
    }
    plan.integer_nodes = [name_of(node) for node in kernels if not is_layer(node)]
    for node, results in kernels.items():
        operands = quantized_operands(node).values()
        for value in (x for x in operands if x.name not in plan.activations):
            # A table is as large as a weight, and its rows keep its scale.
            is_table = is_weight(value) and node in sharing
            reads = _read_formats(value, plan, sharing, own)
            plan.activations[name_of(value)] = _activation(_BYTES if is_table else wide, reads)
        for value in results:
            if node in sharing:
                source = name_of(operand(node, 0))
                entry = ActivationPlan(plan.activations[source].format, shares_scale_with=source)
            else:
                written = plan.node_formats.get(name_of(node))
                reads = _read_formats(value, plan, sharing, written or own)
                entry = _dictated(node, written) or _activation(written or wide, reads)
            plan.activations[name_of(value)] = replace(entry, is_kernel_output=True)


def _kernels(model: ir.Model) -> dict[ir.Node, list[ir.Value]]:
    """Return the nodes that read or write floats, with their results. Some take in a rectifier."""
    kernels: dict[ir.Node, list[ir.Value]] = {}
    taken_in = set()
    for node in (node for node in model.graph if node.outputs[0] not in taken_in):
        results = [value for value in node.outputs if is_float32(value) and value.name]
        if results and (is_layer(node) or is_op(node, "Add")):
            taken_in.update(results := [kernel_output(node)])
        if results or quantized_operands(node):
            kernels[node] = results
    return kernels


def _promoted_nodes(model: ir.Model, plan: Plan) -> set[ir.Node]:
    def makers(node: ir.Node) -> Iterator[ir.Node | None]:
        found = (value.producer() for value in quantized_operands(node).values())
        return (maker for maker in found if not is_layer(maker))

    def readers(node: ir.Node) -> Iterator[ir.Node]:
        found = (reader for x in node.outputs if is_float32(x) for reader in x.consumers())
        return (reader for reader in found if not is_layer(reader))

    names = {name for name, layer in plan.layers.items() if layer.precision == plan.fallback}
    layers = [node for node in model.graph if node.name in names]
    others = [node for node in model.graph if node.name in plan.skipped]
    return {*reachable(layers, makers), *reachable(layers, readers), *others}


def _read_formats(
    value: ir.Value, plan: Plan, sharing: Collection[ir.Node], for_caller: str
) -> set[str]:
    """Return the formats in which these values are needed, past the nodes that only move them."""

    def views_of(source: ir.Value) -> Iterator[ir.Value]:
        moved = (x for node in source.consumers() if node in sharing for x in node.outputs)
        return filter(is_float32, moved)

    views = reachable([value], views_of)
    formats = [read_format(plan, *use) for view in views for use in view.uses()]
    formats += [for_caller for view in views if view.is_graph_output()]
    return set(filter(None, formats))


def _activation(widest: str, reads: set[str]) -> ActivationPlan:
    """A tensor gets no more bits than its readers use, so that its range is searched for those."""
    grid = _BYTES if reads == {_BYTES} else widest
    return ActivationPlan(grid, is_read_in_bytes=_BYTES in reads)


def _dictated(node: ir.Node, written: str | None) -> ActivationPlan | None:
    if is_op(node, "Cast") and has_type(operand(node, 0), ir.DataType.UINT8):
        return ActivationPlan(_BYTES, is_fixed=True)
    if written and (fixed := FIXED_SCALES.get((node.op_type, written))):
        return ActivationPlan(written, scale=fixed[0], zero_point=fixed[1], is_fixed=True)
    return None
