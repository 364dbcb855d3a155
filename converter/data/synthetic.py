"""Seeded inputs for a model that comes with no data.

Sizes and values follow from the graph where it reveals them. The rest are guesses, which are
tried in the runtime until one runs.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.data import hints
from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec, check_size
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, fed_inputs, is_array, name_of
from onnxq.passes.core.protos import stored_bytes
from onnxq.runtime.session import Runtime

Shapes = dict[str, tuple[int, ...]]

# Above this, loading a model just to confirm fixed sizes costs more than it tells.
_CHEAP_TO_LOAD_BYTES = 2**25
_BLOTCH_PIXELS = 16
_WORDS = ("the", "a", "cat", "good", "bad", "one", "two", "yes", "no")


@dataclass(frozen=True)
class _Sizes:
    """A guess at the dynamic sizes."""

    side: int
    length: int
    batch: int = 1


@dataclass(frozen=True)
class _Values:
    """A guess at the values that the graph says nothing about."""

    integers: tuple[int, int]
    are_floats_positive: bool


_SIZES = (
    _Sizes(224, 32),
    _Sizes(256, 512),
    _Sizes(384, 128),
    _Sizes(640, 16000),
    _Sizes(32, 8),
    _Sizes(28, 1),
    *(_Sizes(size, size, size) for size in (1, 2, 3, 4, 8, 16)),
)
_VALUES = (_Values((1, 3), False), _Values((1, 1), True), _Values((0, 0), True))


def synthetic_batches(
    model: ir.Model,
    inputs: Sequence[InputSpec],
    count: int,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> Iterator[Batch]:
    """Return `count` feeds of one shape, the same for the same seed."""
    values = {name_of(value): value for value in fed_inputs(model)}
    sources = [_Source(spec, values[spec.name]) for spec in inputs]
    shapes, guess = _working_guess(model, sources, seed, runtime or Runtime())
    return (Batch(_feed(sources, shapes, guess, seed, index), 1) for index in range(count))


def shuffled(batch: Batch) -> Batch:
    """Return another feed of the same form. A vector may hold sizes, so it stays as it is."""
    rng, feed = np.random.default_rng(0), dict(batch.feed)
    for name, x in feed.items():
        if isinstance(x, np.ndarray) and x.ndim > 1:
            feed[name] = rng.permutation(x, axis=int(np.argmax(x.shape)))
    return Batch(feed, batch.count, padding=batch.padding)


class _Source:
    """Makes the tensors of one input."""

    def __init__(self, spec: InputSpec, value: ir.Value) -> None:
        self.spec = spec
        self._dims = spec.shape if spec.shape is not None else (None,) * hints.likely_rank(value)
        self._weighted = hints.weighted_sizes(value, len(self._dims))
        self._table = hints.table_size(value)
        self._compared = hints.compared_number(value)
        self._words = (spec.dtype.kind == "O" and hints.known_words(value)) or list(_WORDS)
        self._name = spec.name.lower()

    def shape(self, sizes: _Sizes, by_symbol: dict[str, int]) -> tuple[int, ...]:
        """Return the shape under this guess, and note the size that each symbol got."""
        shape = []
        for axis, size in enumerate(self._dims):
            if size is None:
                size = self._weighted.get(axis) or self._guess(axis, sizes)
                if symbol := self.spec.symbol(axis):
                    size = by_symbol.setdefault(symbol, size)
            shape.append(size)
        return tuple(shape)

    def _guess(self, axis: int, sizes: _Sizes) -> int:
        symbol, rank = (self.spec.symbol(axis) or "").lower(), len(self._dims)
        if "+" in symbol:  # A mask that covers a cache too: `past_length + length`.
            terms = map(str.strip, symbol.split("+"))
            return sum(int(term) if term.isdecimal() else sizes.length for term in terms)
        if "batch" in symbol:
            return sizes.batch
        if re.search("seq|len|time|token|frame|past", symbol):
            return sizes.length
        is_unbatched_image = rank == 3 and self.spec.dtype == np.uint8 and self._dims[2] == 3
        if axis == self.spec.batch_axis and not is_unbatched_image:
            return sizes.batch
        if "channel" in symbol or (rank == 4 and axis == 1 and self.spec.channel_axis is None):
            return 3
        is_image = rank == 4 or (rank == 3 and 3 in (self._dims[0], self._dims[2]))
        return sizes.side if is_image else sizes.length

    def tensor(self, shape: tuple[int, ...], guess: _Values, rng: np.random.Generator) -> Array:
        kind = self.spec.dtype.kind
        values: Any
        if kind == "O":
            values = rng.choice(self._words, shape)
        elif "mask" in self._name:
            values = np.ones(shape, bool)
        elif kind == "b":
            values = rng.random(shape) < 0.5
        elif self._table:
            largest = int(np.iinfo(self.spec.dtype).max) if kind in "iu" else 2**11
            values = rng.integers(0, min(self._table, largest + 1), shape)
        elif self.spec.dtype.itemsize == 1 and kind in "iu" and len(shape) > 1:
            values = _pixels(shape, rng) + np.iinfo(self.spec.dtype).min
        elif kind in "iu":
            values = self._integers(shape, guess, rng)
        elif guess.are_floats_positive or math.prod(shape) == 1:
            values = rng.uniform(0.1, 1, shape)
        else:
            values = rng.standard_normal(shape, np.float32)
        return np.asarray(values).astype(self.spec.dtype)

    def _integers(self, shape: tuple[int, ...], guess: _Values, rng: np.random.Generator) -> Any:
        if math.prod(shape) == 1 and guess is _VALUES[0]:
            if self._compared is not None:
                return np.full(shape, self._compared)
            if re.fullmatch(r"sr|sampl(e|ing)_?rate", self._name):
                return np.full(shape, 16000)
        return rng.integers(*guess.integers, shape, endpoint=True)


def _pixels(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return smooth blotches with some grain, which excite a network more as photos do."""
    coarse = [size if size <= 4 else size // _BLOTCH_PIXELS + 2 for size in shape]
    field = rng.uniform(0, 255, coarse).astype(np.float32)
    for axis, (size, knots) in enumerate(zip(shape, coarse, strict=True)):
        if size != knots:
            position = np.linspace(0, knots - 1, size, endpoint=False)
            below = position.astype(int)
            share = (position - below).astype(np.float32).reshape(-1, *[1] * len(shape[axis + 1 :]))
            field = field.take(below, axis) * (1 - share) + field.take(below + 1, axis) * share
    return np.asarray(np.clip(field + 12 * rng.standard_normal(shape, np.float32), 0, 255))


def _feed(sources: list[_Source], shapes: Shapes, guess: _Values, seed: int, index: int) -> Feed:
    rng = np.random.default_rng([seed, index])
    feed: dict[str, Any] = {}
    for source in sources:
        name, is_sequence = source.spec.name, source.spec.is_sequence
        tensors = [source.tensor(shapes[name], guess, rng) for _ in range(3 if is_sequence else 1)]
        feed[name] = tensors if is_sequence else tensors[0]
    return feed


def _candidate_shapes(sources: list[_Source]) -> list[Shapes]:
    candidates: list[Shapes] = []
    refusals = []
    for sizes in _SIZES:
        by_symbol: dict[str, int] = {}
        shapes = {source.spec.name: source.shape(sizes, by_symbol) for source in sources}
        counts = {s.spec: math.prod(max(n, 1) for n in shapes[s.spec.name]) for s in sources}
        try:
            if counts:
                check_size(max(counts, key=counts.__getitem__), sum(counts.values()))
        except OnnxqError as error:
            refusals.append(error)
            continue
        if shapes not in candidates:
            candidates.append(shapes)
    if not candidates:
        raise refusals[0]
    return candidates


def _working_guess(
    model: ir.Model, sources: list[_Source], seed: int, runtime: Runtime
) -> tuple[Shapes, _Values]:
    candidates = _candidate_shapes(sources)
    declared = (source.spec.shape for source in sources)
    has_fixed_sizes = all(shape is not None and None not in shape[1:] for shape in declared)
    if has_fixed_sizes and stored_bytes(model) > _CHEAP_TO_LOAD_BYTES:
        return candidates[0], _VALUES[0]
    try:
        session = runtime.open_as_written(model, "the model on synthetic inputs")
    except OnnxqError:
        # The caller may yet make it load, or will report the failure under the model's name.
        return candidates[0], _VALUES[0]
    failures = []
    for shapes in candidates:
        gave_nan = []
        for guess in _VALUES:
            try:
                outputs = session.run(_feed(sources, shapes, guess, seed, 0))
            except OnnxqError as error:
                failures.append(error)
                continue
            floats = (o for o in outputs if is_array(o, "f"))
            if not any(np.isnan(output).any() for output in floats):
                return shapes, guess
            gave_nan.append(guess)
        if gave_nan:
            return shapes, gave_nan[0]
    raise failures[0]
