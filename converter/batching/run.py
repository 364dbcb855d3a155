"""One run of a batch: what is left to do, in which order, and what came of it."""

import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxq.batching.gates import missed_gates
from onnxq.batching.job import Job
from onnxq.batching.records import Records
from onnxq.batching.result import JobResult
from onnxq.batching.sources import is_named_source
from onnxq.batching.task import Outcome, Task
from onnxq.batching.worker import Outcomes
from onnxq.batching.workspace import Workspace
from onnxq.io.atomic import explained
from onnxq.io.remote.urls import shown
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.runtime.verified_with import VerifiedWith

logger = logging.getLogger(__name__)


class Run:
    """Making one finds out which jobs are still current. `finish` does the others."""

    def __init__(self, jobs: Sequence[Job], workspace: Workspace, *, is_dry: bool) -> None:
        self._jobs, self._workspace = jobs, workspace
        records = Records(workspace, is_read_only=is_dry)
        self._outcomes = {job.name: self._recalled(job, records) for job in jobs}
        self.pending = [job for job in jobs if self._outcomes[job.name] is None]

    def finish(self, execute: Callable[[list[Task]], Outcomes], timeout: float | None) -> None:
        jobs = {job.name: job for job in self.pending}
        left = Counter(job.group for job in self.pending)
        tasks = [self._task(job, left[job.group] > 1, timeout) for job in _in_order(self.pending)]
        self._prepare_folders(tasks)
        try:
            with closing(execute(tasks)) as outcomes:
                for number, (task, outcome) in enumerate(outcomes, 1):
                    job, self._outcomes[task.name] = jobs[task.name], outcome
                    result = self._result(job)
                    logger.info("[%d/%d] %s: %s", number, len(tasks), result.output, result.status)
                    left[job.group] -= 1
                    if task.statistics and not left[job.group]:
                        shutil.rmtree(task.statistics, ignore_errors=True)
        finally:
            shutil.rmtree(self._workspace.statistics, ignore_errors=True)

    def results(self) -> tuple[JobResult, ...]:
        return tuple(map(self._result, self._jobs))

    def _recalled(self, job: Job, records: Records) -> Outcome | None:
        outcome = Outcome()
        for step in self._workspace.steps_of(job):
            if not (record := records.current(step)):
                return None
            outcome.add(record)
        return outcome

    def _task(self, job: Job, has_company: bool, timeout: float | None) -> Task:
        workspace = self._workspace
        return Task(
            name=job.name,
            steps=workspace.steps_of(job),
            workspace=replace(workspace, folder=workspace.folder.absolute()),
            statistics=str((workspace.statistics / job.group).absolute()) if has_company else None,
            timeout=timeout or job.settings.get("timeout"),
        )

    def _prepare_folders(self, tasks: list[Task]) -> None:
        workspace = self._workspace
        # Statistics last for one run, so none can be from another version or library.
        shutil.rmtree(workspace.statistics, ignore_errors=True)
        shared = {Path(task.statistics) for task in tasks if task.statistics}
        with explained(workspace.root):
            for folder in (workspace.logs, *shared):
                folder.mkdir(parents=True, exist_ok=True)

    def _result(self, job: Job) -> JobResult:
        workspace, outcome = self._workspace, self._outcomes[job.name]
        model = job.origin if is_named_source(job.origin) else shown(workspace.place(job.origin))
        known: dict[str, Any] = {key: job.settings.get(key) for key in ("precision", "loss")}
        if not outcome:
            return JobResult(shown(workspace.place(job.output)), "pending", model, **known)
        known |= outcome.figures | {"seconds": round(outcome.seconds, 2)}
        output = shown(workspace.place(known.pop("output", job.output)))
        known["log"] = str(workspace.log(job.name))
        if runtime := known.get("verified_with"):
            known["verified_with"] = VerifiedWith(**runtime)
        result = JobResult(output, "cached" if outcome.is_cached else "done", model, **known)
        error = outcome.error or missed_gates(job.settings, result)
        return replace(result, status="failed", error=error) if error else result


def _in_order(jobs: Sequence[Job]) -> list[Job]:
    """Keep each group together, so that its statistics can soon go.

    Within it, precisions take turns: two jobs of one precision would wait for the same statistics.
    Those that watch few tensors come last, since the others may have gathered all that they need.
    """
    groups: dict[str, list[tuple[tuple[int, bool], Job]]] = defaultdict(list)
    turns = Counter[tuple[str, object]]()
    for job in jobs:
        turns[kind := (job.group, name := job.settings.get("precision"))] += 1
        precision = PRECISIONS.get(str(name))
        watches_few = bool(precision and not (precision.activations or precision.is_float8))
        groups[job.group].append(((turns[kind], watches_few), job))
    return [job for group in groups.values() for _, job in sorted(group, key=lambda x: x[0])]
