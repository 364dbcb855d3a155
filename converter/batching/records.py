"""What a finished step read, wrote and measured, so that it is not done twice."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

from onnxq.batching.contents import Fingerprint, fingerprint, onnxq_version
from onnxq.batching.job import Step, without_secrets
from onnxq.batching.workspace import Workspace
from onnxq.files.atomic import write_whole
from onnxq.remote.urls import Location, Url, is_url, shown

VERSION = 1
_REQUESTS_AT_ONCE = 8

Files = dict[str, Fingerprint]


@dataclass(frozen=True)
class Record:
    onnxq: str
    options: dict[str, Any]
    files: Files
    """Inputs as they were before the step, and outputs as it left them."""
    figures: dict[str, Any]
    seconds: float


class Records:
    def __init__(self, workspace: Workspace, *, is_read_only: bool = False) -> None:
        self._workspace, self._is_read_only = workspace, is_read_only
        self._seen: dict[Location, Fingerprint] = {}

    def current(self, step: Step) -> Record | None:
        """Return the step's record, if doing the step again would change nothing."""
        record = self._stored(step)
        if not record or (record.onnxq, record.options) != _stamp(step):
            return None
        # A record holds no secrets, so a signed URL is taken from the step.
        signed = {shown(value): value for value in step.options.values() if is_url(value)}
        places = {name: self._workspace.place(signed.get(name, name)) for name in record.files}
        self._look_at({places[name]: known for name, known in record.files.items()})
        now = {name: self._seen[place] for name, place in places.items()}
        if any(not now[n].digest or now[n].digest != was.digest for n, was in record.files.items()):
            return None
        if now != record.files and not self._is_read_only:
            self._write(step, replace(record, files=now))
        return record

    def _stored(self, step: Step) -> Record | None:
        """A record that is damaged, or from a later version, only costs a rerun."""
        try:
            content = json.loads(self._workspace.record(step.kind, step.name).read_bytes())
            files = {name: Fingerprint(**entry) for name, entry in content.pop("files").items()}
            return Record(files=files, **content) if content.pop("version") == VERSION else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None

    def fingerprints(self, places: Iterable[Location]) -> Files:
        unknown = dict.fromkeys(places)
        self._seen.clear()
        self._look_at(unknown)
        return {shown(self._workspace.name_of(place)): self._seen[place] for place in unknown}

    def save(self, step: Step, files: Files, figures: dict[str, Any], seconds: float) -> Record:
        self._write(step, record := Record(*_stamp(step), files, figures, seconds))
        return record

    def _look_at(self, known: dict[Location, Any]) -> None:
        """Jobs share their files, so each is looked at once."""
        urls = [place for place in known if isinstance(place, Url) and place not in self._seen]
        if urls:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                self._seen |= zip(urls, pool.map(fingerprint, urls), strict=True)
        self._seen |= {p: fingerprint(p, was) for p, was in known.items() if p not in self._seen}

    def _write(self, step: Step, record: Record) -> None:
        content = json.dumps({"version": VERSION, **asdict(record)}, indent=1)
        write_whole(self._workspace.record(step.kind, step.name), content.encode())


def _stamp(step: Step) -> tuple[str, dict[str, Any]]:
    return onnxq_version(), without_secrets(step.options)
