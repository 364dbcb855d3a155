"""Reading, writing and finding files, whether a path or a URL names them."""

import glob
import hashlib
import os
from contextlib import closing
from pathlib import Path

from onnxq.files.atomic import scratch_in, write_whole
from onnxq.passes.core.errors import OnnxqError
from onnxq.remote.drivers import store_of
from onnxq.remote.listings import files_matching, version_of
from onnxq.remote.transfers import Copies, fetch, local_name
from onnxq.remote.urls import Location, Name, Url, located


def read_bytes(name: Name, what: str, limit: int) -> bytes:
    """Return a file of at most `limit` bytes. `what` names it in errors, as "the config" does."""
    if isinstance(place := located(name), Url):
        with closing(Copies()) as copies:
            return copies.fetch(place, what, limit=limit).read_bytes()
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


def write_bytes(name: Name, data: bytes) -> None:
    """Replace a file, whole or not at all."""
    write_whole(located(name), data)


def matches(pattern: Name) -> list[Location]:
    """Return the files that a glob matches, sorted. `**` stands for any number of folders."""
    if isinstance(place := located(pattern), Url):
        return [*files_matching(place)]
    found = map(Path, glob.glob(os.fspath(pattern), recursive=True))  # noqa: PTH207
    return [*sorted(filter(Path.is_file, found))]


def stamp(name: Name) -> str | None:
    """Return a cheap text that changes with the content of a file or folder.

    It is None for one that is absent, or whose store cannot tell. It does not cover the files that
    this one names. A local stamp also changes when a file is only touched.
    """
    if isinstance(place := located(name), Url):
        return version_of(place)
    try:
        files = sorted(filter(Path.is_file, place.rglob("*"))) if place.is_dir() else [place]
        facts = [(str(file), (s := file.stat()).st_size, s.st_mtime_ns) for file in files]
    except OSError:
        return None
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def is_writable(name: Name) -> bool:
    """Tell whether this kind of store takes files. Rights are `check_output`'s to try."""
    return not isinstance(place := located(name), Url) or store_of(place).is_writable


def default_output(model: Name, name: str) -> Location:
    """Return where the file `name` goes: beside `model`, or here if that is on the web or a hub."""
    if isinstance(place := located(model), Path):
        return place.with_name(name)
    output = place.joined(f"../{name}")
    return output if store_of(place).takes_default_output else Path(local_name(output))


def download(url: Name, folder: Path) -> Path:
    """Return a local file with the content of `url`: a copy in `folder`, or the path itself."""
    if isinstance(place := located(url), Path):
        return place
    file = folder / local_name(place)
    with scratch_in(folder) as scratch:
        fetch(place, scratch, "the file")
        scratch.replace(file)
    return file
