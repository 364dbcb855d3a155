"""What is wrong with a list of jobs, found before any of them starts."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxq.batching import gates, keys
from onnxq.batching.job import Job
from onnxq.batching.naming import is_of_folder
from onnxq.batching.sources import is_named_source
from onnxq.batching.workspace import Workspace
from onnxq.generation.client_files import CLIENT_FILES
from onnxq.io.identity import resolved
from onnxq.io.marks import may_be_output
from onnxq.io.remote import stores
from onnxq.io.remote.urls import Location, Url, is_url, shown
from onnxq.passes.core.errors import OnnxqError


def check_files(
    jobs: Sequence[Job], workspace: Workspace, file: Location, table: Location | None
) -> None:
    """Refuse two writers of one file, and a file that one job writes and another reads."""
    readers = {_identity(file): "the jobs file"}
    for job in jobs:
        for key, name in files_read(job):
            readers.setdefault(_identity(workspace.place(name)), f"the {key} of {job.where}")
    written = [
        (f"the {key} of {job.where}", workspace.place(job.settings[key]))
        for job in jobs
        for key in keys.WRITTEN
        if key in job.settings
    ]
    written += [("--csv", table)] if table else []
    writers: dict[str, str] = {}
    folders = {workspace.place(x.output) for x in jobs if is_of_folder(x.settings, workspace)}
    for role, place in written:
        identity = _identity(place)
        if not stores.is_writable(place):
            raise OnnxqError(
                f"{shown(place)} is {role}, but a web address is only read. "
                "Name a local path, or an s3://, oss:// or hf:// URL."
            )
        if isinstance(place, Path) and place not in folders and os.path.isdir(place):  # noqa: PTH112
            raise OnnxqError(f"{place} is {role}, but it is a folder. Name a file in it.")
        if identity in readers:
            raise OnnxqError(
                f"{shown(place)} is {role} and also {readers[identity]}. Inputs are never changed, "
                "and jobs run in any order: choose another path, or use two jobs files."
            )
        if isinstance(place, Path) and _is_foreign(place):
            raise OnnxqError(
                f"{place} is {role}, but onnxq did not write the file that is there, and a job may "
                "read it. Choose another path, or remove the file."
            )
        if identity in writers:
            roles = f"{writers[identity]} and {role}"
            if writers[identity] == role:
                roles = f"{role}, which stands for several jobs"
            raise OnnxqError(
                f"Two jobs would write the same output: {shown(place)} is {roles}. Put what "
                "differs into its name, as in out/{folder}/{model}.{precision}.{loss}.onnx."
            )
        writers[identity] = role


def check_evaluations(jobs: Sequence[Job], workspace: Workspace) -> None:
    for job in jobs:
        data, eval_data = (
            name and (name if is_url(name) else _identity(workspace.place(name)))
            for name in map(job.settings.get, ("data", "eval_data"))
        )
        gate = next((key for key in gates.KEYS if key in job.settings), None)
        if gate and eval_data in (None, data):
            raise OnnxqError(
                f"{job.where}: {gate} needs samples that calibration did not see. "
                "Name them with eval_data, apart from data."
            )
        if eval_data and job.settings.keys() & {"inputs", "outputs"}:
            raise OnnxqError(
                f"{job.where} cuts the model, so the result cannot be evaluated beside the "
                'original. Give it eval_data = "".'
            )


def check_options(jobs: Sequence[Job]) -> None:
    """Refuse options that cannot go together. It reads no file and runs no user's code."""
    # Imported late, since a run with nothing to do should not wait for onnx and NumPy.
    from onnxq.batching.steps import check_step

    for job in jobs:
        try:
            for step in job.steps("."):
                check_step(step)
        except OnnxqError as error:
            raise OnnxqError(f"{job.where}: {error}") from error


def files_read(job: Job) -> Iterator[tuple[str, str]]:
    """Yield the key and the name of each file that the job names as an input."""
    if not is_named_source(job.origin):
        yield "model", job.origin
    yield from keys.paths_in(job.settings, *keys.READ, *keys.CODE)


def _is_foreign(output: Path) -> bool:
    """Tell a file that some job may open without naming it, as it does weights and settings.

    Each job guards what it reads from its own outputs, but cannot from those of the others.
    """
    file = Path(resolved(output))
    return os.path.isfile(file) and (file.name in CLIENT_FILES or not may_be_output(file))  # noqa: PTH113


def _identity(place: Location) -> str:
    """Letter case does not count, since a file that works here should work on any disk."""
    return shown(resolved(place)) if isinstance(place, Url) else str(resolved(place)).casefold()
