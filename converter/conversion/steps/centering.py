"""Choosing the products whose input is worth centering.

A float grid's error grows with the value, and a weight's error with what it multiplies. So a large
mean in a channel costs accuracy, although it carries no information.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import ChannelProfile
from onnxq.conversion.draft import Draft, Step, misfit
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.condition.center_channels import CenterChannels
from onnxq.passes.core.channel_groups import input_channels
from onnxq.passes.core.graph import is_constant, name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import ChannelOffsets, Plan

_FEWEST_ROWS = 16
# A Sub before a QuantizeLinear joins its kernel. Elsewhere it is a pass over the tensor.
_LEAST_GAIN_DB, _LEAST_GAIN_ALONE_DB = 0.5, 6.0
# A result this much louder than its terms hardly shows their rounding.
_LOUD_RESULT = 10.0
_LARGEST_OFFSET = float(np.finfo(np.float16).max)


def _choose_offsets(draft: Draft) -> None:
    model, plan, kept = draft.model, draft.plan, draft.unconditioned()
    readers: dict[tuple[ir.Value, object], list[Layer]] = defaultdict(list)
    for name, layer in layers_of(model).items():
        if plan.layers[name].weight_format and _can_be_centered(layer) and name not in kept:
            readers[layer.inputs[0], layer.node.graph].append(layer)
    ends = (v for layers in readers.values() for x in layers for v in (x.inputs[0], x.output))
    seen = Statistics(token_profiles={name_of(value): ChannelProfile(-1) for value in ends})
    draft.observer.profile(model, seen)
    chosen = plan.channel_offsets
    for (source, _), layers in readers.items():
        profile = seen.token_profiles[name_of(source)]
        if profile.is_usable and profile.count >= _FEWEST_ROWS and _gains(layers, plan, seen):
            # As float16, which a file and a 16-bit node both hold exactly.
            means = np.clip(profile.mean, -_LARGEST_OFFSET, _LARGEST_OFFSET).astype(np.float16)
            chosen.append(ChannelOffsets([x.name for x in layers], [float(str(m)) for m in means]))


def _apply_offsets(draft: Draft) -> None:
    layers, offsets = layers_of(draft.model), {}
    for entry in draft.plan.channel_offsets:
        readers = [layers[n] for n in entry.layers if n in layers and _can_be_centered(layers[n])]
        sides = {(x.inputs[0], x.node.graph, input_channels(x)) for x in readers}
        if len(readers) < len(entry.layers) or [side[-1] for side in sides] != [len(entry.offsets)]:
            raise misfit("channel offsets", entry.layers)
        offsets[tuple(entry.layers)] = np.array(entry.offsets, np.float16).astype(np.float32)
    if offsets:
        draft.edit(CenterChannels(offsets))


def _is_wanted(scheme: Scheme) -> bool:
    """Sequential fitting keeps the error of 4-bit weights away from a mean by itself."""
    is_needless = scheme.block_size and scheme.steps.gptq and not scheme.activation_format
    return scheme.steps.centering and scheme.has_data and not (scheme.is_integer or is_needless)


CENTERING = Step(_choose_offsets, _is_wanted, change=_apply_offsets)


def _can_be_centered(layer: Layer) -> bool:
    """A convolution's zero padding would no longer be zero."""
    return layer.is_product and layer.is_linear_map and not is_constant(layer.inputs[0])


def _gains(layers: list[Layer], plan: Plan, seen: Statistics) -> bool:
    profile = seen.token_profiles[name_of(layers[0].inputs[0])]
    matrices = (x.read_matrix()[0] for x in layers if x.weight)
    reach = sum(np.einsum("oc,oc->c", matrix, matrix).astype(np.float64) for matrix in matrices)
    # On other samples, the measured mean is off by its own error.
    variance = (profile.energy - profile.mean**2) * (profile.count + 1) / (profile.count - 1)
    before, after = float(np.sum(reach * profile.energy)), float(np.sum(reach * variance))
    if not plan.layers[layers[0].name].quantizes_inputs:
        return before > after * 10 ** (_LEAST_GAIN_ALONE_DB / 10)
    results = [seen.token_profiles[name_of(layer.output)] for layer in layers]
    signal = sum(float(result.energy.sum()) for result in results if result.is_usable)
    return before > after * 10 ** (_LEAST_GAIN_DB / 10) and signal < _LOUD_RESULT * before
