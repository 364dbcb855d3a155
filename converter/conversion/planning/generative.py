"""The layers of a generative model whose input one 8-bit range cannot hold.

They round only their weight. In a decoder the runtime then rounds each token's values in blocks,
and in an encoder it computes in float.
"""

import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.token_noise import TokenNoise
from onnxq.conversion.planning.activations import is_dynamic, round_weight_only
from onnxq.conversion.planning.layers import vocabulary_layers
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Plan

_STORED_RANGE_REASON = "a stored range would clip louder or quieter samples than calibration's"
_LOUD_TOKENS_REASON = "a few loud tokens would leave the others too few levels"
# No later layer averages out the noise of the one that gives the logits.
_LEAST_DB, _LEAST_LOGITS_DB = 26.0, 28.0


def avoid_stored_ranges(model: ir.Model, plan: Plan, scheme: Scheme) -> None:
    """A spectrogram's range follows the recording, and the convolutions on it cost little."""
    for name, layer in layers_of(model).items():
        if plan.layers[name].rounds_inputs and not is_dynamic(layer, scheme):
            round_weight_only(layer, plan, _STORED_RANGE_REASON)


def watch_tokens(statistics: Statistics, plan: Plan) -> None:
    for name in (name for name, rounding in plan.activations.items() if rounding.is_dynamic):
        statistics.token_noises[name] = TokenNoise()


def spare_quiet_tokens(model: ir.Model, plan: Plan, statistics: Statistics) -> None:
    """A few tokens, such as a text's first, may have values a thousand times the others'."""
    last = vocabulary_layers(model) if statistics.token_noises else []
    for name, layer in layers_of(model).items():
        seen = statistics.token_noises.get(name_of(layer.inputs[0]))
        least_db = _LEAST_LOGITS_DB if layer in last else _LEAST_DB
        if seen and layer.weight and plan.layers[name].rounds_inputs and seen.sqnr_db < least_db:
            round_weight_only(layer, plan, _LOUD_TOKENS_REASON)
