"""Splitting stacked arrays into samples: rows of a batch, or complete feeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from onnxq.data.draw import Draw
from onnxq.data.inputs import InputSpec
from onnxq.data.values import typed_feed
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed

UNLABELLED = -100
"""The label of a token that is not scored."""


@dataclass(frozen=True)
class BadLabel:
    """Stands for a label that cannot be read, which is an error only where labels are needed."""

    message: str


def require_readable(labels: Array | None) -> None:
    for label in labels.flat if labels is not None and labels.dtype.kind == "O" else ():
        if isinstance(label, BadLabel):
            raise OnnxqError(label.message)


@dataclass(frozen=True)
class Sample:
    """One sample, in the types of the model's inputs."""

    feed: Feed
    labels: Array | None
    rows: tuple[InputSpec, ...] = ()
    """The inputs of which it holds one row. With none, it is a complete feed."""
    name: str | None = None
    """Its file's name, or its text."""
    fills: dict[str, int] | None = None
    """What pads each input, if it is a row of tokens that may be lengthened."""
    unknown: float = 0
    """The share of its text that became the tokenizer's unknown token."""
    nan_error: str = ""
    """If it holds NaN, the error for a model that does not impute."""
    carries: dict[str, str] | None = None
    """If it was recorded, the states that it had from the sample before, with their outputs."""

    def padded(self, length: int) -> "Sample":
        def pad(row: Array, fill: int) -> Array:
            return np.pad(row, ((0, 0), (0, length - row.shape[1])), constant_values=fill)

        feed = {name: pad(self.feed[name], fill) for name, fill in (self.fills or {}).items()}
        if self.labels is not None and self.labels.ndim == 2:
            return replace(self, feed=feed, labels=pad(self.labels, UNLABELLED))
        return replace(self, feed=feed)


@dataclass(frozen=True)
class _Stack:
    spec: InputSpec
    array: Array
    holds_rows: bool
    """Rows lie along the batch axis. Otherwise complete tensors lie along an extra first axis."""

    def __len__(self) -> int:
        return int(self.array.shape[self.spec.batch_axis if self.holds_rows else 0])

    def part(self, index: int, parts: int) -> Array:
        if not self.holds_rows:
            return self.array[index, ...]
        size = len(self) // parts
        before = (slice(None),) * self.spec.batch_axis
        return self.array[(*before, slice(index * size, (index + 1) * size))]

    def splits_into(self, parts: int) -> bool:
        if not self.holds_rows:
            return len(self) == parts
        return len(self) == parts * (self.spec.fixed_batch or len(self) // parts)

    @property
    def is_setting(self) -> bool:
        """Whether it is one tensor, such as a threshold or a first state, for all samples."""
        shape = self.spec.shape
        if self.spec.is_optional:
            return len(self) == ((self.holds_rows and self.spec.fixed_batch) or 1)
        if shape is None:
            return not self.holds_rows
        is_small = len(shape) <= 1 or self.array.size == 1
        return None not in shape and is_small and self.splits_into(1)


def split_stacks(
    arrays: Feed, labels: Array | None, inputs: Sequence[InputSpec], where: str, draw: Draw
) -> Iterator[Sample]:
    """Yield the samples of one array for each input. No array is read ahead or changed."""
    every = [_stack(arrays[spec.name], spec, where) for spec in inputs]
    # An optional tensor of a free size, such as an adapter, has a length of its own.
    lengths = {len(stack) for stack in every if not stack.spec.has_default}
    stacks = [s for s in every if not s.is_setting and len(s) in lengths] or every
    stacks += [s for s in every if len(s) not in lengths and not s.spec.accepts(s.array.shape)]
    if not any(map(len, stacks)):
        return
    count, as_rows = _sample_count(stacks, where)
    if as_rows:
        # A vector as long as the batch belongs to the rows, although it could be shared.
        vectors = [s for s in every if s.holds_rows and len(s) == count > 1]
        names = {s.spec.name for s in stacks + [s for s in vectors if not s.spec.has_default]}
        stacks = [s for s in every if s.spec.name in names]
    if labels is not None and (len(labels) != count if as_rows else len(labels) % count):
        raise OnnxqError(
            f"{where} has {count} samples but {len(labels)} labels. Give one label a sample."
        )
    split = {stack.spec.name for stack in stacks}
    rows = tuple(stack.spec for stack in stacks) if as_rows else ()
    shares = (
        None if labels is None else labels.reshape(count, len(labels) // count, *labels.shape[1:])
    )
    for index in draw.order(count):
        place = f"{where}, sample {index}" if count > 1 else where
        parts = {
            s.spec.name: s.part(index, count) if s.spec.name in split else s.part(0, 1)
            for s in every
        }
        feed, nan_error = typed_feed(parts, inputs, place)
        yield Sample(feed, None if shares is None else shares[index], rows, nan_error=nan_error)


def _sample_count(stacks: list[_Stack], where: str) -> tuple[int, bool]:
    """Return the number of samples, and whether they are rows rather than complete feeds."""
    lengths = set(map(len, stacks))
    fixed = {stack.spec.fixed_batch for stack in stacks} - {None}
    shares_batch = all(s.holds_rows for s in stacks) and len(lengths) == 1 and len(fixed) <= 1
    # The only axis of a vector of fixed length holds features or tokens, not samples.
    only_vectors = all(s.array.ndim == 1 and s.spec.fixed_batch not in (None, 1) for s in stacks)
    if shares_batch and not only_vectors and not stacks[0].is_setting:
        return len(stacks[0]), True
    count = max(
        (len(s) // (s.spec.fixed_batch or len(s) or 1) if s.holds_rows else len(s)) for s in stacks
    )
    dynamic = {
        (s.spec.symbol(s.spec.batch_axis), len(s))
        for s in stacks
        if s.holds_rows and s.spec.fixed_batch is None
    }
    symbols_agree = len(dict(dynamic)) == len(dynamic)
    if count and symbols_agree and all(stack.splits_into(count) for stack in stacks):
        return count, False
    if len(stacks) == 1:
        raise _shape_error(stacks[0].array, stacks[0].spec, where)
    found = "; ".join(f"{s.spec.name!r} has {list(s.array.shape)} for {s.spec}" for s in stacks)
    raise OnnxqError(
        f"{where}: the arrays hold different numbers of samples: {found}. "
        "Stack the same number for each input, or pass a list of complete feeds."
    )


def _stack(array: Array, spec: InputSpec, where: str) -> _Stack:
    if spec.shape is None:
        return _Stack(spec, array, True) if array.ndim else _Stack(spec, array[None], False)
    if array.size == 1 and set(spec.shape) <= {1} and array.ndim <= 1:
        return _Stack(spec, array.reshape(1, *spec.shape), False)
    if array.ndim == len(spec.shape) + 1 and spec.accepts(array.shape[1:]):
        return _Stack(spec, array, False)
    for rows in _with_every_axis(array, spec):
        if spec.accepts(rows.shape, spec.batch_axis):
            return _Stack(spec, rows, True)
    if array.shape == (0,):
        return _Stack(spec, array, False)
    raise _shape_error(array, spec, where)


def _with_every_axis(array: Array, spec: InputSpec) -> Iterator[Array]:
    """Yield the ways to restore a missing batch axis, and axes whose size can only be 1."""
    shape, batch = spec.shape or (), spec.batch_axis
    if not shape or array.ndim > len(shape) + 1:
        return
    if array.ndim > len(shape):
        if array.shape[batch + 1] == 1:  # Stacked batches of one, for a larger fixed batch.
            yield np.moveaxis(array.squeeze(batch + 1), 0, batch)
        return
    optional = [batch, *(a for a, size in enumerate(shape[:8]) if size == 1 and a != batch)]
    for missing in combinations(optional, len(shape) - array.ndim):
        yield np.expand_dims(array, missing)
    if batch and array.ndim == len(shape):
        yield np.moveaxis(array, 0, batch)


def _shape_error(array: Array, spec: InputSpec, where: str) -> OnnxqError:
    fix = "Stack samples of that shape on axis 0."
    if array.ndim >= 3 and spec.shape is not None and len(spec.shape) >= 3:
        lead = tuple(range(array.ndim - 3))
        for came, wanted, turn in (("NHWC", "NCHW", (2, 0, 1)), ("NCHW", "NHWC", (1, 2, 0))):
            order = (*lead, *(len(lead) + axis for axis in turn))
            turned = [array.shape[axis] for axis in order[-3:]]
            if all(w in (None, size) for w, size in zip(spec.shape[-3:], turned, strict=True)):
                fix = f"The data looks {came} and the model {wanted}: use array.transpose{order}."
                break
    return OnnxqError(
        f"{where}: input {spec.name!r} got {array.dtype.name} "
        f"[{','.join(map(str, array.shape))}], but takes {spec}. {fix}"
    )
