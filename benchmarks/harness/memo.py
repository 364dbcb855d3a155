"""Results that are kept on disk for as long as what they were made from is unchanged."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


def fingerprint(sources: Iterable[object]) -> str:
    """Digest a path's content, so that a copy elsewhere is the same, and anything else's text."""
    digest = hashlib.sha256()
    for source in sources:
        digest.update(source.read_bytes() if isinstance(source, Path) else f"{source}\0".encode())
    return digest.hexdigest()


def remembered(path: Path, sources: Iterable[object], make: Callable[[], Any]) -> Any:
    """Return what `make` gave for these sources, which the JSON file at `path` keeps."""
    key = fingerprint(sources)
    if path.exists() and (kept := json.loads(path.read_text()))["key"] == key:
        return kept["result"]
    path.unlink(missing_ok=True)
    result = make()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"key": key, "result": result}))
    return result
