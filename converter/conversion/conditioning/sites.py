"""Where an int8 model's channels can be evened out."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir

from onnxq.passes.core.channel_groups import ChannelGroup, channel_axis, is_rescalable
from onnxq.passes.core.graph import is_constant, is_op, name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import INTEGER_PRECISIONS


@dataclass(frozen=True)
class Site:
    """Tensors that share their factors: a closed group, or one beside a Mul yet to be added."""

    kind: Literal["group", "input", "output"]
    axis: int
    tensors: list[str]
    readers: list[Layer]
    sources: list[Layer] = field(default_factory=list)
    ceilings: dict[str, float] = field(default_factory=dict)


def find_sites(
    model: ir.Model, plan: Plan, excluded: Collection[str], steps: Collection[str]
) -> list[Site]:
    layers = [
        layer
        for name, layer in layers_of(model).items()
        if plan.layers[name].precision in INTEGER_PRECISIONS and is_rescalable(layer)
    ]
    sites = list(_groups(layers, excluded)) if "equalization" in steps else []
    if "smoothing" in steps:
        taken = {name for site in sites for name in site.tensors}
        loose = [*_inputs(layers, plan), *_outputs(layers, plan)]
        sites += [site for site in loose if site.tensors[0] not in taken]
    return sites


def _groups(layers: list[Layer], excluded: Collection[str]) -> Iterator[Site]:
    seen: set[ir.Value] = set()
    for layer in layers:
        if layer.inputs[0] in seen:
            continue
        group = ChannelGroup.before(layer)
        seen.update(group.tensors)
        edited = [x.node for x in (*group.sources, *group.sinks)] + [n for n, _ in group.constants]
        if group.is_closed and not any(node.name in excluded for node in edited):
            ceilings = {name_of(value): top for value, top in group.ceilings.items()}
            names = [name_of(value) for value in group.tensors]
            yield Site("group", group.axis, names, group.sinks, group.sources, ceilings)


def _inputs(layers: list[Layer], plan: Plan) -> Iterator[Site]:
    """Inputs that arrive as floats. A Mul between two integer kernels would break their chain."""
    readers: dict[tuple[str, int, int], list[Layer]] = defaultdict(list)
    for layer in layers:
        source = layer.inputs[0]
        rounding = plan.activations.get(name_of(source))
        if rounding and not rounding.is_kernel_output and not is_constant(source):
            readers[name_of(source), layer.channel_axis, id(layer.node.graph)].append(layer)
    for (name, _, _), together in readers.items():
        yield Site("input", channel_axis(together[0]), [name], together)


def _outputs(layers: list[Layer], plan: Plan) -> Iterator[Site]:
    """Results of convolutions that only float nodes read."""
    integer_nodes = {*plan.integer_nodes, *plan.layers}
    for layer in layers:
        rounding = plan.activations.get(name_of(layer.output))
        is_rounded = rounding is not None and rounding.is_kernel_output
        is_widened = not any(node.name in integer_nodes for node in layer.output.consumers())
        if is_op(layer.node, "Conv") and layer.bias_slot and is_rounded and is_widened:
            yield Site("output", 1, [name_of(layer.output)], [], [layer])
