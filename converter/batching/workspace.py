"""The folder where a batch keeps its logs, its records and its exported models."""

import os
from dataclasses import dataclass
from pathlib import Path

from onnxq.batching.job import Job, Step
from onnxq.io.remote.urls import Location, Url, is_url


@dataclass(frozen=True)
class Workspace:
    folder: Path
    """Where the jobs' relative paths start."""
    work: Path
    """The batch's own folder. Like those paths, it may start from `folder`."""

    @property
    def root(self) -> Path:
        return self.folder / self.work

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def statistics(self) -> Path:
        # It is removed whole, so it must not be a folder that the user has.
        return self.root / ".onnxq-statistics"

    def place(self, name: str) -> Location:
        return Url(name) if is_url(name) else self.folder / name

    def name_of(self, place: Location) -> str:
        """Undo `place`. A relative name stays true when the whole folder moves."""
        if isinstance(place, Url):
            return place
        inside = place.absolute().is_relative_to(self.folder.absolute())
        return os.fspath(place.absolute().relative_to(self.folder.absolute()) if inside else place)

    def steps_of(self, job: Job) -> list[Step]:
        # Hidden, so that no glob finds them.
        return job.steps((self.work / ".exports").as_posix())

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def record(self, kind: str, name: str) -> Path:
        return self.root / "records" / f"{name}.{kind}.json"

    def lock(self, name: str) -> Path:
        return self.root / "locks" / f"{name}.lock"
