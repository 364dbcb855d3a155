"""Other plausible values for what the data never varies: an input, or the length of an axis."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.data.hints import table_size, weighted_sizes
from onnxq.data.inputs import InputSpec
from onnxq.data.padding import mask_inputs
from onnxq.data.streams import unchanging
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Array, Feed, array_of, fed_inputs, is_constant, is_op, name_of
from onnxq.passes.core.weights import final_reads

Change = Callable[[Array], Array]
Changes = dict[str, list[Change]]
"""By input."""

_BATCH_SYMBOL = re.compile(r".*batch.*|n|b|bs", re.IGNORECASE)
# Zeros say nothing of the size of what may take their place, up to a place in pixels.
_NOISE_SIZES = (1, 16, 256)
_ROWS_TRIED, _LENGTH_FACTOR, _SIZE_OF_EMPTY = 4, 4, 4


def other_values(model: ir.Model, batches: Spool[Batch]) -> Changes:
    """Return the ways to change each input that has the same value in all samples."""
    tensors = (x for x in fed_inputs(model) if isinstance(x.type, ir.TensorType))
    values = {name_of(value): value for value in tensors}
    fixed = {n: x for n, x in unchanging(batches, values).items() if x is not None}
    if len(fixed) == len(values):  # It is one sample, of which only a filled tensor stands out.
        fixed = {name: x for name, x in fixed.items() if _is_filled(x)}
    # Padding only hides tokens, and what it makes of their own rows is never read.
    masks = mask_inputs(model) if fixed else {}
    tried = (n for n, x in fixed.items() if n not in masks or x.ndim < 2 or (x != masks[n]).any())
    return {name: found for name in tried if (found := [*_changes(values[name], fixed[name])])}


def unused_defaults(defaults: Feed, batches: Spool[Batch]) -> Changes:
    """Return the way back to the default of each input that the data overrides."""
    feeds = (batch.feed for batch in (batches if defaults else ()))
    fed = {n for x in feeds for n in x.keys() & defaults if not np.array_equal(x[n], defaults[n])}
    return {name: [partial(_replaced, x)] for name, x in defaults.items() if name in fed}


def other_lengths(model: ir.Model, inputs: Sequence[InputSpec], batches: Spool[Batch]) -> Changes:
    """Return a way to lengthen each input that has one length on a dynamic axis."""
    values = {name_of(value): value for value in fed_inputs(model)}
    axes = {x.name: found for x in inputs if (found := _length_axes(x, values[x.name]))}
    sizes = {tuple(np.shape(x.feed[n])[a] for n in axes for a in axes[n]) for x in batches}
    return {name: [partial(_repeated, axes[name])] for name in axes if len(sizes) == 1}


def _changes(value: ir.Value, held: Array) -> Iterator[Change]:
    kind, is_filled = held.dtype.kind, _is_filled(held)
    yield from (partial(_filled, x) for x in _cases(value) if not (held == x).all())
    if kind in "iu" and (rows := table_size(value)):
        if is_filled and held.size:
            yield from (partial(_filled, x) for x in _other_rows(value, rows, int(held.flat[0])))
    elif kind == "f" and not held.any():
        yield from (partial(_noise, size) for size in _NOISE_SIZES)
        yield partial(_filled, 1)
    elif kind in "biuf":
        if is_filled and held.size and held.flat[0] in (0, 1):
            yield partial(_filled, 1 - int(held.flat[0]))
        if kind != "b" and held.any():
            yield from (partial(_scaled, factor) for factor in (2, 0.5))
        if kind == "f" and not is_filled and held.size > _SIZE_OF_EMPTY:
            yield lambda x: np.random.default_rng(0).permutation(x.ravel()).reshape(x.shape)
        elif kind == "f" and np.abs(held).max() < 0.5:
            yield partial(_filled, 1)


def _cases(value: ir.Value) -> list[float]:
    """Return the numbers that the graph tests it for, such as the label of a box's corner."""
    casts = (x.outputs[0] for x, _ in final_reads(value) if is_op(x, "Cast"))
    reads = (read for view in (value, *casts) for read in final_reads(view))
    others = (x.inputs[1 - index] for x, index in reads if is_op(x, "Equal"))
    constants = (array_of(x) for x in others if is_constant(x))
    return sorted({float(x.flat[0]) for x in constants if x.size == 1 and x.dtype.kind in "iuf"})


def _other_rows(indices: ir.Value, count: int, own: int) -> list[int]:
    """Return those that differ most from its own, in the tables that it indexes."""
    distances = np.abs(np.arange(count) - own % count) / count / 1e9
    for table in (x.inputs[0] for x, index in final_reads(indices) if index and is_op(x, "Gather")):
        if is_constant(table) and len(rows := array_of(table)) == count:
            distances += np.square(rows - rows[own % count]).reshape(count, -1).sum(1)
    return [int(row) for row in np.argsort(-distances)[:_ROWS_TRIED] if distances[row]]


def _is_filled(values: Array) -> bool:
    return bool(np.all(values == values.flat[0])) if values.size else True


def _filled(number: float, values: Array) -> Array:
    """Of a row of tokens or pixels only the second half changes, as a second sentence would."""
    changed = values.copy()
    changed[(..., slice(values.shape[-1] // 2, None)) if values.ndim > 1 else ...] = number
    return changed


def _replaced(other: Array, _: Array) -> Array:
    return other


def _scaled(factor: float, values: Array) -> Array:
    return np.asarray(values * factor).astype(values.dtype)


def _noise(size: float, values: Array) -> Array:
    shape = [length or _SIZE_OF_EMPTY for length in values.shape]
    return np.random.default_rng(0).normal(0, size, shape).astype(values.dtype)


def _repeated(axes: list[int], values: Array) -> Array:
    times = round(_LENGTH_FACTOR ** (1 / len(axes)))
    return np.tile(values, [times if axis in axes else 1 for axis in range(values.ndim)])


def _length_axes(spec: InputSpec, value: ir.Value) -> list[int]:
    """Return the dynamic axes, but for the batch and those that a weight fixes."""
    if spec.shape is None or spec.is_sequence or spec.fed_by:
        return []
    dynamic = [axis for axis, size in enumerate(spec.shape) if size is None]
    batch = [axis for axis in dynamic if _BATCH_SYMBOL.fullmatch(spec.symbol(axis) or "")]
    fixed = {*(batch[:1] or [spec.batch_axis]), *weighted_sizes(value, len(spec.shape))}
    return [axis for axis in dynamic if axis not in fixed]
