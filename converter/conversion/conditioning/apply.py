"""Putting a plan's channel factors and offsets into the float model."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxq.conversion.conditioning.centering import can_be_centered
from onnxq.passes.condition.center_channels import CenterChannels
from onnxq.passes.condition.equalize_channels import EqualizeChannels
from onnxq.passes.condition.smooth_channels import SmoothChannels
from onnxq.passes.core.channel_groups import ChannelGroup, input_channels, is_rescalable
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.metadata import Rescaling, factors_of
from onnxq.passes.core.plan import ChannelFactors, Plan


def apply_channel_factors(model: ir.Model, plan: Plan) -> list[Rescaling]:
    """Edit `model`, and return the tensors that now hold rescaled values."""
    layers = layers_of(model)
    groups, inputs, outputs, rescalings = {}, {}, {}, []
    for entry in plan.channel_factors:
        if not _fits(entry, layers):
            raise _misfit(f"{entry.kind} channel factors", entry.layers)
        first, factors = entry.layers[0], factors_of(entry.exponents)
        if entry.kind == "group":
            group = ChannelGroup.before(layers[first])
            groups[first] = factors
            tensors = [name_of(value) for value in group.tensors]
            rescalings.append(Rescaling(tensors, group.axis, entry.exponents))
        elif entry.kind == "input":
            inputs[tuple(entry.layers)] = factors
        else:
            outputs[first] = factors
    run_passes(model, EqualizeChannels(groups), SmoothChannels(inputs, outputs))
    for step, is_group in (("equalization", True), ("smoothing", False)):
        entries = (x for x in plan.channel_factors if (x.kind == "group") == is_group)
        plan.record_step(step, [name for entry in entries for name in entry.layers])
    return rescalings


def apply_channel_offsets(model: ir.Model, plan: Plan) -> None:
    layers, offsets = layers_of(model), {}
    for entry in plan.channel_offsets:
        readers = [layers[n] for n in entry.layers if n in layers and can_be_centered(layers[n])]
        sides = {(x.inputs[0], x.node.graph, input_channels(x)) for x in readers}
        if len(readers) < len(entry.layers) or [side[-1] for side in sides] != [len(entry.offsets)]:
            raise _misfit("channel offsets", entry.layers)
        offsets[tuple(entry.layers)] = np.array(entry.offsets, np.float16).astype(np.float32)
        plan.record_step("centering", entry.layers)
    if offsets:
        run_passes(model, CenterChannels(offsets))


def _misfit(what: str, layers: list[str]) -> OnnxqError:
    return OnnxqError(
        f"The plan's {what} for {', '.join(layers)} do not fit the model. "
        "Restore that entry, or save the plan again."
    )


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
