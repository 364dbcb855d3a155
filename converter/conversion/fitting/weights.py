"""Rounding every weight that the plan names, and correcting the biases for it."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.moments import Moments
from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.fitting.gptq import round_by_gptq
from onnxq.conversion.fitting.saturation import Neighbours
from onnxq.conversion.fitting.weight_scales import Granularity, search_scales
from onnxq.conversion.planning.scheme import Scheme
from onnxq.io import progress
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import Array, array_of, is_op, name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import FittedWeight, Plan
from onnxq.runtime.cores import workers

# Half of int32, which leaves the accumulator room for the products.
_LARGEST_BIAS_STEPS = 2**30


@dataclass
class Fitted:
    """The tensors that travel beside a plan, by layer name."""

    weights: dict[str, FittedWeight] = field(default_factory=dict)
    bias_shifts: dict[str, Array] = field(default_factory=dict)
    rounded_by_gptq: list[str] = field(default_factory=list)

    def for_plan(self, plan: Plan) -> "Fitted":
        """Return those of the layers that `plan` still quantizes."""
        kept = {name for name, entry in plan.layers.items() if entry.weight_format}
        return Fitted(
            {name: weight for name, weight in self.weights.items() if name in kept},
            {name: shift for name, shift in self.bias_shifts.items() if name in kept},
            [name for name in self.rounded_by_gptq if name in kept],
        )


@dataclass(frozen=True)
class Learned:
    """What training makes of a calibrated model, in the terms that the passes take."""

    constants: dict[str, Array]
    """Float weights, biases and the parameters of norms, by tensor."""
    weights: dict[str, FittedWeight]
    """By layer."""
    scales: dict[str, tuple[float, int]]
    """The scale and the zero point of each activation that has stored ones, by tensor."""


def fit_weights(model: ir.Model, plan: Plan, scheme: Scheme, statistics: Statistics) -> Fitted:
    """Round each weight once, however many layers share it. The moments are used up."""
    sharing: dict[object, list[Layer]] = {}
    for name, layer in layers_of(model).items():
        if plan.layers[name].weight_format:
            key = (layer.weight, layer.node.op_type, layer.weight_axis, layer.groups)
            sharing.setdefault(key, []).append(layer)
    fitter, fitted = _Fitter(plan, scheme, statistics), Fitted()
    with workers() as pool:
        results = pool.map(fitter.fit, sharing.values())
        for part in progress.track(results, "Rounding weights", len(sharing)):
            fitted.weights |= part.weights
            fitted.bias_shifts |= part.bias_shifts
            fitted.rounded_by_gptq += part.rounded_by_gptq
    return fitted


class _Fitter:
    def __init__(self, plan: Plan, scheme: Scheme, statistics: Statistics) -> None:
        self._plan, self._scheme, self._statistics = plan, scheme, statistics
        self._half_nodes = set(plan.half_nodes)

    def fit(self, layers: list[Layer]) -> Fitted:
        first, entry = layers[0], self._plan.layers[layers[0].name]
        assert first.weight is not None and entry.weight_format is not None
        grid, weight = FORMATS[entry.weight_format], array_of(first.weight)
        moments = {layer: found for layer in layers if (found := self._take_moments(layer))}
        corrects_biases = "bias_correction" in self._scheme.steps
        corrected = [layer for layer in moments if corrects_biases and layer.bias_slot]
        correlations = _correlations(moments, corrected) if len(moments) == len(layers) else None
        matrix = first.as_matrix(weight)
        neighbours = None
        if self._scheme.is_integer:
            neighbours = Neighbours(first, within_taps=self._scheme.target.pairs_within_taps)

        if self._scheme.weight_scale is None:
            granularity = Granularity.of(first, entry.block_size)
            searches = correlations is None or granularity.block_size is not None
            floors = [self._bias_floor(layer) for layer in layers]
            floors += [neighbours.scale_floor(matrix)] if neighbours else []
            scale, zero = search_scales(
                granularity.rows(weight),
                grid,
                self._scheme.loss if searches else None,
                is_half=any(layer.name in self._half_nodes for layer in layers),
                floor=np.max(np.broadcast_arrays(*floors), axis=0),
            )
        else:
            granularity = Granularity(weight.shape)
            scale, zero = np.array([[self._scheme.weight_scale], [0]], np.float32)
        step, offset = (granularity.for_matrix(numbers, first) for numbers in (scale, zero))
        if correlations is None:
            points = grid.round(matrix / step + offset)
        else:
            rows = sum(found.rows for found in moments.values())
            points = round_by_gptq(matrix, step, offset, grid, correlations, rows)
        if neighbours:
            neighbours.limit(points)

        stored = FittedWeight(
            values=first.from_matrix(grid.store(points)),
            scale=granularity.stored(scale),
            zero_point=grid.store(granularity.stored(zero)),
            axis=granularity.axis,
            block_size=granularity.block_size,
        )
        result = Fitted({layer.name: stored for layer in layers})
        if correlations is not None:
            result.rounded_by_gptq = list(result.weights)
        if corrected:
            points -= offset
            points *= step
            points -= matrix
            for layer in corrected:
                mean = moments[layer].mean.astype(np.float32)[:, :, None]
                result.bias_shifts[layer.name] = -(points @ mean).ravel()
        return result

    def _take_moments(self, layer: Layer) -> Moments | None:
        moments = self._statistics.moments.pop((name_of(layer.inputs[0]), layer.name), None)
        return moments if moments and moments.is_usable else None

    def _bias_floor(self, layer: Layer) -> Array:
        """Return the weight scales below which the layer's bias would not fit its int32."""
        rounding = self._plan.activations.get(name_of(layer.inputs[0]))
        is_stored = self._scheme.is_integer and rounding is not None and not rounding.is_dynamic
        if not (rounding and is_stored and layer.bias and is_op(layer.node, "Conv", "Gemm")):
            return np.zeros(())
        bias = np.nan_to_num(array_of(layer.bias).ravel().astype(np.float64), posinf=0, neginf=0)
        return np.asarray(np.abs(bias) / rounding.scale / _LARGEST_BIAS_STEPS)


def _correlations(moments: dict[Layer, Moments], corrected: list[Layer]) -> Array | None:
    # Where the bias cancels the mean error, rounding need only mind the variation.
    parts = (found.correlations(centered=layer in corrected) for layer, found in moments.items())
    known = [part for part in parts if part is not None]
    return sum(known[1:], known[0]) if known else None
