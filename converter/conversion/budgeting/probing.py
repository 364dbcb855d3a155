"""The noise that each weight, quantized alone, makes at the outputs of a model of any size.

Samples go through the float model slice by slice. At each layer a few of them are copied, and the
copies take that layer quantized. So no more than a slice is ever loaded.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.moments import Moments, Sums
from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.walk import Walk
from onnxq.conversion.fitting.weights import WeightFitter
from onnxq.conversion.steps.layers import vocabulary_layers
from onnxq.io import progress
from onnxq.passes.core.graph import Array, is_array, is_float, is_op, operand, shape_of
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.quantization import FittedWeight
from onnxq.runtime.cores import workers
from onnxq.runtime.tracer import Known

# The copies together cost about half as many runs. A model with more layers has its largest probed.
_COPIES, _MOST_SAMPLES, _MOST_LAYERS = 256, 8, 512
_MOST_VALUES = 2**20
# GPTQ helps some layers far more than others, and a rough one shows which.
_SAMPLES_FOR_GPTQ, _ROWS = 16, 2048
# A rotated layer needs all of its columns together.
_WIDEST_PRODUCT, _WIDEST_CONV = 4096, 768


def noise_of_layers(draft: Draft) -> dict[str, float]:
    """A layer that no sample reaches, or only in a loop, is left out."""
    scheme = replace(draft.scheme, loss="", steps=draft.scheme.steps.but(bias_correction=False))
    fitter = WeightFitter(draft.model, draft.plan, scheme, draft.ties)
    sides = {x.name: one for one in fitter.wanted.values() for side in one for x in side}
    values = sum(np.size(x) for x in draft.observer.batches[0].feed.values() if is_array(x, "fiu"))
    count = max(min(_COPIES // max(len(sides), 1), _MOST_VALUES // (values or 1), _MOST_SAMPLES), 1)
    has_gptq = scheme.has_data and scheme.steps.gptq
    with workers() as pool, np.errstate(all="ignore"):
        walk = Walk(draft, draft.observer.spread(count + _SAMPLES_FOR_GPTQ * has_gptq), pool)
        layers = [Layer(x) for x in walk.model.graph if is_layer(x) and x.name in sides]
        largest = {*sorted(layers, key=lambda x: -math.prod(x.weight_shape))[:_MOST_LAYERS]}
        layers = [layer for layer in layers if layer in largest]
        logits = [layer.output for layer in vocabulary_layers(walk.model)]
        floats = [x for x in walk.model.graph.outputs if _is_float_tensor(x) and x.producer()]
        if not (outputs := logits or floats):
            return {}

        def quantized(layer: Layer, sums: Sums | None = None) -> FittedWeight:
            parts = fitter.fit(sides[layer.name], lambda _: sums, spread=pool.map)
            return next(x.weights[layer.name] for x in parts if layer.name in x.weights)

        groups = walk.groups(layers)
        probes = _Probes(walk, [*([x[0].inputs[0]] for x in groups), outputs], count)
        probes.waiting |= {x.node: (x.name, 1, partial(quantized, x)) for x in layers}
        for lookup, layer in _tied_lookups(draft, walk, layers):
            probes.waiting[lookup] = layer.name, 0, partial(quantized, layer)
        for group in progress.track(groups, "Ranking layers"):
            probes.advance()
            sums = probes.moments_of(group[0]) if has_gptq else None
            probes.waiting |= {x.node: (x.name, 1, partial(quantized, x, sums)) for x in group}
        return probes.noises(outputs, _divergence if logits else _relative_error)


class _Probes:
    def __init__(self, walk: Walk, stops: Sequence[Sequence[ir.Value]], count: int) -> None:
        self._walk, self._track = walk, walk.track(walk.model, stops)
        self._copied = range(min(count, len(walk)))
        self._owners: list[str] = []
        """The layer of each set of copies."""
        self.waiting: dict[ir.Node, tuple[str, int, Callable[[], FittedWeight]]] = {}
        """By the node to be probed: its layer, which input is the weight, and what that becomes."""

    def advance(self) -> None:
        self._track.advance(self._ahead(range(self._track.runs)))

    def moments_of(self, layer: Layer) -> Sums | None:
        """Take them from other samples than those that are copied, if there are any."""
        runs = range(len(self._copied), len(self._walk)) or self._copied
        widest = _WIDEST_PRODUCT if layer.is_product else _WIDEST_CONV
        moments = Moments(layer, math.ceil(_ROWS / len(runs)), widest)
        for run in runs:
            moments.add(self._walk.seen_by(layer, self._track.at(layer.inputs[0], run), run))
        moments.flush()
        return moments.sums()

    def noises(
        self, outputs: Sequence[ir.Value], measure: Callable[[Array], Callable[[Array], float]]
    ) -> dict[str, float]:
        track, copied, noises = self._track, self._copied, defaultdict[str, float](float)
        runs = [*copied, *range(len(self._walk), track.runs)]
        meters: list[list[Callable[[Array], float]]] = []
        for place, made in enumerate(self._ahead(runs)):
            turn, index = divmod(place, len(copied))
            run = len(self._walk) + place - len(copied) if turn else index
            values = [made[x] if x in made else track.at(x, run) for x in outputs]
            if turn:
                found = (meter(x) for meter, x in zip(meters[index], values, strict=True))
                noises[self._owners[turn - 1]] += sum(x if x < 1 else 1 for x in found)
            else:
                meters.append([*map(measure, values)])
        return dict(noises)

    def _ahead(self, runs: Sequence[int]) -> Iterator[Known]:
        """Yield the next slice's results for these runs, and then for the copies that it adds."""
        yield from self._track.ahead(runs)
        for node in (node for node in self._track.next_nodes if node in self.waiting):
            owner, index, fitted = self.waiting.pop(node)
            weight = operand(node, index)
            stored, weight.const_value = (
                weight.const_value,
                _dequantized(fitted(), shape_of(weight)),
            )
            self._owners.append(owner)
            self._track.fork(self._copied)
            yield from self._track.ahead(self._copied)
            weight.const_value = stored


def _dequantized(weight: FittedWeight, shape: tuple[int, ...]) -> ir.TensorProtocol:
    """A table may be the transpose of its layer's weight."""
    return (weight if weight.values.shape == shape else weight.transposed()).as_lazy_floats()


def _is_float_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and is_float(value)


def _tied_lookups(draft: Draft, walk: Walk, layers: list[Layer]) -> Iterator[tuple[ir.Node, Layer]]:
    """Yield each look-up in a table that a layer has as its weight, with that layer."""
    sources = {value.name: tie.source for value, tie in draft.ties.items()}
    tied = {sources[name]: x for x in layers if (name := operand(x.node, 1).name) in sources}
    for node in (node for node in walk.model.graph if is_op(node, "Gather")):
        if (source := sources.get(operand(node, 0).name)) in tied:
            yield node, tied[source]


def _divergence(logits: Array) -> Callable[[Array], float]:
    """For small errors, the KL divergence is half their variance under the probabilities."""
    shares = np.exp(logits - logits.max(-1, keepdims=True, initial=-np.inf))
    shares /= shares.sum(-1, keepdims=True)

    def measure(other: Array) -> float:
        weighted = shares * (errors := other - logits)
        return float(np.mean(np.vecdot(weighted, errors) - weighted.sum(-1) ** 2) / 2)

    return lambda other: measure(other) if other.shape == logits.shape else 1


def _relative_error(values: Array) -> Callable[[Array], float]:
    exact = np.asarray(values, np.float64)
    is_finite = np.isfinite(exact)
    signal = float(np.sum(np.square(exact[is_finite]))) or math.inf

    def measure(other: Array) -> float:
        return float(np.sum(np.square((other - exact)[is_finite]))) / signal

    return lambda other: measure(other) if np.shape(other) == exact.shape else 1
