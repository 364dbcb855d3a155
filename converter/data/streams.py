"""Carrying a recurrent state from each sample to the next, as the model's caller would."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec, check_size
from onnxq.data.split import up_to
from onnxq.data.states import returning_states
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, is_array
from onnxq.runtime.session import Session


class Stream:
    """Runs batches in a session, each on the state that this session made of the one before.

    A rounding error in the state then adds up, as it will in use.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self._next_step = 1
        self._outputs: dict[str, Any] = {}

    def run(self, batch: Batch) -> dict[str, Any]:
        if batch.lead_in and batch.lead_in[0].step == self._next_step:
            for earlier in batch.lead_in:
                self.run(earlier)
        follows = batch.carries if batch.step == self._next_step else {}
        own = {name: self._outputs[x] for name, x in follows.items() if x in self._outputs}
        outputs = self.session.named(batch.feed | own)
        self._next_step, self._outputs = batch.step + 1, outputs
        return outputs


def with_states(
    batches: Iterable[Batch], inputs: Sequence[InputSpec], open_original: Callable[[], Session]
) -> Iterator[Batch]:
    """Fill in each state that a batch lacks, and refuse NaN that the original does not impute.

    A stream starts on the first batch's states, or else on zeros. It starts again where the
    original cannot go on, as when a counter has passed the end of a table of positions.
    """
    session, made, start = cache(open_original), dict[str, Any](), Feed()
    states = {spec.name: spec.fed_by for spec in inputs if spec.fed_by}
    for step, batch in enumerate(batches, 1):
        if step == 1:
            start = batch.feed
        absent = [spec for spec in inputs if spec.fed_by and spec.name not in batch.feed]
        fresh = {x.name: _first_state(x, inputs, batch.feed, start) for x in absent}
        shapes = {name: getattr(output, "shape", None) for name, output in made.items()}
        carries = {n: states[n] for n, x in fresh.items() if shapes.get(states[n]) == x.shape}
        feed, before, made = batch.feed | fresh, made, {}
        if carries:
            with suppress(OnnxqError):
                made = session().named(carried := feed | {n: before[x] for n, x in carries.items()})
            feed, carries = (carried, carries) if made and not _has_nan(made) else (feed, {})
        if not carries and (absent or batch.nan_error or (step == 1 and states)):
            made = session().named(feed)
        if batch.nan_error and _has_nan(made):
            raise OnnxqError(batch.nan_error)
        yield replace(batch, feed=feed, carries=carries or batch.carries, step=step)


def with_lead_ins(batches: Spool[Batch], stream: Spool[Batch]) -> Spool[Batch]:
    """Return some steps of `stream` in their order, each with those that lie before it."""
    steps = sorted(batch.step for batch in batches)
    if not all(steps):
        return batches
    return Spool(
        replace(stream[step - 1], lead_in=tuple(map(stream.__getitem__, range(last, step - 1))))
        for last, step in pairwise([0, *steps])
    )


def as_stream(
    batches: Iterator[Batch], inputs: list[InputSpec], model: ir.Model, count: int
) -> tuple[Iterator[Batch], list[InputSpec]]:
    """Take out the states that rest in the first `count` samples, so that they are carried."""
    if not may_stream(inputs, model):
        return batches, inputs
    [start] = up_to(batches, [count])
    carried = [] if start[0].is_recorded else resting_states(start, inputs, model)
    return without_states(chain(start, batches), carried), as_states(inputs, carried, model)


def may_stream(inputs: Sequence[InputSpec], model: ir.Model) -> bool:
    return any(spec.fed_by for spec in inputs) or bool(returning_states(model, are_sized=True))


def resting_states(
    batches: Iterable[Batch], inputs: Sequence[InputSpec], model: ir.Model
) -> list[str]:
    """Return the states that the data leaves out, or holds at their first value.

    An input that the data varies is no state, which leaves its output free for another.
    """
    fixed = unchanging(batches, [spec.name for spec in inputs if not spec.is_sequence])
    # Other constants are settings, such as a length, or the one image that many masks are for.
    starts = {x.name for x in inputs if x.fed_by and x.dtype.kind == "f"}
    resting = [n for n, value in fixed.items() if value is None or n in starts or not value.any()]
    return [x.name for x in as_states(inputs, resting, model) if x.fed_by and x.name in resting]


def as_states(
    inputs: Sequence[InputSpec], names: Collection[str], model: ir.Model
) -> list[InputSpec]:
    """Return the inputs, paired again now that only those in `names` can be states."""
    signals = [spec.name for spec in inputs if spec.name not in names]
    pairs = returning_states(model, signals, are_sized=True)
    return [replace(spec, fed_by=pairs.get(spec.name, spec.fed_by)) for spec in inputs]


def unchanging(batches: Iterable[Batch], names: Collection[str]) -> dict[str, Array | None]:
    """Return the value of each of these inputs that has only one, or None if it is left out."""
    found: dict[str, Array | None] = dict.fromkeys(names)
    for batch in batches:
        for name in found.keys() & batch.feed.keys():
            if (first := found[name]) is None:
                found[name] = batch.feed[name]
            elif not _is_alike(first, batch.feed[name]):
                del found[name]
        if not found:
            break
    return found


def without_states(batches: Iterable[Batch], names: Collection[str]) -> Iterator[Batch]:
    """Leave these states to be carried. Only the first batch keeps its own, to start from."""
    for index, batch in enumerate(batches):
        feed = {name: x for name, x in batch.feed.items() if not index or name not in names}
        yield replace(batch, feed=feed)


def _is_alike(first: Array, other: Array) -> bool:
    """Tensors that are filled with one number are alike at any size."""
    if first.shape == other.shape or not first.size:
        return np.array_equal(first, other)
    return bool((first == first.flat[0]).all() and (other == first.flat[0]).all())


def _has_nan(outputs: dict[str, Any]) -> bool:
    """A sequence is a list of arrays, and a ZipMap's result a list of dicts."""
    parts = (y for x in outputs.values() for y in (x if isinstance(x, list) else [x]))
    arrays = (np.array([*x.values()]) if isinstance(x, dict) else x for x in parts)
    return any(is_array(x, "f") and np.isnan(x).any() for x in arrays)


def _first_state(state: InputSpec, inputs: Sequence[InputSpec], feed: Feed, start: Feed) -> Array:
    """A dynamic size is that of the same name in another input, the batch's, or as at the start."""
    given = [spec for spec in inputs if spec.shape and not spec.is_sequence and spec.name in feed]
    sizes = {
        spec.symbol(axis): size for spec in given for axis, size in enumerate(feed[spec.name].shape)
    }
    sizes.pop(None, None)
    rows, first_rows = (
        next((x[spec.name].shape[spec.batch_axis] for spec in given if spec.name in x), 1)
        for x in (feed, start)
    )
    first = start.get(state.name)
    lengths = {a: n for a, n in enumerate(() if first is None else first.shape) if n != first_rows}
    shape = [
        sizes.get(state.symbol(axis), lengths.get(axis, rows)) if size is None else size
        for axis, size in enumerate(state.shape or ())
    ]
    check_size(state, int(np.prod(shape, dtype=object)))
    return first if first is not None and [*first.shape] == shape else np.zeros(shape, state.dtype)
