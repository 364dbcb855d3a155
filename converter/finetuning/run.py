"""One fine-tuning, from the user's file to a verified model.

    [float steps] → calibrate → [quantized steps] → rewrite → verify → keep the better

Quantization starts by calibrating the weights as they are then, which also folds batch norms.
"""

import logging
import math
from dataclasses import replace
from pathlib import Path

from onnxq.analysis.scoring import Scorer
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.preparation.prepare import prepare
from onnxq.conversion.replay.file import text_of
from onnxq.conversion.verification.verify import LABEL
from onnxq.finetuning import handover
from onnxq.finetuning.checkpoints import Arrays
from onnxq.finetuning.config import FinetuneConfig
from onnxq.finetuning.network.checks import agreement
from onnxq.finetuning.network.fake_quant import as_tensor
from onnxq.finetuning.network.network import Network
from onnxq.finetuning.network.trainable import require_gradient
from onnxq.finetuning.ranks import Ranks
from onnxq.finetuning.result import Finetuning, Score, Training
from onnxq.finetuning.resuming import resuming
from onnxq.finetuning.setup import set_up
from onnxq.finetuning.training.objective import Figures
from onnxq.finetuning.training.store import read_checkpoint
from onnxq.finetuning.training.trainer import Setup, Trainer
from onnxq.passes.condition.set_constants import SetConstants
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.runtime.named import Named

logger = logging.getLogger("onnxq")

_COMPARED_ITEMS = 32
_KEPT_START = (
    "Training did not improve the model on the held-out samples, so the start is kept. "
    "More data, more --steps or a lower --lr may help."
)


class FinetuningRun:
    """Making one refuses bad input. `run` does the slow work."""

    def __init__(self, pipeline: Pipeline, config: FinetuneConfig, ranks: Ranks) -> None:
        self._pipeline, self._config, self._ranks = pipeline, config, ranks
        self._schedule, label = config.schedule(), pipeline.original.loaded.label
        if self._schedule.batch_size < ranks.count:
            raise OnnxqError(
                f"--batch-size {self._schedule.batch_size} is the total, and leaves some of the "
                f"{ranks.count} processes no sample. Raise it."
            )
        self._float = prepare(
            pipeline.original.named,
            FLOAT_TYPES["fp32"].opset,
            pipeline.runtime,
            label,
            keeps_norms=True,
        )
        self._teacher = Network(self._float.model, ranks)
        require_gradient(self._float.model, label)
        if config.init:
            self._start_from_checkpoint()
        self._setup = set_up(pipeline, config, self._teacher)

    def run(self) -> Finetuning:
        pipeline, setup = self._pipeline, self._setup
        self._scorers = pipeline.scorers_on(setup.parts.samples)
        self._scorer = self._scorers.held_out
        start = self._calibrated(pipeline.original.named, is_trained=not self._schedule.float_steps)
        if not setup.store.last:
            setup.store.clear()
        network, trained, best_step = self._train(start)
        scores = [_score_of(x, setup, self._scorer) for x in (start, trained)]
        helped = best_step > 0 and _is_better(scores[1], scores[0], setup.objective.name)
        conversion = pipeline.conclude(
            trained if helped else start,
            self._scorers,
            may_differ=helped and setup.objective.name == "cross_entropy",
        )
        if not helped:
            conversion.warnings.append(_KEPT_START)
            logger.warning(_KEPT_START)
        training = Training(
            objective=setup.objective.name,
            has_labels=setup.objective.has_labels,
            init=str(self._config.init) if self._config.init else None,
            steps=self._schedule.steps,
            best_step=best_step if helped else 0,
            kept_start=not helped,
            start=scores[0],
            result=scores[helped],
            torch_sqnr_db=self._agreement(network, trained) if helped else None,
            training_samples=len(setup.parts.training),
            samples_per_second=setup.journal.samples_per_second,
            processes=self._ranks.count,
        )
        return Finetuning(conversion, training, writes=self._ranks.writes)

    def _calibrated(self, named: Named, *, is_trained: bool) -> Candidate:
        """The model that the quantized stage trains must be the one in its checkpoint."""
        pipeline, last = self._pipeline, self._setup.store.last
        # Every rank must come to the same graph.
        recipe = replace(pipeline.recipe, scheme=replace(pipeline.recipe.scheme, may_time=False))
        if is_trained and last and last.header.stage == "rounded":
            recipe = resuming(last, recipe, pipeline.asked)
        return pipeline.convert(named, self._scorers, recipe)

    def _train(self, start: Candidate) -> tuple[Network, Candidate, int]:
        """Return the last stage's network, the model that it makes, and its best step."""
        if not self._schedule.float_steps:
            return self._train_quantized(start, None)
        network, last = Network(self._float.model, self._ranks), self._setup.store.last
        if last and last.header.stage == "rounded":
            network.restore(last.group("float", network.snapshot()))
        else:
            profile = None if self._schedule.quantized_steps else self._config.profile
            best_step = Trainer(self._setup, network, "float").train(profile)
        calibrated = self._calibrated(self._with_weights_of(network), is_trained=True)
        if self._schedule.quantized_steps:
            return self._train_quantized(calibrated, network.snapshot())
        return network, calibrated, best_step

    def _train_quantized(
        self, start: Candidate, float_result: Arrays | None
    ) -> tuple[Network, Candidate, int]:
        network = Network(handover.trainable(start), self._ranks, start)
        self._setup.store.plan = text_of(start.plan)
        trainer = Trainer(self._setup, network, "rounded", float_result)
        best_step = trainer.train(self._config.profile)
        return network, handover.trained(start, network), best_step

    def _start_from_checkpoint(self) -> None:
        """The weights of `--init` become the float model: the teacher, and the reference."""
        pipeline, path = self._pipeline, Path(self._config.init)
        checkpoint = read_checkpoint(path, self._ranks)
        assert checkpoint is not None
        checkpoint.require_model(pipeline.original.fingerprint, pipeline.original.loaded.label)
        if checkpoint.header.stage != "float":
            raise OnnxqError(
                f"--init takes a checkpoint of unrounded training, and {path} holds rounded "
                "weights. Make one with --precision fp32, or continue that run with --resume."
            )
        self._teacher.restore(checkpoint.group("network", self._teacher.snapshot()))
        self._float = self._with_weights_of(self._teacher)
        self._teacher = Network(self._float.model, self._ranks)
        pipeline.original.replace_with(
            self._float, f"{pipeline.original.loaded.label} with the weights of {path}"
        )

    def _with_weights_of(self, network: Network) -> Named:
        model = self._float.model.clone()
        run_passes(model, SetConstants(network.learned_constants()))
        return Named(model, self._float.aliases)

    def _agreement(self, network: Network, trained: Candidate) -> float | None:
        session = self._scorer.open(trained.model, LABEL)
        items = self._setup.parts.samples.verification.spread(_COMPARED_ITEMS)
        runs = (run for item in items for run in self._setup.stacker.runs([item]))
        return agreement(network, session, runs).sqnr_db


def _score_of(candidate: Candidate, setup: Setup, scorer: Scorer) -> Score:
    """Score a model as it will be saved, in ONNX Runtime."""
    session, device = scorer.open(candidate.model, LABEL), setup.ranks.device
    totals = []
    for item in setup.parts.samples.verification:
        outputs = [
            [as_tensor(part, device) for part in x] if isinstance(x, list) else as_tensor(x, device)
            for x in session.run(item.feed)
        ]
        [run] = setup.stacker.runs([item])
        totals.append(setup.objective.totals(run, outputs))
    figures, errors = Figures.of(sum(totals)), candidate.score(scorer)
    loss = figures.loss if math.isfinite(figures.loss) and not errors.non_finite else None
    return Score(loss, errors.sqnr_db, figures.top1, figures.top5)


def _is_better(trained: Score, start: Score, objective: str) -> bool:
    """The loss must fall, and the figure that users go by must not."""
    if trained.loss is None or (start.loss is not None and trained.loss >= start.loss):
        return False
    if objective == "cross_entropy":
        return (trained.top1 or 0) >= (start.top1 or 0)
    before, after = (math.inf if x.sqnr_db is None else x.sqnr_db for x in (start, trained))
    return after >= before
