"""Carrying a recurrent state from each sample to the next, as the model's caller would."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec, check_size
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Array, Feed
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
    """Fill in each state that a batch lacks, from the batch before or else with zeros."""
    session = cache(open_original)
    before: Feed | None = None
    for step, batch in enumerate(batches, 1):
        if absent := [spec for spec in inputs if spec.fed_by and spec.name not in batch.feed]:
            made = session().named(before) if before else {}
            states = {spec.name: _zeros(spec, inputs, batch.feed) for spec in absent}
            carries = {
                spec.name: spec.fed_by
                for spec in absent
                if spec.fed_by and np.shape(made.get(spec.fed_by, 0)) == states[spec.name].shape
            }
            states |= {name: made[output] for name, output in carries.items()}
            batch = replace(batch, feed=batch.feed | states, carries=carries)
        before = batch.feed
        yield replace(batch, step=step)


def with_lead_ins(batches: Spool[Batch], stream: Spool[Batch]) -> Spool[Batch]:
    """Return some steps of `stream` in their order, each with those that lie before it."""
    steps = sorted(batch.step for batch in batches)
    if not all(steps):
        return batches
    return Spool(
        replace(stream[step - 1], lead_in=tuple(map(stream.__getitem__, range(last, step - 1))))
        for last, step in pairwise([0, *steps])
    )


def unchanging(batches: Iterable[Batch], names: Collection[str]) -> list[str]:
    """Return those of these inputs that the data leaves out, or that are zero or never change."""
    firsts: Feed = {}
    left = list(names)
    for batch in batches if left else ():
        for name in [name for name in left if name in batch.feed]:
            value, first = batch.feed[name], firsts.setdefault(name, batch.feed[name])
            if (value.any() or first.any()) and not np.array_equal(value, first):
                left.remove(name)
    return left


def without_states(batches: Iterable[Batch], names: Collection[str]) -> Iterator[Batch]:
    """Leave these states to be carried. Only the first batch keeps its own, to start from."""
    for index, batch in enumerate(batches):
        feed = {name: x for name, x in batch.feed.items() if not index or name not in names}
        yield replace(batch, feed=feed)


def _zeros(state: InputSpec, inputs: Sequence[InputSpec], feed: Feed) -> Array:
    """Its one dynamic size is that of the same name in another input, or else the batch's."""
    given = [spec for spec in inputs if spec.shape and not spec.is_sequence and spec.name in feed]
    sizes = {
        spec.symbol(axis): size for spec in given for axis, size in enumerate(feed[spec.name].shape)
    }
    sizes.pop(None, None)
    rows = next((feed[spec.name].shape[spec.batch_axis] for spec in given), 1)
    shape = [
        sizes.get(state.symbol(axis), rows) if size is None else size
        for axis, size in enumerate(state.shape or ())
    ]
    check_size(state, int(np.prod(shape, dtype=object)))
    return np.zeros(shape, state.dtype)
