"""The cost rule: which layers of an integer model are faster with float arithmetic.

Integer kernels win where a value meets many weights. In a depthwise network it meets few, and the
Q/DQ and the activations between the layers cost more than the products save.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import onnx_ir as ir

from onnxq.conversion.draft import Draft
from onnxq.conversion.planning.revision import quantized_layers
from onnxq.conversion.planning.sizes import Sizes
from onnxq.passes.core.gates import gates_its_input
from onnxq.passes.core.graph import is_op, name_of, values_by_name
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.weights import size_of
from onnxq.targets.rates import Work
from onnxq.targets.target import Target

# A run of float layers must save this much. Less is within the runtime's own overhead.
_LEAST_SAVING_NS = 100_000


@dataclass
class _Stretch:
    """A layer and the nodes up to the next one, with their time either way."""

    name: str
    in_float: float = 0
    in_integers: float = 0
    switch: float = 0
    """Of changing to the other arithmetic before it."""


class CostModel:
    """Of a draft plan in which every layer that can computes in integers."""

    def __init__(self, draft: Draft) -> None:
        model, plan, sizes, target = draft.model, draft.plan, draft.sizes, draft.scheme.target
        rates = draft.scheme.rates
        assert rates is not None
        self._stretches: list[_Stretch] = []
        held = _integers_held(model, plan, sizes)
        for (node, work), waiting in zip(work_of(model, plan, sizes, target), held, strict=True):
            if is_layer(node) and plan.layers[name_of(node)].quantizes_inputs:
                switch = waiting * rates.in_integers.crossings
                self._stretches.append(_Stretch(name_of(node), switch=switch))
            if self._stretches:
                # On integers, a gate needs equalized channels, and so a Mul to restore them.
                passes = 2 if gates_its_input(node) else 1
                self._stretches[-1].in_float += work.nanoseconds(rates.in_float)
                self._stretches[-1].in_integers += passes * work.nanoseconds(rates.in_integers)

    @property
    def integer_share(self) -> float:
        """The time of integers everywhere, as a share of float's."""
        in_float = sum(x.in_float for x in self._stretches)
        return sum(x.in_integers for x in self._stretches) / (in_float or 1)

    def float_layers(self, penalty: float) -> frozenset[str]:
        """Return those of the cheapest way through the model, by Viterbi's algorithm.

        The time of integer arithmetic counts `penalty` times.
        """
        in_float, in_integers, came_from_float = float(_LEAST_SAVING_NS), 0.0, []
        for one in self._stretches:
            to_float, to_integers = in_integers + _LEAST_SAVING_NS, in_float + one.switch
            to_float += one.switch
            came_from_float.append((to_integers < in_integers, in_float < to_float))
            in_float = min(in_float, to_float) + one.in_float
            in_integers = min(in_integers, to_integers) + penalty * one.in_integers
        is_float, names = in_float < in_integers, set()
        for one, sources in zip(self._stretches[::-1], came_from_float[::-1], strict=True):
            if is_float:
                names.add(one.name)
            is_float = sources[is_float]
        return frozenset(names)


def lacking_kernels(draft: Draft) -> Iterator[Layer]:
    """Yield the layers that would be dequantized at a cost, and then compute in float."""
    rates, sizes = draft.scheme.rates, draft.sizes
    for layer in quantized_layers(draft.model, draft.plan):
        if rates and layer.node.op_type not in draft.scheme.target.kernels.integer_layers:
            crossing = sizes.elements[name_of(layer.output)] + work_of_layer(layer, sizes).weights
            if crossing * rates.in_integers.crossings > _LEAST_SAVING_NS:
                yield layer


def work_of(
    model: ir.Model, plan: Plan, sizes: Sizes, target: Target
) -> Iterator[tuple[ir.Node, Work]]:
    """Yield every node, with the part of its work that depends on the arithmetic."""
    chained = set(plan.integer_nodes)
    integers = chained | {name for name, x in plan.layers.items() if x.quantizes_inputs}
    rounded: set[ir.Value | None] = set()
    for node in model.graph.all_nodes():
        work, crossing = Work(), []
        if is_op(node, *target.kernels.integer_layers) and node.name in integers:
            work = work_of_layer(Layer(node), sizes)
        elif node.name in chained and is_op(node, *target.kernels.elementwise_ops):
            work = Work(elements=sizes.elements[name_of(node.outputs[0])])
        for value in node.inputs:
            activation = value and value not in rounded and plan.activations.get(name_of(value))
            if value and activation and activation.is_kernel_output != (node.name in integers):
                crossing.append(sizes.elements[name_of(value)])
                rounded.add(value)
        yield node, work._replace(crossings=sum(crossing))


def work_of_layer(layer: Layer, sizes: Sizes) -> Work:
    is_depthwise = layer.groups > 1 and layer.weight is not None and layer.weight_shape[1] == 1
    macs = sizes.macs[layer.name]
    return Work(
        dense_macs=0 if is_depthwise else macs,
        depthwise_macs=macs if is_depthwise else 0,
        weights=size_of(layer.weight) if layer.weight and macs else 0,
        results=sizes.elements[name_of(layer.output)],
        layers=bool(macs),
    )


def _integers_held(model: ir.Model, plan: Plan, sizes: Sizes) -> list[int]:
    """Return, before each node, the integers that kernels have made and others are yet to read."""
    places = {node: place for place, node in enumerate(model.graph.all_nodes())}
    values, changes = values_by_name(model), [0] * (len(places) + 1)
    for name in (name for name, x in plan.activations.items() if x.is_kernel_output):
        if (maker := values[name].producer()) and (readers := values[name].consumers()):
            changes[places[maker] + 1] += sizes.elements[name]
            changes[max(map(places.__getitem__, readers)) + 1] -= sizes.elements[name]
    return list(accumulate(changes[:-1]))
