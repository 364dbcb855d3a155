"""In a 4-bit language model, the few layers that cost the words most take 8 bits."""

from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.ranking import best_buys_first
from onnxq.conversion.budgeting.sensitivity import sensitivities
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.weights import size_of
from onnxq.runtime.session import is_large
from onnxq.tasks.language_model import LanguageModel

# An 8-bit layer takes half as long again, so this share of the weights costs 1% of the time.
_MOST_RAISED = 0.025
# Each must make so many times its share of the noise.
_LEAST_BUY = 3.0
_PROBES, _SAMPLES = (16, 24), 1


def raise_sensitive_layers(quantizer: Quantizer, start: Quantized, scorer: Scorer) -> Quantized:
    """A large model is left alone: probing holds it in float32 and rounded at once."""
    model, plan = quantizer.float_model, start.plan
    is_language = not scorer.program.is_alone or isinstance(scorer.rubric.task, LanguageModel)
    if not (is_language and quantizer.scheme.may_raise_layers and quantizer.scheme.has_data):
        return start
    layers = {n: x.weight for n, x in layers_of(model).items() if plan.layers[n].block_size}
    total = sum(size_of(weight) for weight in set(layers.values()) if weight)
    # A weight that several layers read would then be stored twice.
    own = {name: x for name, x in layers.items() if x and not quantizer.is_shared(x)}
    shares = {name: size_of(x) / total for name, x in own.items()}
    if is_large(model) or min(shares.values(), default=1) > _MOST_RAISED:
        return start
    few = scorer.on(quantizer.samples.for_trials(_SAMPLES))
    noise = sensitivities(quantizer, start, [*own], few, probes=_PROBES)
    least, chosen, spent = _LEAST_BUY * sum(noise.values()), [], 0.0
    for name in best_buys_first(noise, shares):
        if noise[name] > least * shares[name] and spent + shares[name] <= _MOST_RAISED:
            chosen.append(name)
            spent += shares[name]
    return quantizer.with_raised(start, chosen) if chosen else start
