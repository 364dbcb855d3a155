"""Ranking layers by what their fallback would give the model's outputs, for what it costs."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxq.io import progress
from onnxq.passes.core.graph import Array, inputs_of, is_constant, name_of, nodes_by_name
from onnxq.passes.core.weights import constants_of, size_of

# Each probe runs the whole model, so a fixed number keeps the time linear in the model's size.
GROUPS, SPLITS = 64, 32


def noise_of_each(
    parts: Sequence[str],
    probe: Callable[[list[str]], float],
    most_groups: int = GROUPS,
    splits: int = SPLITS,
) -> dict[str, float]:
    """`probe` returns the outputs' noise with only the given parts quantized.

    In a deep model, neighbours are probed together, and the loudest groups are then halved.
    """
    count = min(len(parts), most_groups)
    groups = [
        list(parts[i * len(parts) // count : (i + 1) * len(parts) // count]) for i in range(count)
    ]
    found = [(probe(group), group) for group in progress.track(groups, "Ranking layers", count)]
    for _ in progress.track(range(min(len(parts) - count, splits)), "Ranking closely"):
        loudest = max((item for item in found if len(item[1]) > 1), key=lambda item: item[0])
        found.remove(loudest)
        group = loudest[1]
        found += [
            (probe(half), half) for half in (group[: len(group) // 2], group[len(group) // 2 :])
        ]
    return {name: noise / len(group) for noise, group in found for name in group}


def cost_of_each(parts: Sequence[str], model: ir.Model) -> dict[str, float]:
    """A part costs its share of the parts, which stands for time, and its share of the weights."""
    return {name: 1 / len(parts) + share for name, share in weight_shares(parts, model).items()}


def weight_shares(parts: Sequence[str], model: ir.Model) -> dict[str, float]:
    tensors = {name_of(value): [value] for value in constants_of(model)}
    tensors |= {name: inputs_of(node)[:2] for name, node in nodes_by_name(model).items()}
    weights = {name: sum(size_of(v) for v in tensors[name] if is_constant(v)) for name in parts}
    total = sum(weights.values()) or 1
    return {name: weights[name] / total for name in parts}


def by_gain_per_cost(noise: Mapping[str, float], cost: Mapping[str, float]) -> list[str]:
    return sorted(cost, key=lambda name: -noise[name] / cost[name])


def chosen_within(
    noise: Mapping[str, float],
    shares: Mapping[str, Array | float],
    limit: float,
    least_noise: Callable[[float], float],
) -> list[str]:
    """Return the parts that gain most for their `shares`, whose sums must stay within `limit`.

    `least_noise` says what a part must make to be worth it, given the noise that is left.
    """
    chosen, spent, left = [], np.zeros(()), sum(noise.values())
    for name in by_gain_per_cost(noise, {x: float(np.sum(shares[x])) or math.inf for x in noise}):
        if noise[name] > least_noise(left) and np.max(spent + shares[name]) <= limit:
            chosen.append(name)
            spent, left = spent + shares[name], left - noise[name]
    return chosen
