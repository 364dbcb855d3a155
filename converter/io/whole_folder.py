"""Output folders that appear whole or not at all, and never over an input or a user's own files."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxq.io.atomic import explained
from onnxq.io.identity import resolved
from onnxq.io.remote.urls import Name, Url, shown
from onnxq.io.scratch import locked, scratch_in
from onnxq.passes.core.errors import OnnxqError

# What Optimum's layout and onnxruntime-genai's hold, and what a file manager adds by itself.
_MODEL_FILE = re.compile(
    r"""(onnx/)?((en|de)coder_(with_past_)?)?model(_merged)?\.onnx
    | ((genai|generation|preprocessor|processor|tokenizer)_)?config\.json
    | (added_tokens|normalizer|special_tokens_map|tokenizer|vocab)\.json
    | (merges|vocab)\.txt | (sentencepiece\.bpe|spiece|tokenizer)\.model | (source|target)\.spm
    | chat_template\.(jinja|json) | additional_chat_templates/[^/]+\.jinja
    | (.*/)?(\.DS_Store|Thumbs\.db)""",
    re.VERBOSE,
)
_WEIGHTS_SUFFIX = re.compile(r"(?<=\.onnx)(\.[0-9a-f]+)?[._]data(_\d+)?$")
# The entries of a scratch folder.
_NEW, _EARLIER = "new", "earlier"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_output_folder(
    name: Name, inputs: Iterable[Name] = (), outputs: Iterable[Name] = ()
) -> None:
    """Refuse, before any work is done, a folder that cannot or must not be replaced.

    An existing one may hold only a model's usual files, and namesakes of an input folder's.
    """
    path = _local(name)
    sources = [place for place in map(resolved, inputs) if isinstance(place, Path)]
    with explained(path):
        if path.exists() and not path.is_dir():
            raise OnnxqError(f"The output {shown(name)} is a file. Name a folder for this model.")
        if _is_within(Path.cwd(), path):
            raise OnnxqError(
                f"The output {shown(name)} is replaced whole, so it cannot be or hold the current "
                "folder. Name a new folder."
            )
        for source in sources:
            if _is_within(source, path) or _is_within(path, source):
                raise OnnxqError(
                    f"The output {shown(name)} overlaps the input {source}, and inputs are never "
                    "changed. Name a folder outside it."
                )
        for output in map(resolved, outputs):
            if isinstance(output, Path) and _is_within(output, path):
                raise OnnxqError(
                    f"The output {shown(name)} is replaced whole, which would lose {output}. "
                    "Write that outside it."
                )
        _refuse_other_files(path, name, sources)
        with scratch_in(next(filter(Path.exists, path.parents))) as probe:
            probe.touch()


@contextmanager
def replacing_folder(name: Name, inputs: Iterable[Name] = ()) -> Iterator[Path]:
    """Yield an empty folder to fill, which then replaces the folder `name` in one step."""
    check_output_folder(name, inputs)
    with explained(path := _local(name)):
        _clear_abandoned(path.parent)
        with scratch_in(path.parent) as scratch:
            try:
                (new := scratch / _NEW).mkdir(parents=True)
                yield new
                _flush(new)
                # The user may have put something there meanwhile.
                _refuse_other_files(path, name, [new])
                _put_in_place(scratch, path)
            finally:
                _clear(scratch)


def _local(name: Name) -> Path:
    if isinstance(path := resolved(name), Url):
        raise OnnxqError(
            f"The output {shown(name)} is a URL, where a folder cannot be replaced in one step. "
            "Write a local folder, and upload that."
        )
    return path


def _is_within(path: Path, folder: Path) -> bool:
    """Compare by identity, since a disk may ignore case or be mounted twice."""
    if not folder.exists():
        return path.is_relative_to(folder)
    return any(place.exists() and place.samefile(folder) for place in (path, *path.parents))


def _files_in(folder: Path) -> Iterator[Path]:
    return (entry for entry in folder.rglob("*") if entry.is_symlink() or not entry.is_dir())


def _refuse_other_files(path: Path, name: Name, namesakes_in: Sequence[Path]) -> None:
    for file in _files_in(path):
        entry = file.relative_to(path).as_posix()
        owner = _WEIGHTS_SUFFIX.sub("", entry)
        if _MODEL_FILE.fullmatch(owner) or any((f / owner).exists() for f in namesakes_in):
            continue
        raise OnnxqError(
            f"The output {shown(name)} is replaced whole, which would lose {entry}: it is none of "
            "the model's graphs, weights, tokenizer or settings. Move it, or name another folder."
        )


def _flush(folder: Path) -> None:
    for path in _files_in(folder):
        # A copy of a read-only file cannot be opened for writing, which Windows needs here.
        with suppress(PermissionError), path.open("rb+" if sys.platform == "win32" else "rb") as f:
            os.fsync(f.fileno())


def _put_in_place(scratch: Path, path: Path) -> None:
    new = scratch / _NEW
    if path.exists():
        with suppress(OSError):  # Not every disk has modes.
            shutil.copymode(path, new)
        if _exchange(new, path):
            return
        (scratch / _EARLIER).mkdir()
        path.rename(scratch / _EARLIER / path.name)
    new.rename(path)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, if the system and the disk can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = _AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other)
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


def _clear(scratch: Path) -> None:
    """Remove a scratch folder. An output that it took away and did not replace goes back."""
    if (scratch / _NEW).exists():
        for earlier in (scratch / _EARLIER).glob("*"):
            if not (place := scratch.with_name(earlier.name)).exists():
                earlier.rename(place)
    shutil.rmtree(scratch, ignore_errors=True)


def _clear_abandoned(parent: Path) -> None:
    """Clear the scratch folders of processes that were killed."""
    for scratch in filter(Path.is_dir, parent.glob(".onnxq-*.part")):
        key = scratch.stem.removeprefix(".onnxq-")
        with suppress(OSError), locked(parent, key, waits=False):
            _clear(scratch)
