"""The checkpoint folder of one run. Only rank 0 reads or writes it."""

import logging
from pathlib import Path
from typing import Any

from onnxq.data.draw import Draw
from onnxq.finetuning import checkpoints
from onnxq.finetuning.checkpoints import BEST, LAST, METRICS, Arrays, Checkpoint, Header
from onnxq.finetuning.ranks import Ranks
from onnxq.finetuning.training.journal import Journal
from onnxq.io.atomic import explained, write_whole

logger = logging.getLogger("onnxq")


def read_checkpoint(path: Path, ranks: Ranks, *, may_be_absent: bool = False) -> Checkpoint | None:
    content = ranks.shared(lambda: checkpoints.content_of(path, may_be_absent=may_be_absent))
    return None if content is None else checkpoints.parse_checkpoint(content, str(path))


class Store:
    """With no folder, it keeps nothing."""

    def __init__(
        self, folder: Path | None, ranks: Ranks, fingerprint: str, run: dict[str, Any], draw: Draw
    ) -> None:
        self._folder, self._ranks = folder, ranks
        self._run, self._fingerprint, self._draw = run, fingerprint, draw
        self.last: Checkpoint | None = None
        self.plan: str | None = None
        """That of the stage that is being trained."""

    def resume(self, label: str, *, force: bool) -> None:
        """Read what an earlier run of the same command left, perhaps with an earlier release."""
        assert self._folder is not None
        self.last = self._read(LAST)
        if self.last:
            self.last.require_model(self._fingerprint, label)
            self.last.require_run(self._run)
            self._draw.span = self.last.header.drawn_from
            logger.info("Resuming after step %d.", self.last.header.steps_done)
        else:
            # Without the last, the best may be of this run's first evaluation, or of another run.
            if not force and (best := self._read(BEST)):
                best.require_model(self._fingerprint, label)
                best.require_run(self._run)
            logger.info("There is no %s yet, so training starts at step 0.", self._folder / LAST)

    def _read(self, name: str) -> Checkpoint | None:
        return read_checkpoint(Path(self._folder or "", name), self._ranks, may_be_absent=True)

    def clear(self) -> None:
        """Remove an earlier run's files, so that none is taken for this one's."""
        for path in checkpoints.files_in(self._folder) if self._ranks.writes else ():
            with explained(path):
                path.unlink(missing_ok=True)

    def write(self, name: str, groups: dict[str, Arrays], **header: Any) -> None:
        if self._folder and self._ranks.writes:
            full = Header(
                fingerprint=self._fingerprint,
                run=self._run,
                drawn_from=self._draw.span or 0,
                plan=self.plan,
                **header,
            )
            checkpoints.write_checkpoint(Checkpoint(full, groups), self._folder / name)

    def write_metrics(self, journal: Journal) -> None:
        if self._folder and self._ranks.writes:
            write_whole(self._folder / METRICS, journal.as_csv())
