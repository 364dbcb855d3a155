"""Choosing where a float model's channels are evened out, so that it rounds well."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Observer, Statistics
from onnxq.conversion.calibration.ranges import ChannelProfile
from onnxq.conversion.conditioning.noise import Choice, Reader, Rounded, choose_factors
from onnxq.conversion.conditioning.sites import Site, find_sites
from onnxq.conversion.planning.scheme import Scheme
from onnxq.data.batches import Batch
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.plan import ChannelFactors, Plan

_PROFILED_SAMPLES = 32
# A Mul costs time at every run, and folded factors cost nothing.
_LEAST_GAIN_DB = {"group": 0.25, "input": 1.5, "output": 3.0}
# So few rows understate each channel's peak, and a stored range would clip the stretched ones.
_FEW_ROWS, _LEAST_GAIN_ON_FEW_DB = 256, 5.0
# GPTQ cancels about this much of the weights' rounding noise.
_NOISE_AFTER_GPTQ = 0.3


def choose_channel_factors(
    model: ir.Model,
    plan: Plan,
    scheme: Scheme,
    excluded: Mapping[str, str],
    observer: Observer,
    batches: Spool[Batch],
) -> list[ChannelFactors]:
    """Profile the channels that the draft `plan` rounds, and return the factors worth having."""
    sites = find_sites(model, plan, excluded, scheme.steps)
    seen = Statistics()
    for site in sites:
        for name in site.tensors:
            if name in plan.activations or name in site.ceilings or _is_read_by(site, name):
                seen.profiles[name, site.axis] = ChannelProfile(site.axis)
    observer.observe(model, batches.spread(_PROFILED_SAMPLES), seen, "Profiling channels")

    weight_noise = _NOISE_AFTER_GPTQ if "gptq" in scheme.steps else 1.0
    return [
        ChannelFactors(site.kind, [x.name for x in site.readers or site.sources], choice.exponents)
        for site in sites
        if (choice := _choose(site, plan, seen, weight_noise))
        and choice.gain_db >= _least_gain_db(site, plan, seen)
    ]


def _least_gain_db(site: Site, plan: Plan, seen: Statistics) -> float:
    rows = [
        seen.profiles[name, site.axis].count
        for name in site.tensors
        if (rounding := plan.activations.get(name)) and not rounding.is_dynamic
    ]
    return _LEAST_GAIN_ON_FEW_DB if rows and max(rows) < _FEW_ROWS else _LEAST_GAIN_DB[site.kind]


def _is_read_by(site: Site, name: str) -> bool:
    return any(layer.inputs[0].name == name for layer in site.readers)


def _choose(site: Site, plan: Plan, seen: Statistics, weight_noise: float) -> Choice | None:
    profiles = {n: p for n in site.tensors if (p := seen.profiles.get((n, site.axis)))}
    if not all(profile.is_usable for profile in profiles.values()):
        return None
    with np.errstate(all="ignore"):
        readers = [
            Reader(layer, profiles[name_of(layer.inputs[0])], weight_noise)
            for layer in site.readers
        ]
        return choose_factors(
            [
                Rounded(p, how.is_dynamic)
                for n, p in profiles.items()
                if (how := plan.activations.get(n))
            ],
            readers,
            [(profiles[name], ceiling) for name, ceiling in site.ceilings.items()],
        )
