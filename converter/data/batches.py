"""Samples joined into batches that fit a model's inputs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxq.data.inputs import InputSpec, check_size
from onnxq.data.stacks import Sample
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed

Data = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any]


@dataclass(frozen=True)
class Batch:
    """The inputs of one run."""

    feed: Feed
    count: int
    """The real samples in it. A complete feed is one sample, however many rows it has."""
    labels: Array | None = None
    """The labels of the real rows."""
    padding: int = 0
    """The rows at its end that only repeat others, to fill a fixed batch size."""
    names: tuple[str, ...] = ()
    """What a person calls each real row, if it is a file or a text."""
    step: int = 0
    """Its place among the batches that were read, counted from 1."""
    carries: Mapping[str, str] = field(default_factory=dict)
    """The states that it has from the step before, each with the output that gave it."""
    lead_in: tuple["Batch", ...] = ()
    """The steps just before it, which a model must run to reach it but is not scored on."""
    unknown: float = 0
    """The sum of its samples' shares of unknown text."""
    nan_error: str = ""
    """If it holds NaN, the error for a model that does not impute."""
    is_recorded: bool = False
    """Whether a program was seen to feed it, so that what it carries is no guess."""

    def real_rows(self, tensor: Any) -> Any:
        """Return an input or an output, less the rows that only fill the batch."""
        is_filled = self.padding and getattr(tensor, "shape", ())[:1] == (
            self.count + self.padding,
        )
        return tensor[: self.count] if is_filled else tensor

    def split(self, inputs: Sequence[InputSpec], *parts: list[int]) -> list["Batch"]:
        """Return the rows in `parts`, or one by one, if all inputs have one free number."""
        specs = [spec for spec in inputs if getattr(self.feed[spec.name], "ndim", 1)]
        if any(spec.fixed_batch or spec.is_sequence for spec in specs):
            return [self]
        sizes = {self.feed[spec.name].shape[spec.batch_axis] for spec in specs}
        if len(sizes | (set() if self.labels is None else {len(self.labels)})) != 1 or not sizes:
            return [self]
        return [
            Batch(
                self.feed | {x.name: self.feed[x.name].take(part, x.batch_axis) for x in specs},
                1,
                None if self.labels is None else self.labels[part],
            )
            for part in parts or ([row] for row in range(sizes.pop()))
            if part
        ]


def batched(
    samples: Iterable[Sample], batch_size: int, stops: frozenset[int], where: str
) -> Iterator[Batch]:
    waiting: list[Sample] = []
    seen = 0
    for seen, sample in enumerate(samples, 1):
        if waiting and not _can_join(waiting[0], sample):
            yield _joined(waiting)
            waiting = []
        waiting.append(sample)
        if not sample.rows or len(waiting) == (_fixed_size(sample) or batch_size) or seen in stops:
            yield _joined(waiting)
            waiting = []
    if waiting:
        yield _joined(waiting)
    if not seen:
        raise OnnxqError(
            f"{where} has no samples. Pass at least one; a generator can be read only once."
        )


def _fixed_size(sample: Sample) -> int:
    return max((spec.fixed_batch or 0 for spec in sample.rows), default=0)


def _can_join(first: Sample, other: Sample) -> bool:
    if first.fills and other.fills:
        return len({None if s.labels is None else s.labels.ndim for s in (first, other)}) == 1
    label_shapes = {None if s.labels is None else s.labels.shape for s in (first, other)}
    if first.rows != other.rows or first.feed.keys() != other.feed.keys() or len(label_shapes) > 1:
        return False
    rows = {spec.name for spec in first.rows}
    return all(
        value.shape == other.feed[name].shape
        if name in rows
        else isinstance(value, np.ndarray) and np.array_equal(value, other.feed[name])
        for name, value in first.feed.items()
    )


def _joined(samples: list[Sample]) -> Batch:
    if samples[0].fills:
        length = max(row.shape[1] for sample in samples for row in sample.feed.values())
        samples = [sample.padded(length) for sample in samples]
    first, count = samples[0], len(samples)
    size = _fixed_size(first) or count
    names = tuple(sample.name for sample in samples if sample.name is not None)
    unknown = sum(sample.unknown for sample in samples)
    nan_error = next((sample.nan_error for sample in samples if sample.nan_error), "")
    batch = Batch(first.feed, 1, first.labels, names=names, unknown=unknown, nan_error=nan_error)
    if first.carries is not None:
        batch = replace(batch, carries=first.carries, is_recorded=True)
    if size == 1:
        return batch
    if size > count:
        for spec in first.rows:
            check_size(spec, size * max(first.feed[spec.name].size, 1))
    filled = [samples[index % count] for index in range(size)]
    feed = first.feed | {
        spec.name: np.concatenate([sample.feed[spec.name] for sample in filled], spec.batch_axis)
        for spec in first.rows
    }
    labels = [sample.labels for sample in samples if sample.labels is not None]
    joined = np.concatenate(labels) if labels else None
    return replace(batch, feed=feed, count=count, labels=joined, padding=size - count)
