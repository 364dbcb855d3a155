"""The layers of a generative model whose input one 8-bit range cannot hold.

They quantize only their weight. In a decoder the runtime then quantizes each token's values in
blocks, and in an encoder it computes in float.
"""

from onnxq.conversion.calibration.token_noise import TokenNoise
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.activations import is_dynamic
from onnxq.conversion.planning.revision import quantize_weight_only, quantized_layers
from onnxq.conversion.steps.layers import vocabulary_layers
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.plan import Reason

_STATIC_RANGE = Reason(
    "accuracy", "a static range would clip louder or quieter samples than calibration's"
)
_LOUD_TOKENS = Reason("accuracy", "a few loud tokens would leave the others too few levels")
# No later layer averages out the noise of the one that gives the logits.
_LEAST_DB, _LEAST_LOGITS_DB = 26.0, 28.0


def avoid_static_ranges(draft: Draft) -> None:
    """A spectrogram's range follows the recording, and the convolutions on it cost little."""
    for layer in quantized_layers(draft.model, draft.plan):
        if not is_dynamic(layer, draft.scheme):
            quantize_weight_only(layer, draft.plan, _STATIC_RANGE)


def _watch_tokens(draft: Draft) -> None:
    for name in (name for name, x in draft.plan.activations.items() if x.is_dynamic):
        draft.statistics.token_noises[name] = TokenNoise()


def _spare_quiet_tokens(draft: Draft) -> None:
    """A few tokens, such as a text's first, may have values a thousand times the others'."""
    plan, last = draft.plan, vocabulary_layers(draft.model)
    for layer in quantized_layers(draft.model, plan):
        seen = draft.statistics.token_noises.get(name_of(layer.inputs[0]))
        least_db = _LEAST_LOGITS_DB if layer in last else _LEAST_DB
        if seen and layer.weight and seen.sqnr_db < least_db:
            quantize_weight_only(layer, plan, _LOUD_TOKENS)


QUIET_TOKENS = Step(_spare_quiet_tokens, lambda x: x.minds_tokens and x.has_data, _watch_tokens)
