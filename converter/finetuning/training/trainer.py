"""The loop that trains one network through the steps of one stage."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

from onnxq.data.batches import Batch
from onnxq.finetuning.checkpoints import BEST, LAST, Arrays, Stage
from onnxq.finetuning.config import FinetuneConfig
from onnxq.finetuning.corpus import Split
from onnxq.finetuning.network.network import Network
from onnxq.finetuning.ranks import Ranks
from onnxq.finetuning.running.library import Tensor
from onnxq.finetuning.schedule import Phase
from onnxq.finetuning.training.journal import Journal, in_words
from onnxq.finetuning.training.loader import Loader, Stacker
from onnxq.finetuning.training.objective import Figures, Objective
from onnxq.finetuning.training.optimizer import Optimizer
from onnxq.finetuning.training.profiling import profiled
from onnxq.finetuning.training.store import Store
from onnxq.io import progress
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger("onnxq")

_LABEL_RATE = 1e-3
# Distillation only has the quantization error to undo, so its steps are in proportion to that.
_RATE_PER_ERROR = 0.01
# Another CPU rounds some values the other way, and another release may quantize more of them.
_MOST_LOSS_ON_RESUMING = 2


@dataclass(frozen=True)
class Setup:
    """What both stages of a run work with."""

    config: FinetuneConfig
    ranks: Ranks
    objective: Objective
    loader: Loader
    stacker: Stacker
    parts: Split
    store: Store
    journal: Journal


@dataclass(frozen=True)
class Best:
    steps_done: int
    loss: float
    snapshot: Arrays


class Trainer:
    def __init__(
        self, setup: Setup, network: Network, stage: Stage, float_result: Arrays | None = None
    ) -> None:
        """`float_result` goes into the checkpoints of the stage that was calibrated from it."""
        self._setup, self._network, self._stage = setup, network, stage
        self._schedule, ranks = setup.config.schedule(), setup.ranks
        self._steps = (
            self._schedule.float_steps if stage == "float" else self._schedule.quantized_steps
        )
        self._carried = {"float": float_result} if float_result else {}
        self._best_written: int | None = None
        self._module = network
        if ranks.count > 1:
            if not ranks.agree_on(network.layout()):
                raise OnnxqError(
                    "The processes calibrated different graphs. Give all the same model, data "
                    "and flags. If their CPUs differ, also give them one --plan."
                )
            # Some scales are not learned at every step, and a branch may not be taken.
            self._module = DistributedDataParallel(network, find_unused_parameters=True)
        start = self._evaluate()
        logger.info("Held out, at the start: %s", in_words(start))
        self._best = Best(self._steps.start, start.loss, network.snapshot())
        self._rate = setup.config.lr or _default_rate(setup.objective.name, start.loss)
        self._optimizer = Optimizer(
            network, start.loss, amp=setup.config.amp, damps=setup.objective.name == "distill"
        )

    def train(self, profile: Path | None) -> int:
        """Leave the network as it was best on the held-out samples, and return after which step."""
        setup, ranks = self._setup, self._setup.ranks
        steps = range(self._resume(), self._steps.stop)
        shares = (self._schedule.positions(step)[ranks.rank :: ranks.count] for step in steps)
        with (
            closing(setup.loader.batches(shares)) as batches,
            profiled(profile if ranks.writes else None, len(steps)) as after_step,
        ):
            for step in progress.track(steps, "Training", len(steps)):
                began, rate = time.perf_counter(), self._rate * self._schedule.rate_share(step)
                figures = self._learn(step, next(batches), rate)
                count, seconds = len(self._schedule.positions(step)), time.perf_counter() - began
                is_rounded = self._stage == "rounded"
                setup.journal.add_step(figures, rate, count, seconds, is_rounded=is_rounded)
                after_step()
                if self._schedule.is_evaluated(step + 1):
                    self._take_stock(step + 1)
        self._network.restore(self._best.snapshot)
        return self._best.steps_done

    def _learn(self, step: int, items: Sequence[Batch], rate: float) -> Figures:
        ranks, runs = self._setup.ranks, self._setup.stacker.runs(items)
        with self._optimizer.mixed_precision():
            outputs = self._module(runs, self._schedule.phase(step))
        totals: Tensor = sum(map(self._setup.objective.totals, runs, outputs))
        # DistributedDataParallel averages over ranks, whose shares of a batch may differ.
        self._optimizer.step(totals[0] * ranks.count / len(self._schedule.positions(step)), rate)
        self._network.finish_step()
        return Figures.of(ranks.sum(totals.detach()))

    def _evaluate(self) -> Figures:
        setup, ranks, size = self._setup, self._setup.ranks, self._schedule.batch_size
        held_out = setup.parts.samples.verification
        indices = range(len(held_out))[ranks.rank :: ranks.count]
        totals: Tensor = torch.zeros(5, dtype=torch.float64, device=ranks.device)
        with torch.no_grad():
            for first in range(0, len(indices), size):
                runs = setup.stacker.runs([held_out[i] for i in indices[first : first + size]])
                totals += sum(map(setup.objective.totals, runs, self._network(runs, Phase())))
        return Figures.of(ranks.sum(totals))

    def _take_stock(self, done: int) -> None:
        store, journal = self._setup.store, self._setup.journal
        self._network.quantization.limit_pairs()
        figures, snapshot = self._evaluate(), self._network.snapshot()
        journal.add_evaluation(figures, is_best=figures.loss < self._best.loss)
        if figures.loss < self._best.loss:
            self._best = Best(done, figures.loss, snapshot)
        best, groups = self._best, {"network": snapshot, **self._carried}
        header = {
            "stage": self._stage,
            "best_step": best.steps_done,
            "best_loss": best.loss if math.isfinite(best.loss) else None,
        }
        if best.steps_done != self._best_written:
            store.write(BEST, {"network": best.snapshot}, **header, steps_done=best.steps_done)
            self._best_written = best.steps_done
        store.write_metrics(journal)
        # The last goes last and holds all that resuming needs, so a kill at any point is safe.
        groups["optimiser"] = self._optimizer.snapshot()
        if best.steps_done != done:
            groups["best"] = best.snapshot
        scaler = self._optimizer.scaler.state_dict()
        store.write(
            LAST, groups, **header, steps_done=done, loss_scaler=scaler, history=journal.rows
        )

    def _resume(self) -> int:
        """Take over the last checkpoint if it is this stage's, and return the next step."""
        last, fresh = self._setup.store.last, self._best.snapshot
        if last is None or last.header.stage != self._stage:
            return self._steps.start
        header = last.header
        best = last.group("network" if header.best_step == header.steps_done else "best", fresh)
        loss = math.inf if header.best_loss is None else header.best_loss
        self._network.restore(best)
        if self._evaluate().loss > _MOST_LOSS_ON_RESUMING * loss + 1e-12:
            raise OnnxqError(
                f"The weights in {last.label} do not give the loss that it has on record, so it "
                "was calibrated into another graph. Finish the run with the release that began it."
            )
        self._best = Best(header.best_step, loss, best)
        self._network.restore(last.group("network", fresh))
        self._optimizer.restore(last.group("optimiser", self._optimizer.snapshot()))
        if self._setup.config.amp:
            scaler = self._optimizer.scaler
            scaler.load_state_dict(scaler.state_dict() | header.loss_scaler)
        return header.steps_done


def _default_rate(objective: str, start_loss: float) -> float:
    if objective == "cross_entropy":
        return _LABEL_RATE
    return _RATE_PER_ERROR * math.sqrt(min(start_loss, 1))
