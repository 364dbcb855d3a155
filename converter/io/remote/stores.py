"""Reading and finding files, whether a path or a URL names them."""

import glob
import os
from contextlib import closing
from pathlib import Path

from onnxq.io.reads import note_absent, note_read
from onnxq.io.remote.drivers import store_of
from onnxq.io.remote.listings import files_matching, is_file
from onnxq.io.remote.transfers import Copies, local_name
from onnxq.io.remote.urls import Location, Name, Url, located
from onnxq.passes.core.errors import OnnxqError


def read_bytes(name: Name, what: str, limit: int) -> bytes:
    """Return a file of at most `limit` bytes. `what` names it in errors, as "the config" does."""
    if isinstance(place := located(name), Url):
        with closing(Copies()) as copies:
            return copies.fetch(place, what, limit=limit).read_bytes()
    note_read(place)
    try:
        with place.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise OnnxqError(f"Cannot read {what} {place}: {error.strerror}.") from error
    if len(content) > limit:
        raise OnnxqError(
            f"{place} is over the limit of {limit:,} bytes for {what}. Check the path."
        )
    return content


def is_there(place: Location) -> bool:
    """Look for a file that is used if it exists."""
    is_found = is_file(place) if isinstance(place, Url) else os.path.isfile(place)  # noqa: PTH113
    note_read(place) if is_found else note_absent(place)
    return is_found


def matches(pattern: Name) -> list[Location]:
    """Return the files that a glob matches, sorted. `**` stands for any number of folders."""
    if isinstance(place := located(pattern), Url):
        return [*files_matching(place)]
    found = map(Path, glob.glob(os.fspath(pattern), recursive=True))  # noqa: PTH207
    return [*sorted(filter(Path.is_file, found))]


def is_writable(name: Name) -> bool:
    """Tell whether this kind of store takes files. Rights are `check_output`'s to try."""
    return not isinstance(place := located(name), Url) or store_of(place).is_writable


def default_output(model: Name, name: str) -> Location:
    """Return where the file `name` goes: beside `model`, or here if that is on the web or a hub."""
    if isinstance(place := located(model), Path):
        return place.with_name(name)
    output = place.joined(f"../{name}")
    return output if store_of(place).takes_default_output else Path(local_name(output))
