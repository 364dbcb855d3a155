"""What a finished step read, wrote and measured, so that it is not done twice."""

import json
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from onnxq.batching.contents import fingerprint
from onnxq.batching.job import Step, without_secrets
from onnxq.batching.toolchain import toolchain
from onnxq.batching.workspace import Workspace
from onnxq.io.atomic import write_whole
from onnxq.io.fingerprints import Fingerprint
from onnxq.io.ledger import Ledger, keeping_ledger
from onnxq.io.remote.urls import Location, Url, is_url, shown

VERSION = 1
_REQUESTS_AT_ONCE = 8

Files = dict[str, Fingerprint]


@dataclass(frozen=True)
class Record:
    onnxq: str
    """The `toolchain` that did the step."""
    options: dict[str, Any]
    files: Files
    """Inputs as they were when the step looked for them, and outputs as it left them."""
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
        is_broken = step.kind == "convert" and record.figures.get("verdict") == "broken"
        if is_broken and not step.options.get("force"):
            return None
        places = {name: self._place_of(name, step) for name in record.files}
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

    @contextmanager
    def watching(self, step: Step) -> Iterator[Files]:
        """Yield what is filled, at the end, with all that the step has read or looked for."""
        files: Files = {}
        asked: dict[str, Future[Fingerprint]] = {}

        def take(place: Location) -> None:
            # One entry stands for all that was looked for in a folder that is absent.
            while isinstance(place, Path) and not os.path.lexists(place.parent):
                place = place.parent
            if (name := self._name_of(place, step)) in files or name in asked:
                return
            if isinstance(place, Url):
                asked[name] = pool.submit(fingerprint, place)
            else:
                files[name] = fingerprint(place)

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool, keeping_ledger(Ledger(take)):
            yield files
        files |= {name: answer.result() for name, answer in asked.items()}

    def fingerprints(self, step: Step, places: Iterable[Location]) -> Files:
        unknown = dict.fromkeys(places)
        self._seen.clear()
        self._look_at(unknown)
        return {self._name_of(place, step): self._seen[place] for place in unknown}

    def save(self, step: Step, files: Files, figures: dict[str, Any], seconds: float) -> Record:
        self._write(step, record := Record(*_stamp(step), files, figures, seconds))
        return record

    def _name_of(self, place: Location, step: Step) -> str:
        """No record holds a query, so an option's URL is told from another by its key."""
        key = next((key for key, url in _urls_of(step).items() if url == place), None)
        return shown(self._workspace.name_of(place)) + (f"#{key}" if key else "")

    def _place_of(self, name: str, step: Step) -> Location:
        """Undo `_name_of`. A file beside an option's URL gets that URL's login."""
        urls = _urls_of(step)
        if is_url(name) and (url := urls.get(name.rpartition("#")[2])):
            return url
        for root in (url.joined("/") for url in urls.values() if url.is_web):
            if name.startswith(shown(root)):
                return Url(root + name.removeprefix(shown(root)))
        return self._workspace.place(name)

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
    options = {key: value for key, value in step.options.items() if key != "force"}
    return toolchain(), without_secrets(options)


def _urls_of(step: Step) -> dict[str, Url]:
    return {key: Url(value) for key, value in step.options.items() if is_url(value)}
