"""In a 4-bit language model, the few layers that cost the words most take 8 bits."""

from onnxq.conversion.budgeting.ranking import chosen_within
from onnxq.conversion.budgeting.sensitivity import sensitivities
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.planning.revision import promote
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Plan, Reason
from onnxq.passes.core.weights import size_of
from onnxq.runtime.session import is_large
from onnxq.tasks.language_model import LanguageModel

# An 8-bit layer takes half as long again, so this share of the weights costs 1% of the time.
_MOST_PROMOTED = 0.025
# Each must make so many times its share of the noise.
_LEAST_GAIN = 3.0
_PROBES, _SAMPLES = (16, 24), 1


def promote_sensitive_layers(start: Candidate, scorers: Scorers) -> Candidate:
    """A large model is left alone: probing holds it in float32 and quantized at once."""
    draft, scheme = start.draft, start.scheme
    is_language = scheme.generates or isinstance(scorers.held_out.rubric.task, LanguageModel)
    if not (is_language and scheme.may_promote_layers and scheme.has_data):
        return start
    layers = layers_of(draft.model).items()
    weights = {
        name: x.weight for name, x in layers if x.weight and start.plan.layers[name].block_size
    }
    total = sum(map(size_of, set(weights.values())))
    # A weight that several layers read would then be stored twice.
    shares = {name: size_of(x) / total for name, x in weights.items() if x not in draft.ties}
    if is_large(draft.model) or min(shares.values(), default=1) > _MOST_PROMOTED:
        return start
    noise = sensitivities(start, [*shares], scorers.for_ranking(_SAMPLES), probes=_PROBES)
    least = _LEAST_GAIN * sum(noise.values())
    chosen = chosen_within(noise, shares, _MOST_PROMOTED, lambda name, _: least * shares[name])

    def edit(plan: Plan) -> None:
        for name in chosen:
            promote(plan.layers[name], Reason("accuracy", "it is among the most sensitive layers"))

    return start.revised(edit) if chosen else start
