"""A recording as it is stored: an index, and a file of plain values for each model."""

import json
from dataclasses import dataclass
from pathlib import Path

from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError

VERSION = 1
INDEX_FILE = "onnxq-recording.json"
AGAIN = "Copy the recording again, or make a new one with `onnxq record`."

_MAX_BYTES = 2**28


@dataclass(frozen=True)
class StoredInput:
    dtype: str
    shapes: list[list[int]]
    """One, unless it is a sequence."""
    size: int
    crc: int


@dataclass(frozen=True)
class StoredFeed:
    offset: int
    """Where its inputs start in the model's file, one after the other."""
    inputs: dict[str, StoredInput]
    follows: bool
    """Whether its states are outputs of the feed before it."""


@dataclass(frozen=True)
class StoredModel:
    name: str
    graph: str
    weights: str
    states: dict[str, str]
    """The output that the program fed each from."""
    feeds: list[StoredFeed]

    def __str__(self) -> str:
        steps = sum(feed.follows for feed in self.feeds)
        feeds = f"{len(self.feeds):,} feed{'s' * (len(self.feeds) != 1)} of {self.name}"
        streams = len(self.feeds) - steps
        return f"{feeds}, in {streams} stream{'s' * (streams != 1)}" if steps else feeds


def values_name(place: int) -> str:
    """Return the file of the model that has this place in the index."""
    return f"feeds-{place}.bin"


def write_index(folder: Path, models: list[StoredModel]) -> None:
    content = json.dumps({"version": VERSION, "models": models}, default=vars)
    (folder / INDEX_FILE).write_text(content, "utf-8")


def read_index(file: Location) -> list[StoredModel]:
    from pydantic import TypeAdapter, ValidationError

    text = read_bytes(file, "the recording", _MAX_BYTES)
    try:
        content = json.loads(text)
        if (version := content["version"]) != VERSION:
            raise OnnxqError(
                f"{shown(file)} has the version {version!r:.20}, and this onnxq reads recordings "
                f"of version {VERSION}. Upgrade onnxq, or make a new one with `onnxq record`."
            )
        return TypeAdapter(list[StoredModel]).validate_python(content["models"])
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"at models.{'.'.join(map(str, first['loc'])):.100}: {first['msg']}"
    except (ValueError, RecursionError, LookupError, TypeError):
        fault = "it is no JSON object with `version` and `models`"
    raise OnnxqError(f"{shown(file)} is truncated or was edited ({fault}). {AGAIN}")
