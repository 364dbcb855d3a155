"""Realizing a plan. The model follows from the plan and the samples, however the plan was made."""

import math
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.other_weights import fit_other_weights
from onnxq.conversion.fitting.sequence import fit_in_sequence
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
    is_provisional: bool = False
    """Whether sequential fitting made its weights for an earlier plan. That suits a search."""
    scores: dict[Scorer, Score] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, draft: Draft) -> "Candidate":
        return _realize(draft, draft.scheme, draft.plan, None)

    @classmethod
    def rough(
        cls, draft: Draft, edit: Callable[[Plan], object], like: "Candidate | None" = None
    ) -> "Candidate":
        """Return quickly a model with the nodes and the size that an edited plan would give."""
        edit(plan := replace(deepcopy(draft.plan), is_sequential=False))
        settle(draft, plan)
        scheme = replace(draft.scheme.without_weight_fitting(), loss="")
        return _realize(draft, scheme, plan, like.fitted if like else Fitted())

    def revised(self, edit: Callable[[Plan], object]) -> "Candidate":
        """Return the model of an edited copy of the plan."""
        edit(plan := deepcopy(self.plan))
        settle(self.draft, plan)
        is_stale = plan.is_sequential and (self.is_provisional or plan != self.plan)
        return replace(
            _realize(self.draft, self.scheme, plan, self.fitted), is_provisional=is_stale
        )

    def final(self) -> "Candidate":
        """Return the model that a replay of its plan would give."""
        return self.in_sequence() if self.is_provisional else self

    def in_sequence(self) -> "Candidate":
        return _realize(self.draft, self.scheme, replace(self.plan, is_sequential=True), None)

    def with_fallback(self, names: Collection[str], precision: str, reason: Reason) -> "Candidate":
        """Return the model with these layers, tables and other weights in a wider precision."""
        return self.revised(lambda plan: fall_back_parts(plan, names, precision, reason))

    def with_nearest_weights(self) -> "Candidate":
        plan = replace(self.plan, is_sequential=False)
        return _realize(self.draft, self.scheme.without_weight_fitting(), plan, self.fitted)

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
    has_host: bool = False
    """Whether another runtime than ONNX Runtime may run the candidates."""

    @cached_property
    def emulated(self) -> "Scorers":
        """For refinements, whose choices must not depend on what is installed."""
        if not self.has_host:
            return self
        return Scorers(self.samples, self.inputs, self.held_out.at("trial"))

    @cached_property
    def trials(self) -> Scorer:
        """To check fitted steps on. Only a handful of data leaves none but calibration's."""
        batches = self.samples.spare or self.samples.calibration
        return self.emulated.held_out.on(batches.spread(TRIAL_SAMPLES))

    def for_ranking(self, count: int) -> Scorer:
        """To rank layers on, which leaves the verdict's samples unseen."""
        spare = self.samples.spare
        batches = spare if spare and count_of(spare) >= TRIAL_SAMPLES else self.samples.calibration
        return self.emulated.held_out.on(batches.spread(count))


Refinement = Callable[[Candidate, Scorers], Candidate]


def _realize(draft: Draft, scheme: Scheme, plan: Plan, earlier: Fitted | None) -> Candidate:
    """The weights of `earlier` are kept where the plan says the same of them."""
    if earlier is None:
        earlier = fit_in_sequence(draft, scheme, plan) if plan.is_sequential else Fitted()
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
        "rotation": plan.rotated_layers,
        "skip_rounding": plan.residual_adds,
        "range_search": [name for name, x in plan.activations.items() if x.is_searched],
        "bias_shaping": plan.shaped_biases,
        "gptq": fitted.rounded_by_gptq,
        "sequential": fitted.rounded_by_gptq * plan.is_sequential,
        "bias_correction": [*fitted.bias_shifts],
        "padding_mask": [
            n for n, x in plan.layers.items() if x.quantizes_inputs and skipped_padding
        ],
        "embeddings": plan.embeddings,
    }
    return {step: [*dict.fromkeys(names)] for step, names in steps.items() if names}
