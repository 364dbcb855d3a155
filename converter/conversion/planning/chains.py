"""Integer chains: the nodes that keep tensors in integers from one layer's kernel to the next."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.gates import GATE_SUFFIX
from onnxq.passes.core.graph import computed_floats, inputs_of, is_constant, is_op, name_of, operand
from onnxq.passes.core.layers import Layer, kernel_output
from onnxq.passes.core.plan import ActivationPlan, Plan
from onnxq.passes.core.pointwise import number_of


class IntegerChains:
    def __init__(self, scheme: Scheme, excluded: Collection[str], unseen: Collection[str]) -> None:
        """The tensors in `unseen` showed no range."""
        self._format, self._kernels = str(scheme.activation_format), scheme.target.kernels
        self._excluded, self._unseen = excluded, unseen

    def plan(self, model: ir.Model, plan: Plan, layers: list[Layer], static: list[Layer]) -> None:
        """Quantize the results of `layers`, and the chains from those to the ones in `static`."""
        kernels = [x.node for x in layers if x.node.op_type in self._kernels.requantizing_layers]
        made = [v for node in kernels if (v := kernel_output(node)).name not in self._unseen]
        readers = {layer.node for layer in static}
        # Forwards, what could run on integers; backwards, what an integer layer gains from.
        links = self._fed_by(made, model.graph.all_nodes())
        for node in reversed(links):
            if all(self._is_wanted(node, result, readers) for result in self._results(node)):
                readers.add(node)
        links = self._fed_by(made, (node for node in links if node in readers))
        plan.integer_nodes = [name_of(node) for node in links]
        sources: dict[ir.Value, str | None] = dict.fromkeys(made)
        for node in links:
            shares_scale = node.op_type in self._kernels.scale_sharing_ops
            source = name_of(operand(node, 0)) if shares_scale else None
            sources |= dict.fromkeys(self._results(node), source)
        for value, source in sources.items():
            entry = ActivationPlan(self._format, is_kernel_output=True, shares_scale_with=source)
            plan.activations[name_of(value)] = entry

    def _is_wanted(self, node: ir.Node, result: ir.Value, readers: set[ir.Node]) -> bool:
        users = [user in readers for user in result.consumers() if not is_op(user, "Shape")]
        is_wanted = any(users) and (all(users) or node.op_type in self._kernels.elementwise_ops)
        return is_wanted and not result.is_graph_output()

    def _fed_by(self, made: Iterable[ir.Value], nodes: Iterable[ir.Node]) -> list[ir.Node]:
        integers, links = set(made), []
        for node in filter(self._has_kernel, nodes):
            if all(v in integers and v.graph is node.graph for v in self._operands(node)):
                integers.update(self._results(node))
                links.append(node)
        return links

    def _operands(self, node: ir.Node) -> list[ir.Value]:
        """Return the inputs that must be integers already. Numbers can be made so.

        That is a single one, or the factors that restore an equalized gate's input.
        """
        first, *others = inputs = inputs_of(node)
        if node.op_type in self._kernels.scale_sharing_ops:
            return [first]
        if node.op_type not in self._kernels.elementwise_ops:
            return inputs
        if others and is_op(node, "Add", "Mul") and is_constant(first):
            first, others = others[0], [first]
        is_exact = GATE_SUFFIX in name_of(node.outputs[0])
        return [first] if is_exact or (others and number_of(others[0], first)) else inputs

    def _has_kernel(self, node: ir.Node) -> bool:
        kernels = self._kernels
        op_types = (*kernels.elementwise_ops, *kernels.requantizing_ops, *kernels.scale_sharing_ops)
        return (
            is_op(node, *op_types)
            and (len(node.outputs) == 1 or is_op(node, "Split"))
            and bool(computed_floats(node))
            and node.name not in self._excluded
            and not any(result.name in self._unseen for result in self._results(node))
            and not (is_op(node, "Sub", "Div") and len(self._operands(node)) > 1)
            and not _has_float_settings(node)
        )

    def _results(self, node: ir.Node) -> list[ir.Value]:
        is_elementwise = node.op_type in self._kernels.elementwise_ops
        return [kernel_output(node)] if is_elementwise else list(node.outputs)


def _has_float_settings(node: ir.Node) -> bool:
    settings = node.attributes
    if is_op(node, "Resize"):
        crops = settings.get_string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
        return crops or settings.get_string("mode", "nearest") != "nearest"
    # The integer AveragePool has no dilations, and counts a last partial window otherwise.
    has_odd_windows = "dilations" in settings or bool(settings.get_int("ceil_mode", 0))
    return is_op(node, "AveragePool") and has_odd_windows
