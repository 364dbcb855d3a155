"""Which layers of an integer model keep float arithmetic, because that is faster.

The cost rule proposes a few ways to part the model. Unless its choice is clear, each is then timed
as an uncalibrated model with the same nodes, which takes a fraction of a conversion.
"""

import logging
import math
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.watch_list import watch_activations
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.activations import plan_activations
from onnxq.conversion.planning.revision import quantize_weight_only, quantized_layers
from onnxq.conversion.steps.costs import CostModel, lacking_kernels
from onnxq.conversion.steps.equalization import factors_at_gates
from onnxq.conversion.steps.rescaling import apply_factors
from onnxq.conversion.verification.verify import LABEL
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Reason
from onnxq.runtime.session import is_large
from onnxq.runtime.timing import TELLING_MS, latency_ms
from onnxq.targets.backend import Use

logger = logging.getLogger("onnxq")

Floats = frozenset[str]
"""The layers that compute in float."""

_AS_FAST = Reason(
    "speed", "float arithmetic is as fast on this kind of CPU; --full-integer overrules that"
)
_TUNED = Reason("speed", "--tune chose float arithmetic")
_NO_KERNEL = Reason("speed", "ONNX Runtime has no integer kernel for it")
# How many times the rule counts the time of integers. The first is its own choice: float is the
# more accurate, so it gets the cases that are too close to call.
_PENALTIES = (1.1, 0, 0.75, 1.5, 100)
# The rule was seen to be off by up to 0.42 of the time of float.
_CLEAR_SHARE = 0.58
# A model with less work runs in about the runtime's own overhead.
_FEWEST_MACS = 20_000_000
_TIMING_S = 0.2
_AS_FAST_SHARE = 1.04


def _choose_arithmetic(draft: Draft) -> None:
    model, plan, scheme = draft.model, draft.plan, draft.scheme
    plan_activations(model, plan, scheme)
    for layer in lacking_kernels(draft):
        quantize_weight_only(layer, plan, _NO_KERNEL)
    if (chosen := scheme.float_layers) is None:
        own, *others = ways = _ways(draft)
        draft.rival_floats = others if scheme.config.tune else []
        chosen = _fastest(draft, ways) if others and _may_time(draft) else own
        draft.scheme = replace(scheme, float_layers=chosen)
    _keep_floats(draft, chosen)


ARITHMETIC = Step(_choose_arithmetic, only_if=lambda scheme: scheme.may_keep_floats)


def _ways(draft: Draft) -> list[Floats]:
    """Return the likeliest first. With no rule, that is integers everywhere."""
    if draft.scheme.rates:
        costs = CostModel(draft)
        ways = [costs.float_layers(penalty) for penalty in _PENALTIES]
        is_clear = not ways[0] and costs.integer_share < _CLEAR_SHARE
        return [*dict.fromkeys(ways[:1] if is_clear and not draft.scheme.config.tune else ways)]
    layers = quantized_layers(draft.model, draft.plan)
    kinds: tuple[list[Layer], ...] = ([], [x for x in layers if x.is_product], layers)
    return [*dict.fromkeys(frozenset(x.name for x in kind) for kind in kinds)]


def _may_time(draft: Draft) -> bool:
    scheme, backend = draft.scheme, draft.scheme.target.backend
    if not scheme.may_time or scheme.config.tune or scheme.generates:
        return False
    if is_large(draft.model) or draft.sizes.macs.total() < _FEWEST_MACS:
        return False
    use = Use(draft.observer.runtime, "search")
    if backend.is_emulation:
        return backend.is_wanted(use) and not backend.obstacle(draft.model, use)
    return use.runtime.name == "CPU"


def _fastest(draft: Draft, ways: list[Floats]) -> Floats:
    """Timings vary, so among mixes the first stays unless another is clearly faster."""
    backend, feed = draft.scheme.target.backend, draft.observer.batches[0].feed
    use = Use(draft.observer.runtime, "search" if backend.is_emulation else "trial", is_timed=True)
    calls, rough = {}, None
    for way in ways:
        with suppress(OnnxqError):  # Uncalibrated values may be more than a model can take.
            rough = _rough(draft, way, rough)
            (call := partial(backend.open(rough.model, LABEL, use).run, feed))()
            calls[way] = call
    if ways[0] not in calls:
        return ways[0]
    times = dict(zip(calls, latency_ms([*calls.values()], _TIMING_S), strict=True))
    for way, time in times.items():
        logger.debug("With %d layers in float, a run takes %.3g ms.", len(way), time)
    if times[ways[0]] < TELLING_MS:
        return ways[0]
    # Calibration may yet take layers out of an integer chain, which slows it.
    if times[widest := max(times, key=len)] <= _PENALTIES[0] * min(times.values()):
        return widest
    return next(x for x in times if times[x] <= _AS_FAST_SHARE * min(times.values()))


def _rough(draft: Draft, floats: Floats, like: Candidate | None) -> Candidate:
    other = copy(draft)
    other.model, other.plan, other.rescalings = draft.model.clone(), deepcopy(draft.plan), []
    _keep_floats(other, floats)
    other.plan.channel_factors = factors_at_gates(other)
    apply_factors(other)
    # Any range will do that lets the runtime drop a Relu or a Clip, as a real one would.
    other.statistics, other.plan.clipping_cost = Statistics(), math.inf
    plan_activations(other.model, other.plan, other.scheme)
    watch_activations(other.statistics, other.model, other.plan)
    for collector in other.statistics.token_ranges.values():
        collector.add(np.arange(2, dtype=np.float32))
    return Candidate.rough(other, lambda _: None, like)


def _keep_floats(draft: Draft, names: Floats) -> None:
    layers = layers_of(draft.model)
    for name in names:
        reason = _TUNED if draft.scheme.config.tune else _AS_FAST
        quantize_weight_only(layers[name], draft.plan, reason)
