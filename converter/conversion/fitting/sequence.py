"""Sequential fitting: a layer is fitted on the quantized model's inputs, towards float results.

So later layers make up for earlier ones. Both models take all samples from layer to layer together,
and only one layer's correlations are in memory.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.moments import Sums, choose_rows, columns_of
from onnxq.conversion.calibration.watch_list import effort_for
from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.correction import Correction, Rows, regress
from onnxq.conversion.fitting.walk import Walk
from onnxq.conversion.fitting.weights import Fitted, Sides, WeightFitter
from onnxq.conversion.planning.scheme import Scheme
from onnxq.io import progress
from onnxq.passes.core.editor import Editor
from onnxq.passes.core.graph import (
    Array,
    array_of,
    is_constant,
    is_contrib_op,
    is_op,
    name_of,
    nodes_by_name,
    operand,
    sole_consumer,
)
from onnxq.passes.core.layers import Layer, is_layer, layers_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.quantize.quantize_activations import QuantizeActivations
from onnxq.passes.quantize.quantize_embeddings import QuantizeEmbeddings
from onnxq.runtime.cores import workers
from onnxq.runtime.track import Track

# A product's columns are parted only where their correlations would cost much and be mostly chance,
# or take over a gigabyte.
_COLUMNS_OF_A_ROW, _FEW_COLUMNS, _MOST_COLUMNS = 8, 2**12, 2**14
_SUMMING_NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")

_Slot = tuple[str, int]
"""A node's name, and one of its inputs."""


def fit_in_sequence(draft: Draft, scheme: Scheme, plan: Plan) -> Fitted:
    """A weight that several layers read in one run, or a loop does, keeps calibration's moments."""
    fitter, result = WeightFitter(draft.model, plan, scheme, draft.ties), Fitted()
    with workers() as pool:
        walk = Walk(draft, draft.observer, pool)
        passed = [Layer(node) for node in walk.model.graph if is_layer(node)]
        names, alone = {layer.name for layer in passed}, dict[str, Hashable]()
        for key, sides in fitter.wanted.items():
            reached = [x.name for side in sides for x in side if x.name in names]
            alone |= {reached[0]: key} if len(reached) == len(sides) == 1 else {}
        groups = walk.groups(layer for layer in passed if layer.name in alone)
        pair = _Pair(walk, plan, groups, layers_of(draft.model))
        for key in fitter.wanted.keys() - {alone[x.name] for group in groups for x in group}:
            result.parts[key] = fitter.fit(fitter.wanted[key], draft.moments.of)
            pair.install(result.parts[key])
        for group in progress.track(groups, "Fitting layer by layer"):
            found = pair.measure(group, scheme.steps.bias_correction)
            for key in (alone[layer.name] for layer in group):
                result.parts[key] = _fit(fitter, fitter.wanted[key], found, walk)
                pair.install(result.parts[key])
    return result


def _fit(
    fitter: WeightFitter, sides: Sides, found: tuple[Sums, Correction] | None, walk: Walk
) -> list[Fitted]:
    sums, correction = found or (None, None)
    return fitter.fit(sides, lambda _: sums, correction, walk.pool.map)


class _Pair:
    """The float model, and the one that is quantized as far as it has been fitted."""

    def __init__(
        self, walk: Walk, plan: Plan, groups: list[list[Layer]], layers: dict[str, Layer]
    ) -> None:
        self._walk, self._plan, self._layers = walk, plan, layers
        quantized = walk.copy(QuantizeEmbeddings(plan.embeddings), QuantizeActivations(plan))
        self._editor, self._nodes = Editor(quantized), nodes_by_name(quantized)
        places = {node: place for place, node in enumerate(walk.model.graph)}
        slots = [[(x[0].name, 0), *_skip_of(x, places)] for x in groups]
        self._tracks: list[Track] = []
        for model in (walk.model, quantized):
            nodes = nodes_by_name(model)
            stops = [[operand(nodes[name], index) for name, index in stop] for stop in slots]
            # The runtime would quantize a float weight that stands between Q and DQ nodes.
            as_written = model is quantized and bool(plan.activations)
            self._tracks.append(walk.track(model, stops, as_written=as_written))

    def install(self, parts: Sequence[Fitted]) -> None:
        for part in parts:
            for name, weight in part.weights.items():
                self._set((name, 1), weight.as_lazy_floats())
            for name, shift in part.bias_shifts.items():
                slot, bias = self._layers[name].bias_slot, self._layers[name].bias
                assert slot is not None
                shifted = shift if bias is None else array_of(bias) + shift
                self._set((name_of(slot[0]), slot[1]), ir.Tensor(shifted.astype(np.float32)))

    def measure(self, group: list[Layer], shifts_biases: bool) -> tuple[Sums, Correction] | None:
        """Take both models on to the next group."""
        for track in self._tracks:
            track.advance()
        first, runs = group[0], len(self._walk)
        (rows, widest), (_, outputs, columns) = effort_for(first, self._plan), first.matrix_shape
        take = partial(self._take, first, math.ceil(rows / runs))
        # Whichever is less work: to predict the errors of the inputs, or those of the results.
        has_skip = len(self._tracks[0].stop) > 1
        is_of_inputs = len(group) > 1 or (not has_skip and 2 * outputs > columns)
        matrix = None if is_of_inputs else first.read_matrix()

        def rows_of(fold: range) -> Rows | None:
            if not (taken := [*filter(None, map(take, fold))]):
                return None
            inputs, errors, *skip = (np.concatenate(x, -1) for x in zip(*taken, strict=False))
            errors = errors if matrix is None else matrix @ errors
            if skip:
                errors += skip[1]
            return Rows(inputs, errors, [inputs, *skip[:1]] if first.is_product else ())

        if first.is_product:
            seen = runs * sum(x.shape[-1] for x in take(0)[:1])
            widest = min(max(_COLUMNS_OF_A_ROW * seen, _FEW_COLUMNS), _MOST_COLUMNS)
        centered = shifts_biases and all(self._layers[x.name].bias_slot for x in group)
        pool = self._walk.pool
        return regress(rows_of, runs, widest, pool, centered=centered, is_of_inputs=is_of_inputs)

    def _take(self, layer: Layer, most: int, run: int) -> list[Array]:
        """Return rows of the quantized input and of its error, and the same of any skip input."""
        exact, rounded = (
            [self._walk.seen_by(layer, track.at(value, run), run) for value in track.stop]
            for track in self._tracks
        )
        if not rounded[0].size:
            return []
        if [x.shape for x in exact] != [x.shape for x in rounded]:  # As a predicted length may be.
            exact = rounded
        picks: dict[int, Array] = {}

        def choose(count: int) -> Array:
            return picks.setdefault(count, choose_rows(most, np.random.default_rng(run), count))

        taken = [columns_of(layer, x, choose) for x in (rounded[0], exact[0] - rounded[0])]
        [(count, picked)], channels = picks.items(), layer.output_channels
        for skip in (rounded[1], exact[1] - rounded[1]) if len(exact) > 1 else ():
            # One that is broadcast is no stream.
            if skip.size == channels * count and skip.shape[layer.channel_axis :][:1] == (
                channels,
            ):
                rows = np.moveaxis(skip, layer.channel_axis, 0).reshape(layer.groups, -1, count)
                taken.append(rows[..., picked])
        return taken

    def _set(self, slot: _Slot, content: ir.TensorProtocol) -> None:
        if node := self._nodes.get(slot[0]):
            self._editor.set_input(node, slot[1], self._editor.constant(node, slot[0], content))


def _skip_of(group: list[Layer], places: dict[ir.Node, int]) -> list[_Slot]:
    """Return the earlier tensor that a layer's result is added to. The layer aims at that sum."""
    layer, *others = group
    end = layer.bias_slot[0].outputs[0] if layer.bias_slot else layer.output
    add = sole_consumer(end)
    if others or not (is_op(add, "Add") or is_contrib_op(add, *_SUMMING_NORMS)):
        return []
    assert add is not None
    index = int(add.inputs[0] is end)
    maker = (skip := operand(add, index)).producer()
    is_earlier = maker is None or places[maker] < places[layer.node]
    return [(name_of(add), index)] if is_earlier and not is_constant(skip) else []
