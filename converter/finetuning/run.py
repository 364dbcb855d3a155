"""One fine-tuning, from the user's file to a verified model.

    [float steps] → calibrate → [rounded steps] → rewrite → verify → keep the better

Rounding starts with a calibration of the weights as they are then, which also folds batch norms.
"""

import logging
from dataclasses import replace
from functools import partial

from onnxq.data.batches import Data
from onnxq.finetuning.checkpoints import Arrays
from onnxq.finetuning.corpus import read_corpus, split
from onnxq.finetuning.network.checks import agreement
from onnxq.finetuning.network.network import Network
from onnxq.finetuning.network.planned import Calibrated
from onnxq.finetuning.network.trainable import require_gradient
from onnxq.finetuning.result import Finetuning, Training
from onnxq.finetuning.scoring import is_better, score_of
from onnxq.finetuning.settings import Settings
from onnxq.finetuning.setup import are_independent, set_up
from onnxq.finetuning.training.ranks import Ranks
from onnxq.finetuning.training.store import read_checkpoint
from onnxq.finetuning.training.trainer import Trainer
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.set_constants import SetConstants
from onnxq.pipeline.job import Candidate, Job
from onnxq.pipeline.request import Request
from onnxq.preparation.prepare import Named, prepare
from onnxq.verification.verify import LABEL

logger = logging.getLogger("onnxq")

_COMPARED_ITEMS = 32


class FinetuningRun:
    """Making one refuses bad input. `run` does the slow work."""

    def __init__(
        self, job: Job, request: Request, settings: Settings, data: Data, ranks: Ranks
    ) -> None:
        self._job, self._request, self._settings, self._ranks = job, request, settings, ranks
        self._schedule, label = settings.recipe.schedule, job.original.label
        if self._schedule.batch_size < ranks.count:
            raise OnnxqError(
                f"--batch-size {self._schedule.batch_size} is the total, and leaves some of the "
                f"{ranks.count} processes no sample. Raise it."
            )
        self._float = prepare(
            job.named, FLOAT_TYPES["fp32"].opset, request.runtime, label, keeps_norms=True
        )
        self._teacher = Network(self._float.model, ranks)
        require_gradient(self._float.model, label)
        if settings.init:
            self._start_from_checkpoint()
        corpus = read_corpus(job, request, data, partial(are_independent, job, self._teacher))
        self._parts = split(corpus, job.calibration_count)
        self._setup = set_up(job, request, settings, self._teacher, corpus, self._parts)

    def run(self) -> Finetuning:
        job, setup, samples = self._job, self._setup, self._parts.samples
        self._verifier = job.verifier_on(samples)
        start = job.narrow(job.named, samples, self._verifier)
        if not setup.store.last:
            setup.store.clear()
        network, trained, best_step = self._train(start)
        scores = [score_of(x, setup, self._request.runtime) for x in (start, trained)]
        helped = best_step > 0 and is_better(scores[1], scores[0], setup.objective.name)
        conversion = job.conclude(
            trained if helped else start,
            self._verifier,
            "held-out",
            may_differ=helped and setup.objective.name == "cross_entropy",
        )
        if not helped:
            conversion.warnings.append(_KEPT_START)
            logger.warning(_KEPT_START)
        training = Training(
            objective=setup.objective.name,
            has_labels=setup.objective.has_labels,
            init=str(self._settings.init) if self._settings.init else None,
            steps=self._schedule.steps,
            best_step=best_step if helped else 0,
            kept_start=not helped,
            start=scores[0],
            result=scores[helped],
            torch_sqnr_db=self._agreement(network, trained) if helped else None,
            training_samples=len(self._parts.training),
            samples_per_second=setup.journal.samples_per_second,
            processes=self._ranks.count,
        )
        return Finetuning(conversion, training, writes=self._ranks.writes)

    def _train(self, start: Candidate) -> tuple[Network, Candidate, int]:
        """Return the last stage's network, the model that it makes, and its best step."""
        job, profile = self._job, self._settings.profile
        if not self._schedule.float_steps:
            return self._train_rounded(start, None)
        network, last = Network(self._float.model, self._ranks), self._setup.store.last
        if last and last.header.stage == "rounded":
            network.restore(last.group("float", network.snapshot()))
        else:
            is_last_stage = not self._schedule.rounded_steps
            best_step = Trainer(self._setup, network, "float").train(
                profile if is_last_stage else None
            )
        calibrated = job.narrow(self._with_weights_of(network), self._parts.samples, self._verifier)
        if self._schedule.rounded_steps:
            return self._train_rounded(calibrated, network.snapshot())
        return network, calibrated, best_step

    def _train_rounded(
        self, start: Candidate, float_result: Arrays | None
    ) -> tuple[Network, Candidate, int]:
        model, weights = start.narrowing.trainable(start.narrowed)
        calibrated = Calibrated(start.narrowed.plan, weights, self._request.options)
        network = Network(model, self._ranks, calibrated)
        trainer = Trainer(self._setup, network, "rounded", float_result)
        best_step = trainer.train(self._settings.profile)
        narrowed = start.narrowing.trained(start.narrowed, network.learned())
        outputs = self._verifier.check_outputs(narrowed.model)
        return network, replace(start, narrowed=narrowed, outputs=outputs), best_step

    def _start_from_checkpoint(self) -> None:
        """The weights of `--init` become the float model: the teacher, and the reference."""
        job, path = self._job, self._settings.init
        assert path is not None
        checkpoint = read_checkpoint(path, self._ranks)
        assert checkpoint is not None
        checkpoint.require_model(job.fingerprint, job.original.label)
        if checkpoint.header.stage != "float":
            raise OnnxqError(
                f"--init takes a checkpoint of unrounded training, and {path} holds rounded "
                "weights. Make one with --precision fp32, or continue that run with --resume."
            )
        self._teacher.restore(checkpoint.group("network", self._teacher.snapshot()))
        self._float = self._with_weights_of(self._teacher)
        self._teacher = Network(self._float.model, self._ranks)
        job.start_from(self._float, f"{job.original.label} with the weights of {path}")

    def _with_weights_of(self, network: Network) -> Named:
        model = self._float.model.clone()
        run_passes(model, SetConstants(network.learned().constants))
        return Named(model, self._float.aliases)

    def _agreement(self, network: Network, trained: Candidate) -> float | None:
        session = self._request.runtime.open(trained.narrowed.model, LABEL)
        items = self._setup.held_out.spread(_COMPARED_ITEMS)
        runs = (run for item in items for run in self._setup.stacker.runs([item]))
        return agreement(network, session, runs).sqnr_db


_KEPT_START = (
    "Training did not improve the model on the held-out samples, so the start is kept. "
    "More data, more --steps or a lower --lr may help."
)
