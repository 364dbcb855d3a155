"""Quantizing every weight that the plan names, and correcting the biases for it."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.moments import MomentStore, Sums
from onnxq.conversion.fitting.correction import Correction
from onnxq.conversion.fitting.gptq import Spread
from onnxq.conversion.fitting.rounder import Hessian, Rounder
from onnxq.conversion.fitting.saturation import Neighbours
from onnxq.conversion.fitting.scales import least_scale, parameters_for
from onnxq.conversion.planning.scheme import Scheme
from onnxq.io import progress
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import Array, array_of, is_op, name_of
from onnxq.passes.core.layers import Layer, is_layer, layers_of
from onnxq.passes.core.operands import BIASED_OPS
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.core.weights import Tie, Ties
from onnxq.passes.quantize.narrow_constants import Narrow
from onnxq.runtime.cores import workers

# Half of int32, which leaves the accumulator room for the products.
_LARGEST_BIAS_STEPS = 2**30
# Past this share of its channels' energy, a tied weight is worth storing twice.
_MOST_SHARED_NOISE = 10**-2.7


@dataclass
class Fitted:
    """The tensors that travel beside a plan. Those of layers go by the layer's name."""

    weights: dict[str, FittedWeight] = field(default_factory=dict)
    bias_shifts: dict[str, Array] = field(default_factory=dict)
    rounded_by_gptq: list[str] = field(default_factory=list)
    tables: dict[str, FittedWeight] = field(default_factory=dict)
    """The embedding tables that are tied to a layer, by tensor."""
    others: dict[str, Narrow] = field(default_factory=dict)
    """The plan's other weights, by tensor."""
    has_ties: bool = False
    parts: dict[Hashable, list["Fitted"]] = field(default_factory=dict)
    """What became of each weight, by all in the plan that has a say in that."""

    def of(self, parts: Container[str]) -> "Fitted":
        """Return those of some layers and other weights."""
        return replace(
            self,
            weights={name: x for name, x in self.weights.items() if name in parts},
            bias_shifts={name: x for name, x in self.bias_shifts.items() if name in parts},
            others={name: x for name, x in self.others.items() if name in parts},
        )


Sides = list[list[Layer]]
"""The layers of one weight. Those of a side have their output channels on one of its axes."""
MomentsOf = Callable[[str], Sums | None]


def fit_weights(
    model: ir.Model, plan: Plan, scheme: Scheme, moments: MomentStore, ties: Ties, earlier: Fitted
) -> Fitted:
    """Quantize each weight once, however many layers share it."""
    fitter = WeightFitter(model, plan, scheme, ties)
    wanted = fitter.wanted
    parts, new = dict(earlier.parts), [key for key in wanted if key not in earlier.parts]
    with workers() as pool:
        results = pool.map(lambda key: fitter.fit(wanted[key], moments.of), new)
        parts |= zip(new, progress.track(results, "Quantizing weights", len(new)), strict=True)
    fitted = Fitted(has_ties=bool(ties), parts={key: parts[key] for key in wanted})
    for part in chain.from_iterable(fitted.parts.values()):
        fitted.weights |= part.weights
        fitted.bias_shifts |= part.bias_shifts
        fitted.rounded_by_gptq += part.rounded_by_gptq
    return fitted


class WeightFitter:
    def __init__(self, model: ir.Model, plan: Plan, scheme: Scheme, ties: Ties) -> None:
        self._plan, self._scheme, self._ties = plan, scheme, ties
        self._half_nodes = set(plan.half_nodes)
        # The key and the fit both need it, and it reads the whole weight.
        self._bias_floor = cache(partial(_bias_floor, plan, scheme))
        sharing: dict[ir.Value, dict[object, list[Layer]]] = defaultdict(lambda: defaultdict(list))
        for name, layer in layers_of(model).items():
            if (entry := plan.layers.get(name)) and entry.weight_format and layer.weight:
                tie, axis = ties.get(layer.weight, Tie(layer.weight)), layer.weight_axis
                kind = "MatMul" if layer.is_product and layer.weight in ties else layer.node.op_type
                axis = 1 - axis if tie.is_transposed and axis is not None else axis
                sharing[tie.source][kind, axis, layer.groups, entry.block_size].append(layer)
        self.wanted = {self._key_of(x): x for x in ([*x.values()] for x in sharing.values())}
        """Each weight to be quantized, by its key in `Fitted.parts`."""
        uses = ((tie.source, *use) for value, tie in ties.items() for use in value.uses())
        self._tables = {source for source, node, at in uses if not (is_layer(node) and at == 1)}

    def is_table(self, layer: Layer) -> bool:
        """Tell whether other nodes than layers read its weight too."""
        return layer.weight in self._ties and self._ties[layer.weight].source in self._tables

    def _key_of(self, sides: Sides) -> Hashable:
        """Return all that `fit` takes from the plan, and the steps, which a trial may drop."""
        entries = ((x, self._plan.layers[x.name]) for layers in sides for x in layers)
        return self._scheme.steps, *(
            (
                *(x.name, x.weight_format, x.block_size, x.quantizes_inputs),
                *(x.name in self._half_nodes, self._bias_floor(layer).tobytes()),
            )
            for layer, x in entries
        )

    def fit(
        self,
        sides: Sides,
        moments_of: MomentsOf,
        correction: Correction | None = None,
        spread: Spread = map,
    ) -> list[Fitted]:
        """A table takes no `correction`, which would change what is looked up in it."""
        is_tied = len(sides) > 1 and sides[0][0].weight in self._ties
        if common := self._common_scale(sides) if is_tied else None:
            fixed = self._scheme.weight_scale or common
            return [self._fit(layers, moments_of, fixed, may_use_gptq=False) for layers in sides]
        correction = None if self.is_table(sides[0][0]) else correction
        fixed_scale = self._scheme.weight_scale
        return [self._fit(x, moments_of, fixed_scale, correction, spread) for x in sides]

    def _common_scale(self, sides: Sides) -> float | None:
        """Only one scale for the whole weight suits every side. It must spare quiet channels."""
        layers = [layer for side in sides for layer in side]
        entries = [self._plan.layers[layer.name] for layer in layers]
        if any(entry.block_size for entry in entries):
            return None
        grid, floor, faintness = FORMATS[str(entries[0].weight_format)], 0.0, 0.0
        for layer in layers:
            matrix = layer.read_matrix()
            floor = max(floor, float(self._least_scales([layer], matrix).max()))
            energy = np.square(matrix, dtype=np.float64).mean(-1)
            faintness = max(faintness, float(np.sum(1 / energy[energy > 0]) / energy.size))
        is_half = any(layer.name in self._half_nodes for layer in layers)
        scale, _ = parameters_for(matrix.min(), matrix.max(), grid, is_half=is_half, floor=floor)
        is_fine = grid.is_float or scale**2 / 12 * faintness <= _MOST_SHARED_NOISE
        return float(scale) if is_fine else None

    def _fit(
        self,
        layers: list[Layer],
        moments_of: MomentsOf,
        fixed_scale: float | None,
        correction: Correction | None = None,
        spread: Spread = map,
        *,
        may_use_gptq: bool = True,
    ) -> Fitted:
        first, entry = layers[0], self._plan.layers[layers[0].name]
        grid, original = FORMATS[str(entry.weight_format)], first.read_matrix()
        steps, watched = self._scheme.steps, layers if self._scheme.fits_weights else []
        moments = {layer: found for layer in watched if (found := moments_of(layer.name))}
        corrected = [layer for layer in moments if steps.bias_correction and layer.bias_slot]
        correlations = (
            _correlations(moments, corrected)
            if may_use_gptq and steps.gptq and len(moments) == len(layers)
            else None
        )
        hessian = (
            None
            if correlations is None
            else Hessian(correlations, sum(x.rows for x in moments.values()))
        )
        change, lacking = correction.of(original) if correction else (None, 0)
        matrix = original if change is None else np.add(change, original, out=change)
        is_half = any(layer.name in self._half_nodes for layer in layers)
        floor, loss = self._least_scales(layers, matrix), self._scheme.loss
        rounder = Rounder(first, grid, entry.block_size, loss, is_half, floor, fixed_scale)
        spec, points = rounder.round(matrix, hessian, spread)
        del matrix, change
        if neighbours := self._neighbours(layers):
            neighbours.limit(points)

        # Even zeros cost a decoder's kernel time.
        is_packed = self._scheme.decodes and not (entry.quantizes_inputs or grid.is_float)
        if (is_packed and grid.is_symmetric) or grid.block_size:
            spec = replace(spec, zero_point=None)
        stored = FittedWeight.of(spec, points := first.from_matrix(points))
        turned = [layer for layer in layers if layer.weight_axis != first.weight_axis]
        result = Fitted({layer.name: stored for layer in layers})
        if turned:
            result.weights |= dict.fromkeys([x.name for x in turned], stored.transposed())
        if hessian:
            result.rounded_by_gptq = list(result.weights)
        if corrected:
            errors = first.as_matrix(spec.dequantize(points)) - original
            for layer in corrected:
                mean = moments[layer].mean.astype(np.float32)[:, :, None]
                result.bias_shifts[layer.name] = (lacking - errors @ mean).ravel()
        return result

    def _neighbours(self, layers: list[Layer]) -> Neighbours | None:
        entries = (self._plan.layers[layer.name] for layer in layers)
        if not (self._scheme.may_saturate and any(entry.quantizes_inputs for entry in entries)):
            return None
        return Neighbours(layers[0], within_taps=self._scheme.target.kernels.pairs_within_taps)

    def _least_scales(self, layers: list[Layer], matrix: Array) -> Array:
        grid = FORMATS[str(self._plan.layers[layers[0].name].weight_format)]
        floors = [np.array(least_scale(grid, self._scheme.target)), *map(self._bias_floor, layers)]
        if neighbours := self._neighbours(layers):
            floors.append(neighbours.scale_floor(matrix))
        return np.asarray(np.max(np.broadcast_arrays(*floors), axis=0))


def _bias_floor(plan: Plan, scheme: Scheme, layer: Layer) -> Array:
    """Return the weight scales below which the layer's bias would not fit its int32."""
    source = plan.activations.get(name_of(layer.inputs[0]))
    is_stored = scheme.is_integer and source is not None and not source.is_dynamic
    wide = PRECISIONS[plan.fallback].activations
    is_stored &= bool(wide) or scheme.target.kernels.bounds_weights
    ops = BIASED_OPS if wide else ("Conv", "Gemm")
    if not (source and is_stored and layer.weight and layer.bias and is_op(layer.node, *ops)):
        return np.zeros(())
    # A layer that may be promoted needs room for the finer steps of its input then.
    highest = FORMATS[source.format].highest
    step = source.scale * highest / (FORMATS[wide].highest if wide else highest)
    bias = np.nan_to_num(array_of(layer.bias).ravel().astype(np.float64), posinf=0, neginf=0)
    floor = np.abs(bias) / step / _LARGEST_BIAS_STEPS
    # One far below every scale that is tried changes nothing, and must not change the key.
    grid = FORMATS[str(plan.layers[layer.name].weight_format)]
    peaks = np.abs(layer.read_matrix()).max(-1).ravel()
    return np.where(2 * floor * grid.highest > peaks, floor, 0)


def _correlations(moments: dict[Layer, Sums], corrected: list[Layer]) -> Array | None:
    # Where the bias cancels the mean error, rounding need only mind the variation.
    parts = ((x, x.correlations(centered=layer in corrected)) for layer, x in moments.items())
    # A cached step's branch sees a few rows, and must not count as much as the prompt's.
    most = max((found.rows for found in moments.values()), default=1)
    known = [
        x if seen.rows == most else x * (seen.rows / most) for seen, x in parts if x is not None
    ]
    return sum(known[1:], known[0]) if known else None
