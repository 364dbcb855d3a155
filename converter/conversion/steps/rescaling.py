"""Putting a plan's channel factors into the float model."""

from collections.abc import Mapping

from onnxq.conversion.draft import Draft, misfit
from onnxq.passes.condition.equalize_channels import EqualizeChannels
from onnxq.passes.condition.smooth_channels import SmoothChannels
from onnxq.passes.core.channel_groups import ChannelGroup, input_channels, is_rescalable
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.metadata import Rescaling, factors_of
from onnxq.passes.core.plan import ChannelFactors


def apply_factors(draft: Draft) -> None:
    layers, groups, inputs, outputs = layers_of(draft.model), {}, {}, {}
    for entry in draft.plan.channel_factors:
        if not _fits(entry, layers):
            raise misfit(f"{entry.kind} channel factors", entry.layers)
        first, factors = entry.layers[0], factors_of(entry.exponents)
        if entry.kind == "group":
            group = ChannelGroup.before(layers[first])
            groups[first] = factors
            tensors = [name_of(value) for value in group.tensors]
            draft.rescalings.append(Rescaling(tensors, group.axis, entry.exponents))
        elif entry.kind == "input":
            inputs[tuple(entry.layers)] = factors
        else:
            outputs[first] = factors
    if draft.plan.channel_factors:
        draft.edit(EqualizeChannels(groups), SmoothChannels(inputs, outputs))


def _fits(entry: ChannelFactors, layers: Mapping[str, Layer]) -> bool:
    """A plan may have been edited by hand."""
    if not all(name in layers and is_rescalable(layers[name]) for name in entry.layers):
        return False
    first, *others = (layers[name] for name in entry.layers)
    if entry.kind == "output":
        return first.bias_slot is not None and len(entry.exponents) == first.output_channels
    if entry.kind == "group":
        is_whole = ChannelGroup.before(first).is_closed
    else:
        is_whole = all(other.inputs[0] is first.inputs[0] for other in others)
    return is_whole and len(entry.exponents) == input_channels(first)
