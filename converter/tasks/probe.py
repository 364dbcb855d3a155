"""What a task is recognized by: the graph, and the original's first answers."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.data.card import ModelCard
from onnxq.passes.core.graph import (
    MOVING_OPS,
    Array,
    fed_inputs,
    input_at,
    inputs_of,
    is_array,
    is_op,
    name_of,
    reachable,
    reads_of,
)
from onnxq.passes.core.layers import is_layer

Outputs = dict[str, Any]

_COLOURS = (3, 1, 4)
_FEWEST_PIXELS = 8
_PASSING_OPS = (*MOVING_OPS, "Cast", "DequantizeLinear", "QuantizeLinear", "Resize", "Upsample")
# The first input of each that decides the shape of its result, and not only the values.
_SHAPING_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"), 0),
    **dict.fromkeys(("Compress", "Expand", "Pad", "Reshape", "Slice", "Tile", "TopK"), 1),
}
# The input that each gives in another form, with nothing added.
_READOUTS = {
    **dict.fromkeys(("ArgMax", "Cast", "Flatten", "Identity", "LogSoftmax", "Normalizer"), 0),
    **dict.fromkeys(("ReduceMax", "Reshape", "Sigmoid", "Softmax", "Squeeze", "TopK"), 0),
    **dict.fromkeys(("LabelEncoder", "Transpose", "Unsqueeze", "ZipMap"), 0),
    "ArrayFeatureExtractor": 1,
}
_LONGEST_ROW = 1024


@dataclass(frozen=True)
class Run:
    """One batch through one model, less the rows that only fill it."""

    batch: Batch
    outputs: Outputs
    tokens: Array | None = None
    """[rows, length] flags of the real tokens, if any is padding."""

    @property
    def is_empty(self) -> bool:
        """Tell whether it has no rows. A detector that finds nothing has still answered."""
        sides = (self.batch.feed.values(), self.outputs.values())
        return all(any(getattr(x, "shape", ())[:1] == (0,) for x in side) for side in sides)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """The channels, height and width of the input that has the form of an image."""
        arrays = [x for x in self.batch.feed.values() if isinstance(x, np.ndarray)]
        for shape in (x.shape[-3:] for x in sorted(arrays, key=np.size)[-1:] if x.ndim in (3, 4)):
            for channels, *sides in (shape, (shape[2], *shape[:2])):
                if channels in _COLOURS and min(sides) >= _FEWEST_PIXELS:
                    return channels, sides[0], sides[1]
        return None

    @property
    def token_shape(self) -> tuple[int, ...] | None:
        """The rows and the length of an input of whole numbers, such as token ids."""
        arrays = map(self.batch.real_rows, self.batch.feed.values())
        return next((x.shape for x in arrays if is_array(x, "i") and x.ndim == 2), None)

    @property
    def token_ids(self) -> Array | None:
        """Masks and segment numbers have the same form, but smaller values."""
        arrays = map(self.batch.real_rows, self.batch.feed.values())
        tables = (x for x in arrays if is_array(x, "i") and x.ndim == 2 and x.size)
        return max(tables, key=np.max, default=None)

    def real_in(self, output: Array) -> Array:
        """Flag what is no padding, along the first two axes of an output."""
        if self.tokens is not None and self.tokens.shape == output.shape[:2]:
            return self.tokens
        return np.ones(output.shape[:2], bool)


@dataclass(frozen=True)
class Probe:
    model: ir.Model
    runs: Sequence[Run]
    card: ModelCard
    free: set[str]
    """The outputs whose shape depends on the inputs' values."""

    @classmethod
    def of(cls, model: ir.Model, runs: Sequence[Run]) -> "Probe":
        return cls(model, runs, ModelCard.of(model), shaped_by_values(model))

    def only(self, names: Collection[str]) -> "Probe":
        """Return it with just these outputs."""
        runs = (replace(x, outputs={name: x.outputs[name] for name in names}) for x in self.runs)
        return replace(self, runs=[*runs])

    @property
    def first(self) -> Run:
        return self.runs[0]

    @cached_property
    def floats(self) -> dict[str, Array]:
        """The first run's float outputs, with any auxiliary head last."""
        outputs = sorted(self.first.outputs.items(), key=lambda x: is_named_like(x[0], "aux"))
        return {name: x for name, x in outputs if is_array(x, "f")}

    def steady(self, axes: slice = slice(1, None)) -> dict[str, Array]:
        """Return the `floats` whose rows are never empty, and keep their sizes on these axes."""
        return {
            name: first
            for name, first in self.floats.items()
            if all(has_form(run.outputs[name], first, axes) for run in self.runs)
        }

    def is_series(self, name: str) -> bool:
        """Tell whether an output's last axis is a length, as a waveform's is, and no width."""
        lengths = {np.shape(run.outputs[name])[-1:] for run in self.runs}
        inputs = {np.shape(x)[-1:] for x in self.first.batch.feed.values() if is_array(x, "f")}
        is_echo = lengths <= inputs and max(lengths) > (_LONGEST_ROW,)
        is_by_row = any(np.shape(x.outputs[name]) == (x.batch.count,) for x in self.runs)
        return len(lengths) > 1 or is_echo or is_by_row or name in self.free

    def values(self, name: str) -> Array:
        """Return an output's finite values over all the runs."""
        values = np.concatenate([np.ravel(run.outputs[name]) for run in self.runs])
        return np.asarray(values[np.isfinite(values)])

    def rows(self, name: str, axis: int = -1) -> Array:
        """Return an output as [rows, channels] over the runs, without padding."""
        width, rows = self.first.outputs[name].shape[axis], []
        for run in self.runs:
            output = np.moveaxis(run.outputs[name], axis, -1)
            if output.shape[-1] == width:
                rows.append(
                    (output[run.real_in(output)] if output.ndim > 2 else output).reshape(-1, width)
                )
        return np.concatenate(rows)

    def flat_rows(self, name: str) -> Array:
        """Return a `steady` output as [rows, all values of a row] over the runs."""
        return np.concatenate([as_rows(np.atleast_2d(run.outputs[name])) for run in self.runs])

    def is_unit(self, name: str) -> bool:
        """Tell whether an output lies between 0 and 1, as scores do."""
        return is_unit(self.values(name))

    def trail(self, name: str) -> list[ir.Node]:
        """Return the nodes from an output back to its last layer, along the main path."""
        return list(_trail(self._value(name)))

    def last_step(self, name: str) -> str:
        """Return the operator that last computed an output's values, rather than moved them."""
        return next((x.op_type for x in self.trail(name) if not is_op(x, *_PASSING_OPS)), "")

    def restates(self, name: str, head: Iterable[str]) -> bool:
        """Tell whether an output only reads out values that those of `head` are computed from.

        A label beside its scores does, and so do the raw maps beside the boxes made of them.
        """

        def before(value: ir.Value) -> list[ir.Value]:
            node = value.producer()
            return [] if node is None or is_layer(node) else [*inputs_of(node), *_twins_of(node)]

        source = self._value(name)
        while source and (node := source.producer()) and node.op_type in _READOUTS:
            source = input_at(node, _READOUTS[node.op_type])
        is_computed = source is not None and source.producer() is not None
        return is_computed and source in reachable(map(self._value, head), before)

    def _value(self, name: str) -> ir.Value | None:
        return next((value for value in self.model.graph.outputs if value.name == name), None)


def has_form(output: Array, first: Array, axes: slice) -> bool:
    """A model that filters may give no rows, but a row must hold something."""
    return all(output.shape[1:]) and (output.ndim, output.shape[axes]) == (
        first.ndim,
        first.shape[axes],
    )


def as_rows(values: Array) -> Array:
    """Return [rows, values]. A model that filters may give no rows, which -1 cannot reshape."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def is_unit(values: Array) -> bool:
    # A file that is quantized already may overshoot by a step.
    return not ((values < -0.01) | (values > 1.01)).any()


def is_named_like(name: str, words: str) -> bool:
    return re.search(words, name, re.IGNORECASE) is not None


def _trail(value: ir.Value | None) -> Iterator[ir.Node]:
    while value is not None and (node := value.producer()):
        yield node
        if is_layer(node):
            return
        computed = (x for x in inputs_of(node) if x.producer() and not _is_stored(x))
        value = next(computed, None)


def _twins_of(node: ir.Node) -> Sequence[ir.Value]:
    """scikit-learn's classifiers give the label and the scores from one node."""
    return node.outputs if node.op_type.endswith("Classifier") else ()


def _is_stored(value: ir.Value) -> bool:
    return is_op(value.producer(), "Constant")


def shaped_by_values(model: ir.Model) -> set[str]:
    varying: set[ir.Value] = set(fed_inputs(model))
    free: set[ir.Value] = set()
    for node in model.graph:
        reads = reads_of(node)
        shaping = node.inputs[_SHAPING_INPUTS.get(node.op_type, len(node.inputs)) :]
        is_free = any(value in free for value in reads) or any(x in varying for x in shaping)
        if is_free:
            free.update(node.outputs)
        if is_free or (not is_op(node, "Shape", "Size") and any(x in varying for x in reads)):
            varying.update(node.outputs)
    fixed = (value for value in model.graph.outputs if value.shape and value.shape.is_static())
    return {name_of(value) for value in free & {*model.graph.outputs} - {*fixed}}
