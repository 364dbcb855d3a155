"""Samples from arrays, dicts and iterables, matched to a model's inputs by name."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from onnxq.data.draw import Draw, in_turns
from onnxq.data.inputs import InputSpec, listing_of
from onnxq.data.stacks import Sample, split_stacks
from onnxq.data.values import as_array, typed, typed_feed
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.graph import Array, is_array

logger = logging.getLogger(__name__)

_UNNAMED = "arr_0"  # What `np.savez` calls an array that is given no name.
_LABEL_KEYS = ("label", "labels")


def array_samples(
    data: Any, inputs: Sequence[InputSpec], where: str, draw: Draw
) -> Iterator[Sample]:
    """Yield the samples of stacked arrays, or of an iterable of feeds."""
    if is_array(data, "O") and not _is_text(data):
        data = data.tolist()
    given = _given_in(data, inputs)
    if isinstance(data, Mapping) or hasattr(data, "__array__") or _is_labelled(data, given):
        values, labels = _named(data, given, where)
        _warn_of_raw_pixels(values, given, where)
        if listed := [spec.name for spec in given if _is_listed(values[spec.name], spec)]:
            feeds = _unzipped(values, labels, listed[0], where)
            yield from _feed_samples(feeds, given, where, draw)
        elif any(spec.is_sequence for spec in given):
            yield from _feed_samples([data], given, where, draw)
        else:
            arrays = {spec.name: as_array(values[spec.name], spec, where) for spec in given}
            yield from split_stacks(arrays, labels, given, where, draw)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
        yield from _feed_samples(data, inputs, where, draw)
    else:
        raise OnnxqError(
            f"{where} is of type {type(data).__name__}. Data is a path, an array, a dict of "
            "{input name: array} with samples stacked on axis 0, or an iterable of such dicts."
        )


def _feed_samples(
    feeds: Iterable[Any], inputs: Sequence[InputSpec], source: str, draw: Draw
) -> Iterator[Sample]:
    """An item may hold many samples, so the items that are drawn take turns."""

    def samples_of(turn: int, index: int, item: Any) -> Iterator[Sample]:
        where = f"{source}, item {index}"
        return item_samples(item, inputs, where, draw.within(index), is_first=not turn)

    items: Iterator[Iterator[Sample]]
    if isinstance(feeds, Sequence):
        items = (samples_of(n, i, feeds[i]) for n, i in enumerate(draw.order(len(feeds))))
    else:
        items = (samples_of(index, index, item) for index, item in enumerate(feeds))
        if draw.span:  # A plan that was made from a list is replayed on a generator.
            head = Spool(map(list, islice(items, draw.span)))
            items = chain((iter(head[index]) for index in draw.order(len(head))), items)
    return in_turns(items) if draw.span else chain.from_iterable(items)


def item_samples(
    item: Any, inputs: Sequence[InputSpec], where: str, draw: Draw, *, is_first: bool = False
) -> Iterator[Sample]:
    """Yield a feed as it is if the model takes it so, and else its rows."""
    inputs = _given_in(item, inputs)
    values, labels = _named(item, inputs, where)
    if is_first:
        _warn_of_raw_pixels(values, inputs, where)
    tensors = [spec for spec in inputs if not spec.is_sequence]
    arrays = {spec.name: as_array(values[spec.name], spec, where) for spec in tensors}
    lists = {s.name: _sequence(values[s.name], s, where) for s in inputs if s.is_sequence}
    if all(spec.accepts(arrays[spec.name].shape) for spec in tensors):
        feed, nan_error = typed_feed(arrays, tensors, where)
        yield Sample(feed | lists, labels, nan_error=nan_error)
    else:
        for sample in split_stacks(arrays, labels, tensors, where, draw):
            yield replace(sample, feed=sample.feed | lists)


def _given_in(item: Any, inputs: Sequence[InputSpec]) -> list[InputSpec]:
    """Return the inputs, less the optional ones that `item` leaves out."""
    keys = item if isinstance(item, Mapping) else ()
    return [spec for spec in inputs if not spec.is_optional or spec.name in keys]


def _named(
    item: Any, inputs: Sequence[InputSpec], where: str
) -> tuple[dict[str, Any], Array | None]:
    """Return the value of each input and the labels. Other keys are left out."""
    names = [spec.name for spec in inputs]
    if _is_labelled(item, inputs):
        return {names[0]: item[0]}, _labels(item[1])
    if not isinstance(item, Mapping):
        if len(inputs) != 1:
            raise OnnxqError(
                f"{where} has no input names, but the model takes {listing_of(inputs)}. "
                "Pass a dict or an .npz of {input name: array}."
            )
        return {names[0]: item}, None
    extra = [key for key in item if key not in names]
    label_keys = [key for key in extra if str(key).lower() in _LABEL_KEYS]
    labels = _labels(item[label_keys[0]]) if label_keys else None
    if len(names) == 1 and [key for key in item if key not in label_keys] == [_UNNAMED]:
        return {names[0]: item[_UNNAMED]}, labels
    if missing := [spec for spec in inputs if spec.name not in item]:
        found = ", ".join(map(repr, list(item)[:10])) or "none"
        hint = did_you_mean(missing[0].name, map(str, extra[:1000]))
        raise OnnxqError(
            f"{where} has no array for the input {listing_of(missing)}. Its keys are: {found}."
            f"{hint and ' One of them may be misspelt.'} Name each array as its input."
        )
    return {name: item[name] for name in names}, labels


def _labels(value: Any) -> Array | None:
    # Only `eval` judges labels, so those of other tasks never stop a conversion.
    try:
        return None if value is None else np.array(value, ndmin=1)
    except ValueError:
        return np.fromiter(value, object)


def _is_labelled(item: Any, inputs: Sequence[InputSpec]) -> bool:
    """Tell whether `item` is the pair (array, labels) that data sets and loaders yield."""
    if len(inputs) != 1 or inputs[0].is_sequence:
        return False
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    array, labels = item
    label_rank = 0 if isinstance(labels, int) else getattr(labels, "ndim", 2)
    return bool(label_rank < min(getattr(array, "ndim", 0), 2))


def _is_text(array: Array) -> bool:
    return array.size > 0 and isinstance(array.flat[0], str | bytes)


def _is_listed(value: Any, spec: InputSpec) -> bool:
    """Tell whether `value` lists its samples one by one, as it must when their shapes differ."""
    is_list = isinstance(value, list | tuple) or (is_array(value, "O") and value.ndim == 1)
    if not is_list or len(value) == 0:
        return False
    if all(isinstance(item, list | tuple) for item in value):
        return spec.is_sequence or len(set(map(len, value))) > 1
    return not spec.is_sequence and getattr(value[0], "ndim", 0) > 0


def _unzipped(
    values: dict[str, Any], labels: Array | None, leader: str, where: str
) -> list[dict[str, Any]]:
    count = len(values[leader])
    columns = values if labels is None else {"Label": labels} | values
    stacked = {
        name: column
        for name, column in columns.items()
        if isinstance(column, list | tuple) or np.ndim(column) > 0
    }
    for name, column in stacked.items():
        if len(column) != count:
            raise OnnxqError(
                f"{where} has {count} samples of {leader!r} but {len(column)} of {name!r}. "
                "Give each the same number."
            )
    return [columns | {name: x[index] for name, x in stacked.items()} for index in range(count)]


def _sequence(value: Any, spec: InputSpec, where: str) -> Any:
    if not isinstance(value, list | tuple):
        raise OnnxqError(
            f"{where}: input {spec.name!r} got a {type(value).__name__}, but takes {spec}. "
            "Pass a list of arrays."
        )
    return [typed(as_array(item, spec, where), spec, where) for item in value]


def _warn_of_raw_pixels(values: dict[str, Any], inputs: Sequence[InputSpec], where: str) -> None:
    for spec in inputs:
        dtype = getattr(values[spec.name], "dtype", None)
        if dtype == np.uint8 and spec.dtype.kind == "f" and spec.channel_axis is not None:
            logger.warning(
                "%s: input %r takes %s and got uint8 pixels, which are fed unscaled, from 0 to "
                "255. If the model expects normalized values, normalize the data first.",
                where,
                spec.name,
                spec,
            )
