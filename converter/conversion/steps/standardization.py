"""Columns of unlike scale, such as an age, an income and a year, under one range and one scale.

Their scaler is folded into the first product. It is taken out again: each column loses its mean and
is multiplied by the size of its weights, which leaves those alike.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.variance import ChannelVariance
from onnxq.conversion.draft import Draft, Step, misfit
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.condition.center_channels import CenterChannels
from onnxq.passes.condition.smooth_channels import SmoothChannels
from onnxq.passes.core.channel_groups import input_channels, is_rescalable
from onnxq.passes.core.graph import (
    Array,
    fed_inputs,
    is_float32,
    is_op,
    name_of,
    rank_of,
    reachable,
)
from onnxq.passes.core.layers import Layer, is_layer, layers_of
from onnxq.passes.core.plan import Standardization

# Smoothing and centering gain up to about this much with one node, where this takes two.
_LEAST_GAIN_DB = 12.0
# That of a column which no weight reads, and which so vanishes.
_LEAST_GAIN = 1e-18
_UNLIKE_SIZES = 2**8


def _choose(draft: Draft) -> None:
    model, plan = draft.model, draft.plan
    columns = set(reachable(fed_inputs(model), _unweighted_results))
    readers: dict[tuple[str, object], list[Layer]] = defaultdict(list)
    for name, layer in layers_of(model).items():
        if plan.layers[name].weight_format and _can_take(layer) and layer.inputs[0] in columns:
            readers[name_of(layer.inputs[0]), layer.node.graph].append(layer)
    if not readers:
        return
    tables = [name_of(x) for x in fed_inputs(model) if is_float32(x) and rank_of(x) == 2]
    watched = [*tables, *(name for name, _ in readers)]
    seen = Statistics(variances={(name, -1): ChannelVariance(-1) for name in watched})
    draft.observer.profile(model, seen)
    for (name, _), layers in readers.items():
        matrix = np.concatenate([layer.read_matrix()[0] for layer in layers], dtype=np.float64)
        reach, found = np.square(matrix).mean(0), seen.variances[name, -1]
        if not found.is_usable:
            continue
        after = _noise(np.ones_like(reach), reach * found.variance)
        if _noise(reach, found.energy) > after * 10 ** (_LEAST_GAIN_DB / 10) > 0:
            numbers = map(_listed, (found.mean, np.maximum(np.sqrt(reach), _LEAST_GAIN)))
            plan.standardizations.append(Standardization([x.name for x in layers], *numbers))
    if any(_are_unlike(seen.variances[name, -1]) for name in tables):
        _prefer_dynamic_ranges(draft)


def _are_unlike(columns: ChannelVariance) -> bool:
    """Tell whether one column would vanish in the 8-bit range of another."""
    if not columns.is_usable:
        return False
    sizes = np.sqrt(columns.energy[columns.variance > 0])
    return bool(sizes.max() > _UNLIKE_SIZES * sizes.min())


def _prefer_dynamic_ranges(draft: Draft) -> None:
    """Amounts have long tails, which a range from a hundred rows would clip in every layer."""
    scheme = draft.scheme
    is_free = scheme.config.activations == "auto" and not scheme.needs_static_ranges
    if is_free and scheme.dynamic_layers:
        draft.scheme = replace(scheme, config=scheme.config.but(activations="dynamic"))


def _apply(draft: Draft) -> None:
    for entry in draft.plan.standardizations:
        known = layers_of(draft.model)
        layers = [known[name] for name in entry.layers if name in known and _can_take(known[name])]
        sides = {(x.inputs[0], x.node.graph, input_channels(x)) for x in layers}
        widths = {len(entry.offsets), len(entry.gains), *(side[-1] for side in sides)}
        if len(layers) < len(entry.layers) or len(sides) > 1 or len(widths) > 1:
            raise misfit("offsets and gains", entry.layers)
        names, (offsets, gains) = tuple(entry.layers), np.array([entry.offsets, entry.gains], "f")
        draft.edit(CenterChannels({names: offsets}), SmoothChannels({names: 1 / gains}, {}))


def _is_wanted(scheme: Scheme) -> bool:
    """A target without floats quantizes the columns before anything can be done about them."""
    is_on = scheme.steps.centering and scheme.steps.smoothing and not scheme.decodes
    return is_on and scheme.has_real_data and scheme.has_floats and not scheme.is_cast


STANDARDIZATION = Step(_choose, _is_wanted, change=_apply)


def _can_take(layer: Layer) -> bool:
    return layer.is_product and is_rescalable(layer)


def _unweighted_results(value: ir.Value) -> list[ir.Value]:
    """An index or a size passes on none of its values."""
    readers = (x for x, index in value.uses() if not (index and is_op(x, "Gather")))
    readers = (x for x in readers if not (is_layer(x) or is_op(x, "Shape", "Size")))
    return [result for node in readers for result in node.outputs]


def _noise(reach: Array, energy: Array) -> float:
    """The largest weights set the step for all, and so does the largest column."""
    return float(reach.max() * energy.sum() + energy.max() * reach.sum())


def _listed(values: Array) -> list[float]:
    """Return the fewest digits that give the same float32."""
    return [float(str(value)) for value in values.astype(np.float32)]
