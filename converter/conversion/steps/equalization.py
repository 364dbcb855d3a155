"""Choosing where a float model's channels are evened out, so that it quantizes well."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import ChannelProfile
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.activations import plan_activations
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.planning.sizes import Sizes
from onnxq.conversion.steps.channel_noise import Choice, Reader, Rounded, choose_factors
from onnxq.conversion.steps.rescaling import apply_factors
from onnxq.passes.core.channel_groups import (
    ChannelGroup,
    channel_axis,
    input_channels,
    is_rescalable,
)
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.gates import reach_of
from onnxq.passes.core.graph import is_constant, is_op, name_of, operand
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.metadata import factors_of
from onnxq.passes.core.plan import ChannelFactors, Plan
from onnxq.passes.core.precisions import INTEGER_PRECISIONS

# A Mul costs time at every run, and folded factors cost nothing.
_LEAST_GAIN_DB = {"group": 0.25, "input": 1.5, "output": 3.0}
_LEAST_GATED_GAIN_DB = 2.5
# Factors line up the peaks of the samples that they see. Ranges from only those would be too tight
# for any other, so calibration keeps some of its samples from them.
_PROFILED_SHARE = 0.5
_FLOOR_HEADROOM = 1.1
# Their Muls may write this share of what all integer kernels do. A few values take no time at all.
_RESTORED_SHARE, _FREE_ELEMENTS = 0.08, 100_000
# So few rows understate each channel's peak, and a static range would clip the stretched ones.
_FEW_ROWS, _LEAST_GAIN_ON_FEW_DB = 256, 5.0
# GPTQ cancels about this much of the weights' rounding noise.
_NOISE_AFTER_GPTQ = 0.3


@dataclass(frozen=True, eq=False)
class Site:
    """Tensors that share their factors: a closed group, or one beside a Mul yet to be added."""

    kind: Literal["group", "input", "output"]
    axis: int
    tensors: list[str]
    readers: list[Layer]
    sources: list[Layer] = field(default_factory=list)
    floors: dict[str, float] = field(default_factory=dict)
    """By the input of each gate, the value below which that is shut."""


def _find_sites(
    model: ir.Model, plan: Plan, excluded: Collection[str], scheme: Scheme
) -> list[Site]:
    steps = scheme.steps
    layers = [
        layer
        for name, layer in layers_of(model).items()
        if plan.layers[name].precision in INTEGER_PRECISIONS and is_rescalable(layer)
        if name not in excluded
    ]
    sites = list(_groups(layers, plan, excluded)) if steps.equalization else []
    if steps.smoothing:
        taken = {name for site in sites for name in site.tensors}
        loose = [*_inputs(layers, plan), *_outputs(layers, plan)]
        sites += [site for site in loose if site.tensors[0] not in taken]
    return sites


def _groups(layers: list[Layer], plan: Plan, excluded: Collection[str]) -> Iterator[Site]:
    """A gate that runs in float leaves room for smoothing, which serves it better."""
    seen: set[ir.Value] = set()
    integer_nodes = set(plan.integer_nodes)
    for layer in layers:
        if layer.inputs[0] in seen:
            continue
        group = ChannelGroup.before(layer)
        seen.update(group.tensors)
        edited = [x.node for x in (*group.sources, *group.sinks)] + [n for n, _ in group.constants]
        is_fit = group.is_closed and integer_nodes.issuperset(map(name_of, group.gates))
        if is_fit and not any(node.name in excluded for node in edited):
            floors = {name_of(operand(gate, 0)): reach_of(gate)[0] for gate in group.gates}
            names = [name_of(value) for value in group.tensors]
            yield Site("group", group.axis, names, group.sinks, group.sources, floors)


def _inputs(layers: list[Layer], plan: Plan) -> Iterator[Site]:
    """Inputs that arrive as floats. A Mul between two integer kernels would break their chain."""
    readers: dict[tuple[str, int, int], list[Layer]] = defaultdict(list)
    for layer in layers:
        source = layer.inputs[0]
        activation = plan.activations.get(name_of(source))
        if activation and not activation.is_kernel_output and not is_constant(source):
            readers[name_of(source), layer.channel_axis, id(layer.node.graph)].append(layer)
    for (name, _, _), together in readers.items():
        yield Site("input", channel_axis(together[0]), [name], together)


def _outputs(layers: list[Layer], plan: Plan) -> Iterator[Site]:
    """Results of convolutions that only float nodes read."""
    integer_nodes = {*plan.integer_nodes, *plan.layers}
    for layer in layers:
        activation = plan.activations.get(name_of(layer.output))
        is_quantized = activation is not None and activation.is_kernel_output
        is_widened = not any(node.name in integer_nodes for node in layer.output.consumers())
        if is_op(layer.node, "Conv") and layer.bias_slot and is_quantized and is_widened:
            yield Site("output", 1, [name_of(layer.output)], [], [layer])


def factors_at_gates(draft: Draft) -> list[ChannelFactors]:
    """Return made-up factors wherever real ones would add a Mul between integer kernels."""
    plan_activations(draft.model, draft.plan, draft.scheme)
    sites = (x for x in _sites_of(draft) if x.floors)
    channels = ((x, input_channels(x.readers[0])) for x in sites)
    return [
        ChannelFactors(site.kind, [x.name for x in site.readers], [-(n % 2) for n in range(count)])
        for site, count in channels
    ]


def _sites_of(draft: Draft) -> list[Site]:
    # Factors would make tied weights differ, and each would then be stored.
    kept = {name_of(node) for value in draft.ties for node in value.consumers()}
    # A layer that is only promoted still has quantized neighbours, which need the factors.
    kept.update(draft.excluded if draft.scheme.has_floats else (), draft.unconditioned())
    return _find_sites(draft.model, draft.plan, kept, draft.scheme)


def choose_factors_on(share: float, draft: Draft) -> None:
    """Profile the channels that the plan quantizes, and keep the factors that are worth having."""
    model, plan, scheme, observer = draft.model, draft.plan, draft.scheme, draft.observer
    plan_activations(model, plan, scheme)
    sites, seen = _sites_of(draft), Statistics()
    for site in sites:
        read = {layer.inputs[0].name for layer in site.readers}
        for name in site.tensors:
            if name in plan.activations or name in read:
                seen.profiles[name, site.axis] = ChannelProfile(site.axis)
    observer.spread(max(int(share * len(observer.batches)), 2)).profile(model, seen)

    weight_noise = _NOISE_AFTER_GPTQ if scheme.steps.gptq else 1.0
    choices = {
        site: choice
        for site in sites
        if (choice := _choose(site, plan, seen, weight_noise))
        and choice.gain_db >= _least_gain_db(site, plan, seen)
    }
    # The cost rule has counted every such Mul in the price of the integer layers that it left.
    is_unpriced = scheme.rates or not scheme.target.kernels.rates
    too_expensive = set() if is_unpriced else _too_expensive(choices, plan, draft.sizes)
    for site, choice in (item for item in choices.items() if item[0] not in too_expensive):
        layers = [layer.name for layer in site.readers or site.sources]
        plan.channel_factors.append(ChannelFactors(site.kind, layers, choice.exponents))
        for name in site.floors:
            depths = seen.profiles[name, site.axis].depths / factors_of(choice.exponents)
            plan.floors[name] = -_FLOOR_HEADROOM * float(depths.max())


EQUALIZATION = Step(
    partial(choose_factors_on, _PROFILED_SHARE),
    lambda x: x.is_integer and x.has_data,
    change=apply_factors,
)


def _too_expensive(choices: Mapping[Site, Choice], plan: Plan, sizes: Sizes) -> set[Site]:
    """A gate needs a Mul to restore its input. Only those that gain most for it are kept."""
    prices = {x: sum(sizes.elements[name] for name in x.floors) for x in choices if x.floors}
    written = (name for name, activation in plan.activations.items() if activation.is_kernel_output)
    left = max(_RESTORED_SHARE * sum(sizes.elements[name] for name in written), _FREE_ELEMENTS)
    refused = set()
    for site in sorted(prices, key=lambda x: prices[x] / (10 ** (choices[x].gain_db / 10) - 1)):
        if prices[site] <= left:
            left -= prices[site]
        else:
            refused.add(site)
    return refused


def _least_gain_db(site: Site, plan: Plan, seen: Statistics) -> float:
    rows = [
        seen.profiles[name, site.axis].count
        for name in site.tensors
        if (activation := plan.activations.get(name)) and not activation.is_dynamic
    ]
    if rows and max(rows) < _FEW_ROWS:
        return _LEAST_GAIN_ON_FEW_DB
    return _LEAST_GATED_GAIN_DB if site.floors else _LEAST_GAIN_DB[site.kind]


def _choose(site: Site, plan: Plan, seen: Statistics, weight_noise: float) -> Choice | None:
    profiles = {n: p for n in site.tensors if (p := seen.profiles.get((n, site.axis)))}
    if not all(profile.is_usable for profile in profiles.values()):
        return None
    for name, floor in site.floors.items():
        profiles[name].depths = np.minimum(profiles[name].depths, -floor)
    with np.errstate(all="ignore"):
        readers = [
            Reader(layer, profiles[name_of(layer.inputs[0])], weight_noise)
            for layer in site.readers
        ]
        activations = ((profile, plan.activations.get(name)) for name, profile in profiles.items())
        rounded = [
            Rounded(profile, how.is_dynamic, 2 ** FORMATS[how.format].onnx_type.bitwidth - 1)
            for profile, how in activations
            if how
        ]
        return choose_factors(rounded, readers, as_integers=bool(site.floors))
