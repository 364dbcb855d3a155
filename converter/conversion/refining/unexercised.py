"""Trying a model on values that its data never gave it, such as a prompt that was always absent.

Most constant inputs are harmless. Where other values do cost accuracy, the model is converted
again, with nothing behind those inputs fitted to the data.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.planning.blocklist import fp32_blocklist, ranges_to_watch
from onnxq.conversion.refining.trials import clip_less
from onnxq.data.batches import Batch
from onnxq.data.flow import tensors_behind
from onnxq.data.variations import Change, Changes, other_lengths, other_values, unused_defaults
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError, some_of
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import is_array, is_op, name_of, words
from onnxq.passes.core.layers import layers_of
from onnxq.tasks.metrics import WORST_DB

# Other values do harm if they cost a bit, and leave less than a sound int8 model has.
_HARMFUL_DB, _SOUND_DB = 6.0, 30.0
_WORTHWHILE_DB = 3.0
_TELLING_VALUES, _FEWEST_SAMPLES = 256, 4
# Their results may grow with the length of an axis, as those of a product of two inputs may.
_GROWING_OPS = words("""
    CumSum Einsum Loop Range ReduceL1 ReduceL2 ReduceLogSum ReduceProd ReduceSum
    ReduceSumSquare Scan
""")


@dataclass(frozen=True)
class _Trial:
    subject: str
    """What the data never varies."""
    tensors: list[str]
    """Where that starts to count."""
    own: Scorer
    varied: list[Scorer]

    def harm_db(self, candidate: Candidate) -> float:
        """Return what the worst of the other values costs."""
        own = min(_db(candidate, self.own), _SOUND_DB + _HARMFUL_DB)
        return own - min(_db(candidate, scorer) for scorer in self.varied)


def allow_for_other_values(best: Candidate, scorers: Scorers) -> Candidate:
    """Some values are simply harder. The rival wins only if they cost it less."""
    for trial in () if best.scheme.needs_static_ranges else _trials(best, scorers):
        if (harm_db := trial.harm_db(best)) > _HARMFUL_DB:
            scheme = replace(best.scheme, unexercised=(*best.plan.unexercised, *trial.tensors))
            rival = _without_overflow(Candidate.of(best.draft.again(scheme)), trial)
            if trial.harm_db(rival) < harm_db - _WORTHWHILE_DB:
                best = clip_less(rival, scorers)
    return best


def doubted(score: Score, chosen: Candidate, scorers: Scorers) -> Score:
    """Where the ranges must be static, only other data can mend them."""
    is_open = chosen.scheme.needs_static_ranges and score.verdict == "good"
    for trial in _trials(chosen, scorers) if is_open else ():
        if trial.harm_db(chosen) > _HARMFUL_DB:
            return score.undecided(
                f"the data never varies {trial.subject}, and other values break the static ranges",
                f"Pass --data that varies {trial.subject} as your program will. If that never "
                "changes, fix it in the model or with --shape.",
            )
    return score


def _trials(candidate: Candidate, scorers: Scorers) -> Iterator[_Trial]:
    model, batches, plan = candidate.draft.model, scorers.samples.calibration, candidate.plan
    if not (candidate.scheme.has_real_data and scorers.held_out.program.is_alone):
        return
    static = {name for name, activation in plan.activations.items() if not activation.is_dynamic}
    nodes, narrow = list(model.graph.all_nodes()), {*plan.half_nodes, *plan.layers}
    fitted = static | {name_of(node.outputs[0]) for node in nodes if node.name in narrow}
    defaults = candidate.draft.observer.defaults
    for changes in (other_values(model, batches), unused_defaults(defaults, batches)):
        telling = {name: x for name, x in changes.items() if fitted & tensors_behind(model, [name])}
        yield from _trial(scorers, telling)
    growing = [name_of(x.outputs[0]) for x in nodes if is_op(x, *_GROWING_OPS)]
    growing += (name_of(x.output) for x in layers_of(model).values() if x.weight is None)
    if static and static & tensors_behind(model, growing):
        for trial in _trial(scorers, other_lengths(model, scorers.inputs, batches)):
            yield replace(trial, subject=f"the length of {trial.subject}", tensors=growing)


def _trial(scorers: Scorers, changes: Changes) -> Iterator[_Trial]:
    """All inputs change together, since a prompt counts only when its flag is set."""
    if not changes:
        return
    own, varied, tried = _some_samples(scorers), [], set[str]()
    for turn in range(max(map(len, changes.values()))):
        together = {name: ways[turn % len(ways)] for name, ways in changes.items()}
        if not (scorer := _varied(own, together)):
            # One value that the model refuses must not keep the others from being tried.
            together = {name: x for name, x in together.items() if _varied(own, {name: x})}
            scorer = _varied(own, together) if together else None
        if scorer:
            varied.append(scorer)
            tried.update(together)
    if names := [name for name in changes if name in tried]:
        yield _Trial(some_of([*map(repr, names)]), names, own, varied)


def _some_samples(scorers: Scorers) -> Scorer:
    """Each runs alone, on the state that the original had."""
    count = math.ceil(_TELLING_VALUES / (scorers.held_out.values_of_a_batch or 1))
    batches = scorers.trials.batches.spread(max(count, _FEWEST_SAMPLES))
    return scorers.held_out.on(Spool(Batch(x.feed, x.count, None, x.padding) for x in batches))


def _varied(own: Scorer, changes: dict[str, Change]) -> Scorer | None:
    """Return None unless the original takes these values, and gives finite answers."""

    def changed(batch: Batch) -> Batch:
        return replace(batch, feed=batch.feed | {n: x(batch.feed[n]) for n, x in changes.items()})

    with suppress(OnnxqError), np.errstate(all="ignore"):
        scorer = own.on(Spool(map(changed, own.batches)))
        arrays = (x for outputs in scorer.answers for x in outputs.values() if is_array(x, "f"))
        return None if any(np.isnan(x).any() for x in arrays) else scorer
    return None


def _db(candidate: Candidate, scorer: Scorer) -> float:
    score = candidate.score(scorer)
    if score.non_finite:
        return WORST_DB
    return math.inf if score.centered_sqnr_db is None else score.centered_sqnr_db


def _without_overflow(candidate: Candidate, trial: _Trial) -> Candidate:
    """Check float16 on the other values too."""
    draft = candidate.draft
    if candidate.scheme.half_type != "fp16":
        return candidate
    seen = Statistics(ranges_to_watch(draft.model))
    batches = Spool(batch for scorer in trial.varied for batch in scorer.batches)
    replace(draft.observer, batches=batches).observe(draft.model, seen, "Trying other values")
    found = fp32_blocklist(draft.model, seen.ranges, FLOAT_TYPES["fp16"])
    return candidate.revised(lambda plan: plan.blocklist.update(found | plan.blocklist))
