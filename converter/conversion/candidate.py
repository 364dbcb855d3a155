"""Realizing a plan. The model follows from the plan and the samples, however the plan was made."""

import math
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.other_weights import fit_other_weights
from onnxq.conversion.fitting.weights import Fitted, fit_weights
from onnxq.conversion.planning.revision import fall_back_parts
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.rewrite import rewrite
from onnxq.conversion.settling import settle
from onnxq.conversion.verification.verify import verify
from onnxq.data.inputs import InputSpec
from onnxq.data.split import TRIAL_SAMPLES, Samples, count_of
from onnxq.passes.core.plan import Plan, Reason


@dataclass(frozen=True, eq=False)
class Candidate:
    """A converted model, and the plan that it carries out."""

    draft: Draft
    scheme: Scheme
    """That of the draft, without any steps on the weights that lost their trial."""
    plan: Plan
    fitted: Fitted
    model: ir.Model
    scores: dict[Scorer, Score] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, draft: Draft) -> "Candidate":
        return _realize(draft, draft.scheme, draft.plan, Fitted())

    def revised(self, edit: Callable[[Plan], object]) -> "Candidate":
        """Return the model of an edited copy of the plan."""
        edit(plan := deepcopy(self.plan))
        settle(self.draft, plan)
        return _realize(self.draft, self.scheme, plan, self.fitted)

    def with_fallback(self, names: Collection[str], precision: str, reason: Reason) -> "Candidate":
        """Return the model with these layers, tables and other weights in a wider precision."""
        return self.revised(lambda plan: fall_back_parts(plan, names, precision, reason))

    def with_nearest_weights(self) -> "Candidate":
        scheme = self.scheme.without_weight_fitting()
        return _realize(self.draft, scheme, deepcopy(self.plan), self.fitted)

    def score(self, scorer: Scorer, gives_up_db: float = -math.inf) -> Score:
        """Raise unless the model is valid and runs. Below `gives_up_db` it is partly checked."""
        score = self.scores.get(scorer) or verify(self.model, scorer, gives_up_db=gives_up_db)
        if score.least_db >= gives_up_db:
            self.scores[scorer] = score
        return score


@dataclass(frozen=True)
class Scorers:
    samples: Samples
    inputs: Sequence[InputSpec]
    held_out: Scorer
    """It gives the verdict."""

    @cached_property
    def trials(self) -> Scorer:
        """To check fitted steps on. Only a handful of data leaves none but calibration's."""
        batches = self.samples.spare or self.samples.calibration
        return self.held_out.on(batches.spread(TRIAL_SAMPLES))

    def for_ranking(self, count: int) -> Scorer:
        """To rank layers on, which leaves the verdict's samples unseen."""
        spare = self.samples.spare
        batches = spare if spare and count_of(spare) >= TRIAL_SAMPLES else self.samples.calibration
        return self.held_out.on(batches.spread(count))


Refinement = Callable[[Candidate, Scorers], Candidate]


def _realize(draft: Draft, scheme: Scheme, plan: Plan, earlier: Fitted) -> Candidate:
    """`earlier` only saves time, on the weights that would come out the same."""
    fitted = fit_weights(draft.model, plan, scheme, draft.moments, draft.ties, earlier)
    fit_other_weights(draft.model, plan, scheme, draft.ties, fitted)
    plan.steps = _steps_taken(plan, fitted, draft.statistics.skipped_padding)
    plan.loss = scheme.loss if fitted.weights or plan.activations else None
    model = rewrite(draft.model, plan, fitted, draft.rescalings)
    return Candidate(draft, scheme, plan, fitted, model)


def _steps_taken(plan: Plan, fitted: Fitted, skipped_padding: bool) -> dict[str, list[str]]:
    factors = plan.channel_factors
    standardized = [n for x in plan.standardizations for n in x.layers]
    steps = {
        "equalization": [name for x in factors if x.kind == "group" for name in x.layers],
        "smoothing": standardized + [n for x in factors if x.kind != "group" for n in x.layers],
        "centering": standardized + [name for x in plan.channel_offsets for name in x.layers],
        "skip_rounding": plan.residual_adds,
        "range_search": [name for name, x in plan.activations.items() if x.is_searched],
        "bias_shaping": plan.shaped_biases,
        "gptq": fitted.rounded_by_gptq,
        "bias_correction": [*fitted.bias_shifts],
        "padding_mask": [
            n for n, x in plan.layers.items() if x.quantizes_inputs and skipped_padding
        ],
        "embeddings": plan.embeddings,
    }
    return {step: [*dict.fromkeys(names)] for step, names in steps.items() if names}
