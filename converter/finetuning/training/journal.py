"""The figures of every step: shown as they come, and kept for the metrics log."""

import csv
import io
import logging
import math
import statistics
import time

from onnxq.finetuning.checkpoints import Row
from onnxq.finetuning.training.objective import Figures

logger = logging.getLogger("onnxq")

_COLUMNS = (
    *("step", "rounded", "batch_size", "lr", "loss", "top1", "top5", "samples_per_second"),
    *("held_out_loss", "held_out_top1", "held_out_top5"),
)
_SECONDS_BETWEEN_LINES = 10
_PACED_STEPS = 20


class Journal:
    def __init__(self, steps: int, rows: list[Row]) -> None:
        self.rows, self._steps = rows, steps
        self._shown, self._shown_at = len(rows), time.monotonic()
        self._began: float | None = None
        self._seconds: list[float] = []

    @property
    def samples_per_second(self) -> float | None:
        """Over all steps, without the evaluations and checkpoints between them."""
        return _speed(self.rows)

    def add_step(
        self, figures: Figures, rate: float, samples: int, seconds: float, *, is_rounded: bool
    ) -> None:
        self._began = self._began or time.monotonic() - seconds
        self._seconds.append(seconds)
        setting = {"step": len(self.rows) + 1, "rounded": int(is_rounded), "batch_size": samples}
        speed = {"samples_per_second": samples / max(seconds, 1e-9)}
        self.rows.append({**setting, "lr": rate, **_cells(figures, ""), **speed})
        if time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            self._show_steps()

    def add_evaluation(self, figures: Figures, *, is_best: bool) -> None:
        self.rows[-1] |= _cells(figures, "held_out_")
        self._show_steps()
        logger.info("  held out: %s%s", in_words(figures), ", the best so far" * is_best)

    def as_csv(self) -> bytes:
        """Every cell is a number, so no spreadsheet takes one for a formula."""
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for row in self.rows:
            writer.writerow({k: f"{x:.6g}" if isinstance(x, float) else x for k, x in row.items()})
        return text.getvalue().encode()

    def _show_steps(self) -> None:
        if recent := self.rows[self._shown :]:
            loss, top1, top5 = (_mean(recent, key) for key in ("loss", "top1", "top5"))
            figures = in_words(Figures(math.inf if loss is None else loss, top1, top5))
            done, speed = len(self.rows), _speed(recent)
            left = f", {_duration(self._seconds_left())} left" if done < self._steps else ""
            logger.info("Step %d/%d: %s, %.1f samples/s%s", done, self._steps, figures, speed, left)
        self._shown, self._shown_at = len(self.rows), time.monotonic()

    def _seconds_left(self) -> float:
        """Steps go at their recent pace, and evaluations take the share that they have so far."""
        assert self._began is not None
        overhead = (time.monotonic() - self._began) / max(sum(self._seconds), 1e-9)
        pace = statistics.median(self._seconds[-_PACED_STEPS:])
        return (self._steps - len(self.rows)) * pace * overhead


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def in_words(figures: Figures) -> str:
    if figures.top1 is None:
        return f"loss {figures.loss:.4g}"
    return f"loss {figures.loss:.4g}, top-1 {figures.top1:.1f}%, top-5 {figures.top5:.1f}%"


def _cells(figures: Figures, prefix: str) -> Row:
    loss = figures.loss if math.isfinite(figures.loss) else None
    return {f"{prefix}loss": loss, f"{prefix}top1": figures.top1, f"{prefix}top5": figures.top5}


def _mean(rows: list[Row], key: str) -> float | None:
    values = [value for row in rows if (value := row.get(key)) is not None]
    return statistics.fmean(values) if values else None


def _speed(rows: list[Row]) -> float | None:
    pairs = [(row.get("batch_size"), row.get("samples_per_second")) for row in rows]
    known = [(count, speed) for count, speed in pairs if count and speed]
    seconds = sum(count / speed for count, speed in known)
    return sum(count for count, _ in known) / seconds if known else None
