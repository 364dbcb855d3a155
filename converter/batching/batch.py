"""`onnxq.batch`: a jobs file in, and for each job a model or a reason."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxq.batching import checks
from onnxq.batching.cluster import run_on_cluster
from onnxq.batching.config import BatchConfig
from onnxq.batching.expansion import expand
from onnxq.batching.job import Job
from onnxq.batching.jobs_file import Overrides, folder_of, read_entries
from onnxq.batching.result import Batch, csv_of
from onnxq.batching.run import Run
from onnxq.batching.worker import run_here
from onnxq.batching.workspace import Workspace
from onnxq.io.atomic import check_output, write_whole
from onnxq.io.ledger import keeping_ledger
from onnxq.io.remote.urls import Name, file_name, located
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)


@keeping_ledger()
def batch(
    file: Name,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    set: Overrides = (),
    dry_run: bool = False,
    csv: Name | None = None,
    work_dir: Name | None = None,
    force: bool = False,
) -> Batch:
    """Run the jobs in `file` that have changed since they last ran.

    The keywords are the flags of `onnxq batch`; `set` also takes a dict. Raises `OnnxqError` for a
    bad file, before any work. A job that fails raises nothing, and is among the result's `failed`.
    """
    if not isinstance(file, str | os.PathLike):
        raise OnnxqError(f"A jobs file is a path or a URL, not {type(file).__name__}.")
    config = BatchConfig.of_call(locals())
    workspace = _workspace_for(file, config.work_dir)
    entries = read_entries(file, set)
    if config.force:
        entries = [replace(entry, table=entry.table | {"force": [True]}) for entry in entries]
    listed = expand(entries, workspace)
    table = next(iter(config.files("written")), None)
    checks.check_files(listed, workspace, located(file), table)
    checks.check_evaluations(listed, workspace)
    run = Run(listed, workspace, is_dry=config.dry_run)
    if table:
        check_output(table)
    if run.pending:
        checks.check_options(run.pending)
        _warn_of_missing_files(run.pending, workspace)
    if run.pending and not config.dry_run:
        logger.info(
            "%d of %d jobs to run. Logs: %s", *map(len, (run.pending, listed)), workspace.logs
        )
        if config.scheduler:
            execute = partial(run_on_cluster, address=config.scheduler, at_once=config.jobs)
        else:
            # Not by the pending ones: a job's threads can change the last digits of its sums.
            execute = partial(run_here, at_once=min(config.jobs or 1, len(listed)))
        run.finish(execute, config.timeout)
    result = Batch(run.results())
    if table:
        write_whole(table, csv_of(result))
    return result


def _workspace_for(file: Name, work_dir: Name | None) -> Workspace:
    folder = folder_of(file)
    if work_dir is None:
        return Workspace(folder, Path(f"{Path(file_name(file)).stem}.work"))
    return Workspace(folder, Path(work_dir) if folder == Path() else Path(work_dir).absolute())


def _warn_of_missing_files(jobs: Sequence[Job], workspace: Workspace) -> None:
    """It is no reason to hold up the other jobs, but the user can mend it while they run."""
    named = {workspace.place(name): job for job in jobs for _, name in checks.files_read(job)}
    for place, job in named.items():
        if isinstance(place, Path) and not os.path.exists(place):  # noqa: PTH110
            logger.warning("%s names %s, which does not exist.", job.where, place)
