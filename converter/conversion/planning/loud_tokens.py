"""The products of a decoder whose input one range cannot hold.

A few tokens of a language model, such as the first, have values a thousand times the others'. One
scale for the whole prompt then leaves the others a level or two. Such a layer gets a weight-only
kernel, which rounds each token's values in blocks as it runs.
"""

import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.token_noise import TokenNoise
from onnxq.conversion.planning.activations import round_weight_only
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Plan

LOUD_TOKENS_REASON = "a few loud tokens would leave the others too few levels"
_LEAST_DB = 20.0


def watch_tokens(statistics: Statistics, plan: Plan) -> None:
    for name in (name for name, rounding in plan.activations.items() if rounding.is_dynamic):
        statistics.token_noises[name] = TokenNoise()


def spare_quiet_tokens(model: ir.Model, plan: Plan, statistics: Statistics) -> None:
    for name, layer in layers_of(model).items():
        seen = statistics.token_noises.get(name_of(layer.inputs[0]))
        if seen and layer.weight and plan.layers[name].rounds_inputs and seen.sqnr_db < _LEAST_DB:
            round_weight_only(layer, plan, LOUD_TOKENS_REASON)
