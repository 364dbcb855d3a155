"""Moving files between a store and this machine."""

import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from onnxq.io.reads import note_download, note_read
from onnxq.io.remote.drivers import connected, store_of
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError

_READ_AHEAD = 8
_LONGEST_NAME = 120


class Copies:
    """A temporary folder. It is removed on `close`, or once nothing refers to it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="onnxq-"))
        self.close = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._origins: dict[str, Url] = {}

    def __fspath__(self) -> str:
        return str(self.folder)

    def fetch(self, url: Url, what: str, name: str = "", limit: int | None = None) -> Path:
        """Download `url`, under its own name unless another is given."""
        file = self.folder / (name or local_name(url))
        self._origins[str(file)] = url
        note_download(url, file)
        fetch(url, file, what, limit)
        return file

    def origin_of(self, file: Location) -> Url:
        return self._origins[str(file)]

    @contextmanager
    def named_by_url(self) -> Iterator[None]:
        """Make an error name the URLs in place of their copies, and remove those."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OnnxqError):
                message = str(error)
                for file in sorted(self._origins, key=len, reverse=True):
                    message = message.replace(file, shown(self._origins[file]))
                error.args = (message,)
            raise


@contextmanager
def local_copy(place: Location, what: str) -> Iterator[Path]:
    """Yield a path as it is, or a download that lasts meanwhile. Errors name its URL."""
    if isinstance(place, Path):
        yield place
        return
    with closing(Copies()) as copies, copies.named_by_url():
        yield copies.fetch(place, what)


def local_name(url: Url) -> str:
    """Return a file name that any disk takes, with the URL's suffix."""
    name = "".join("_" if c in '\\:*?"<>|' or not c.isprintable() else c for c in url.name)
    return name[-_LONGEST_NAME:] if name.strip(".") else "download"


def fetch(url: Url, file: Path, what: str, limit: int | None = None) -> None:
    """Copy `url` to `file`. `what` names it in errors, as "the model" does."""

    def check_size(*sizes: int | None) -> None:
        if limit is not None and max(size or 0 for size in sizes) > limit:
            raise OnnxqError(
                f"{shown(url)} is over the limit of {limit:,} bytes for {what}. Check the URL."
            )

    with connected(url, f"read {what}") as (system, address):
        file.parent.mkdir(parents=True, exist_ok=True)
        if url.is_web:
            from fsspec.callbacks import Callback

            # A web server may tell no size beforehand. Where it does, aiohttp holds it to that.
            system.get_file(address, str(file), callback=Callback(hooks={"size": check_size}))
            return
        entry = system.info(address)
        if entry["type"] != "file":
            raise OnnxqError(f"Cannot read {what} {shown(url)}: it is a folder. Name a file in it.")
        check_size(entry["size"])
        system.get_file(address, str(file))
        if (size := file.stat().st_size) != entry["size"]:
            raise OSError(f"{size:,} bytes arrived in place of {entry['size']:,}")


def read_ahead(urls: Iterable[Url], what: str) -> Iterator[bytes]:
    """Yield each small file's content, with the next few on their way."""

    def read(url: Url) -> bytes:
        with connected(url, f"read {what}", is_fresh=False) as (system, address):
            return bytes(system.cat_file(address))

    pool = ThreadPoolExecutor(_READ_AHEAD)
    waiting: deque[Future[bytes]] = deque()
    try:
        for url in urls:
            note_read(url)
            waiting.append(pool.submit(read, url))
            if len(waiting) == _READ_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def check_upload(url: Url) -> None:
    """Refuse a URL that cannot be written, as far as that shows without writing to it."""
    _require_file_in_writable_store(url)
    with connected(url, "write") as (system, address):
        with suppress(PermissionError):  # The right to write does not bring the right to list.
            if system.isdir(address):
                raise OnnxqError(f"The output {shown(url)} is a folder. Name a file in it.")
        if url.scheme == "hf":
            system.resolve_path(address)  # Raises unless the repository and its revision exist.
        elif url.scheme == "s3":
            # Starting an upload takes the right to write, and shows no object to anyone.
            place = dict(zip(("Bucket", "Key"), system.split_path(address), strict=False))
            started = system.call_s3("create_multipart_upload", **place)
            with suppress(OSError):
                system.call_s3("abort_multipart_upload", UploadId=started["UploadId"], **place)


def upload(file: Path, url: Url) -> None:
    """Replace `url` with `file`. Stores show an object only once all of it has arrived."""
    _require_file_in_writable_store(url)
    with connected(url, "write") as (system, address):
        if url.scheme == "hf":
            _commit(system, file, address)
        else:
            system.put_file(str(file), address)


def remove(url: Url) -> None:
    with connected(url, "remove") as (system, address):
        system.rm_file(address)


def _commit(system: Any, file: Path, address: str) -> None:
    # This driver's put_file closes its stream when interrupted, which commits the part so far.
    hub = import_module("huggingface_hub").HfApi(endpoint=system.endpoint, token=system.token)
    place = system.resolve_path(address)
    if hasattr(place, "bucket_id"):
        hub.batch_bucket_files(place.bucket_id, add=[(str(file), place.path)])
        return
    repository = {key: getattr(place, key) for key in ("repo_id", "repo_type", "revision")}
    hub.upload_file(path_or_fileobj=file, path_in_repo=place.path_in_repo, **repository)


def _require_file_in_writable_store(url: Url) -> None:
    if not store_of(url).is_writable:
        raise OnnxqError(
            f"Cannot write {shown(url)}: {url.scheme}:// is only read. "
            "Name a local path for the output, or an s3://, oss:// or hf:// URL."
        )
    if url.endswith("/") or "/" not in url.partition("://")[2]:
        raise OnnxqError(f"The output {shown(url)} is a folder. Name a file in it.")
