"""Spending bytes on the weights where they buy most."""

import heapq
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxq.conversion.budgeting.probing import noise_of_layers
from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.weights import WeightFitter
from onnxq.conversion.planning.revision import promote
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.plan import Plan, Reason
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.shapes import fitting_block_size

# Twice the block has a larger peak, and 0.9 dB more noise. A channel counts as so long a block.
_NOISE_OF_BLOCKS, _WHOLE_CHANNEL = 0.3, 1024
_BLOCK_SIZES = (16, 32, 64, 128)
# In smaller blocks a token takes as long as at 8 bits. So a decoder gets them only with room for so
# many bits a weight that 8-bit layers would slow it anyway.
_SHORTEST_FAST_BLOCK, _FAST_BITS = 32, 5.5


class Form(NamedTuple):
    """A way to store a weight."""

    precision: str
    block_size: int | None
    bits: float
    """For each weight, with its share of the scales."""
    noise: float
    """Relative to the other forms."""


@dataclass(frozen=True, eq=False)
class Weight:
    layers: list[str]
    count: int
    forms: list[Form]
    """The first is the plan's."""


Choice = dict[Weight, Form]


def weights_to_allocate(draft: Draft, *, is_free: bool) -> list[Weight]:
    """Each may take 8 bits. One that `is_free` may also take other blocks, or a float type."""
    fitter, weights = WeightFitter(draft.model, draft.plan, draft.scheme, draft.ties), []
    count = sum(math.prod(sides[0][0].weight_shape) for sides in fitter.wanted.values())
    is_fast = draft.scheme.decodes and 8 * (draft.scheme.config.max_size or 0) < _FAST_BITS * count
    sizes = [x for x in _BLOCK_SIZES if x >= _SHORTEST_FAST_BLOCK or not is_fast]
    for sides in fitter.wanted.values():
        layers = [layer for side in sides for layer in side]
        forms = _narrow_forms(draft, layers[0], sizes * is_free)
        # The look-ups in a table would keep a copy of their own.
        forms += _float_forms(draft.scheme) * (is_free and not fitter.is_table(layers[0]))
        weights.append(Weight([x.name for x in layers], math.prod(layers[0].weight_shape), forms))
    return weights


def noise_of_weights(draft: Draft, weights: Sequence[Weight]) -> dict[Weight, float]:
    """That of each in the plan's form. One that cannot be probed counts as a usual one."""
    found = noise_of_layers(draft)
    known = {
        x: sum(found.get(name, 0) for name in x.layers) for x in weights if found.keys() & x.layers
    }
    usual = statistics.median(known.values()) if known else 1
    return {weight: max(known.get(weight, usual), 1e-30) for weight in weights}


def bytes_of(choice: Choice) -> float:
    return sum(weight.count * form.bits / 8 for weight, form in choice.items())


def allocate(start: Choice, noise: dict[Weight, float], most_bytes: float) -> Choice:
    """Widen one weight after another, by the noise that a byte saves."""
    weights, choice, left = [*start], dict(start), most_bytes - bytes_of(start)
    offers: list[tuple[float, int, float, Form, Form]] = []

    def offer(index: int) -> None:
        weight, own = weights[index], choice[weights[index]]
        for form in (x for x in weight.forms if x.bits > own.bits):
            cost = weight.count * (form.bits - own.bits) / 8
            gain = noise[weight] * (own.noise - form.noise) / weight.forms[0].noise / cost
            heapq.heappush(offers, (-gain, index, cost, own, form))

    for index in range(len(weights)):
        offer(index)
    while offers:
        _, index, cost, own, form = heapq.heappop(offers)
        if choice[weights[index]] is own and cost <= left:
            choice[weights[index]], left = form, left - cost
            offer(index)
    return choice


def apply_choice(choice: Choice, reason: Reason, plan: Plan) -> None:
    for weight, form in choice.items():
        if form is weight.forms[0]:
            continue
        for entry in (plan.layers[name] for name in weight.layers):
            if form.block_size:
                entry.block_size = form.block_size
            elif form.precision in FLOAT_TYPES:
                entry.change_to(form.precision, reason)
            else:
                promote(entry, reason)


def _narrow_forms(draft: Draft, layer: Layer, block_sizes: list[int]) -> list[Form]:
    scheme, entry = draft.scheme, draft.plan.layers[layer.name]
    name, axis = str(entry.weight_format), layer.summed_axis
    forms = [_form(entry.precision, name, entry.block_size)]
    if entry.block_size and scheme.may_promote_layers:
        wider = PRECISIONS[PRECISIONS[entry.precision].alternatives[0]]
        if not scheme.target.obstacle(layer.node, wider.name):
            forms.append(_form(wider.name, str(wider.weights), None))
    if entry.block_size and not scheme.config.block_size and axis is not None:
        forms += (
            _form(entry.precision, name, size)
            for size in block_sizes
            if size != entry.block_size and layer.weight_shape[axis] % size == 0
            if fitting_block_size(layer, size, scheme.target.support, name) == size
        )
    return forms


def _float_forms(scheme: Scheme) -> list[Form]:
    if scheme.config.full_integer or not scheme.has_floats:
        return []
    wide = FLOAT_TYPES[scheme.half_type or scheme.fallback]
    return [Form(wide.name, None, wide.onnx_type.bitwidth, 0)]


def _form(precision: str, weight_format: str, block_size: int | None) -> Form:
    grid = FORMATS[weight_format]
    beside = (8 if grid.scale_type else 16) + grid.bits * (not grid.is_symmetric)
    noise = 4**-grid.bits * (block_size or _WHOLE_CHANNEL) ** _NOISE_OF_BLOCKS
    return Form(precision, block_size, grid.bits + beside / (block_size or math.inf), noise)
