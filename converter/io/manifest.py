"""Knowing which files of a folder onnxq wrote, and that they have not changed since."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from onnxq.io.fingerprints import file_digest, file_fingerprint
from onnxq.io.marks import holds, is_converted, is_exported

MANIFEST = ".onnxq.json"
VERSION = 1
Command = Literal["convert", "export", "record"]

_FILE_MANAGERS_OWN = (".DS_Store", "Thumbs.db")
_MAX_BYTES = 2**24
_EXPORTED = (["model.onnx"], ["decoder_model_merged.onnx", "encoder_model.onnx"])


def files_in(folder: Path) -> Iterator[str]:
    """Yield all but the folders themselves. A link counts as a file, wherever it leads."""
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{name}" for name in files_in(Path(entry)))
            else:
                yield entry.name


def write_manifest(folder: Path, command: Command) -> None:
    digests = {name: file_digest(folder / name) for name in files_in(folder)}
    (folder / MANIFEST).write_bytes(_content(command, digests))


def manifest_bytes(command: Command, names: Iterable[str]) -> int:
    return len(_content(command, dict.fromkeys(names, "0" * 64)))


def _content(command: Command, digests: dict[str, str]) -> bytes:
    return json.dumps({"version": VERSION, "command": command, "files": digests}, indent=1).encode()


def losses(folder: Path, command: Command, twin: Path | None) -> Iterator[str]:
    """Yield each file that `command` did not leave as it is in `folder`, with the reason.

    `twin` holds what an earlier release would have copied there, or is None if that is not known.
    """
    manifest = _read(folder / MANIFEST)
    if manifest and manifest[0] != command:
        yield f"the model that `onnxq {manifest[0]}` wrote there"
        return
    digests = manifest[1] if manifest else _as_of_0_3(folder, command, twin)
    for name in files_in(folder):
        if (manifest and name == MANIFEST) or name.rpartition("/")[2] in _FILE_MANAGERS_OWN:
            continue
        if name not in digests or (folder / name).is_symlink():
            yield f"{name}, which onnxq did not write"
        elif (known := digests[name]) and known != file_fingerprint(folder / name).digest:
            since = "onnxq wrote it" if manifest else "0.3.0 wrote it, there or in the original"
            yield f"{name}, which has changed since {since}"


def _read(file: Path) -> tuple[str, dict[str, str | None]] | None:
    """One that is damaged, or from a later version, vouches for nothing."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if file.stat().st_size <= _MAX_BYTES:
            content = json.loads(file.read_bytes())
            if content["version"] == VERSION and content["command"] in get_args(Command):
                return content["command"], {k: str(x) for k, x in content["files"].items()}
    return None


def _as_of_0_3(folder: Path, command: Command, twin: Path | None) -> dict[str, str | None]:
    """Make the manifest that 0.3.0 did not write. Its graphs have marks; the rest are copies."""
    if command == "export":
        found = (names for names in _EXPORTED if is_exported(folder / names[0]))
        graphs = [name for name in next(found, []) if not is_converted(folder / name)]
    else:
        names = (
            x for x in files_in(folder) if twin and x.endswith(".onnx") and (twin / x).exists()
        )
        graphs = [name for name in names if is_converted(folder / name)]
    digests: dict[str, str | None] = {}
    for name in files_in(folder) if graphs else ():
        file = os.fsencode(name.rpartition("/")[2])
        reference = b"location\x12" + bytes([len(file)]) + file  # As protobuf writes it.
        if twin is None or name in graphs or any(holds(folder / x, reference) for x in graphs):
            digests[name] = None
        elif digest := file_fingerprint(twin / name).digest:
            digests[name] = digest
    return digests
