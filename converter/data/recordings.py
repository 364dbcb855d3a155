"""Samples from a recording, in which a model finds its own feeds by its content."""

import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import Error  # type: ignore[import-untyped, unused-ignore]

from onnxq.data.access import is_data_folder, on_disk, reading
from onnxq.data.draw import Draw
from onnxq.data.inputs import InputSpec
from onnxq.data.samples import item_samples
from onnxq.data.stacks import Sample
from onnxq.io.load import LoadedModel
from onnxq.io.reads import note_read
from onnxq.io.remote.stores import is_there
from onnxq.io.remote.transfers import local_copy
from onnxq.io.remote.urls import Location, located, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.recording.index import (
    AGAIN,
    INDEX_FILE,
    StoredFeed,
    StoredInput,
    StoredModel,
    read_index,
    values_name,
)
from onnxq.recording.injected.identity import IN_MEMORY, Identity, identity_of
from onnxq.recording.injected.values import TEXT

_MOST_NAMED = 8


def is_recording(data: object) -> bool:
    if not isinstance(data, str | os.PathLike):
        return False
    with reading(source := located(data)):
        return is_data_folder(source) and is_there(_inside(source, INDEX_FILE))


class Recording:
    def __init__(self, folder: Location) -> None:
        note_read(folder)
        self._folder, self._models = folder, read_index(_inside(folder, INDEX_FILE))

    def feeds_of(self, model: Location | onnx.ModelProto) -> "Feeds | None":
        for graph, weights in self._identities(model):
            # External weights tell models apart only where both sides could read them.
            for fitting in ([weights], [""] if weights else [x.weights for x in self._models]):
                for place, stored in enumerate(self._models):
                    if stored.graph == graph and stored.weights in fitting:
                        return Feeds(_inside(self._folder, values_name(place)), stored)
        return None

    def feeds_of_first(self, models: Sequence[LoadedModel]) -> "Feeds":
        """A converted model has no feeds of its own, and so takes its original's."""
        sources = (model.files[0] if model.files else model.proto for model in models)
        if feeds := next(filter(None, (self.feeds_of(x) for x in sources if x is not None)), None):
            return feeds
        raise self.refusal(models[0].label)

    def _identities(self, model: Location | onnx.ModelProto) -> Iterator[Identity]:
        # No program has run what cannot be parsed, or is too large to be given as bytes.
        with suppress(Error, ValueError, onnx.checker.ValidationError):
            if isinstance(model, onnx.ModelProto):
                yield identity_of(model.SerializeToString())
                return
            with local_copy(model, "the model") as path:
                yield identity_of(path)
                # A program that calls `onnx.load` may get other bytes, with the external data.
                if any(stored.name == IN_MEMORY for stored in self._models):
                    yield identity_of(onnx.load(path, "protobuf").SerializeToString())

    def refusal(self, label: str) -> OnnxqError:
        held = [
            *map(str, self._models[:_MOST_NAMED]),
            *["more"] * (len(self._models) > _MOST_NAMED),
        ]
        return OnnxqError(
            f"The recording {shown(self._folder)} has no feeds for {label}. It holds: "
            f"{'; '.join(held) or 'nothing'}. A model is known by its content, so name the one "
            "that the program ran, or record the program again with this one."
        )


@dataclass(frozen=True)
class Feeds:
    """Those of one model."""

    file: Location
    stored: StoredModel

    def samples(self, inputs: Sequence[InputSpec], draw: Draw) -> Iterator[Sample]:
        """Each is complete. Only in the recording's own order does one follow another."""
        feeds, states = self.stored.feeds, self.stored.states
        # A program may use many sizes, of which --shape takes one.
        places = [i for i, x in enumerate(feeds) if _fits(x, inputs)] or range(len(feeds))
        last = None
        with reading(self.file), on_disk(self.file) as path, path.open("rb") as file:
            for place in map(places.__getitem__, draw.order(len(places))):
                where = f"{shown(self.file)}, feed {place + 1}"
                values = _read(file, feeds[place], inputs, where)
                samples = [*item_samples(values, inputs, where, draw.within(place))]
                follows = feeds[place].follows and last == place - 1 and len(samples) == 1
                carries = states if follows and not draw.span else {}
                yield from (replace(sample, carries=carries) for sample in samples)
                last = place


def _inside(folder: Location, name: str) -> Location:
    return folder / name if isinstance(folder, Path) else folder.joined(name)


def _fits(feed: StoredFeed, inputs: Sequence[InputSpec]) -> bool:
    given = (spec for spec in inputs if spec.name in feed.inputs and not spec.is_sequence)
    return all(x.accepts(s, x.batch_axis) for x in given for s in feed.inputs[x.name].shapes)


def _read(file: IO[bytes], feed: StoredFeed, inputs: Sequence[InputSpec], where: str) -> Any:
    sequences = {spec.name for spec in inputs if spec.is_sequence}
    values: dict[str, Any] = {}
    try:
        sizes = [stored.size for stored in feed.inputs.values()]
        if min([feed.offset, *sizes]) < 0 or feed.offset + sum(sizes) > file.seek(0, 2):
            raise ValueError("it lies past the end of the file")
        file.seek(feed.offset)
        for name, stored in feed.inputs.items():
            arrays = _arrays(file.read(stored.size), stored)
            values[name] = arrays if name in sequences else arrays[0]
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
        SyntaxError,
    ) as error:
        raise OnnxqError(f"{where} is truncated or was edited: {error}. {AGAIN}") from error
    return values


def _arrays(content: bytes, stored: StoredInput) -> list[Array]:
    if zlib.crc32(content) != stored.crc:
        raise ValueError("its checksum is not the one in the index")
    is_text = stored.dtype == TEXT
    flat = (
        np.array(json.loads(content), object) if is_text else np.frombuffer(content, stored.dtype)
    )
    ends = [*accumulate(map(math.prod, stored.shapes), initial=0)]
    if ends[-1] != flat.size:
        raise ValueError(f"an input has {flat.size:,} values, and its shape takes {ends[-1]:,}")
    parts = zip(pairwise(ends), stored.shapes, strict=True)
    return [flat[start:end].reshape(shape) for (start, end), shape in parts]
