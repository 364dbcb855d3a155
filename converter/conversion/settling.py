"""Working out all that follows from the layers' formats: what is quantized, and on which scale."""

from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.activations import fit_activations
from onnxq.conversion.planning.activations import plan_activations
from onnxq.conversion.planning.biases import plan_bias_shaping
from onnxq.conversion.planning.half_precision import plan_half_precision
from onnxq.conversion.planning.revision import attribute_scales
from onnxq.passes.core.plan import Plan


def settle(draft: Draft, plan: Plan) -> None:
    model, scheme = draft.model, draft.scheme
    plan_activations(model, plan, scheme)
    plan_half_precision(model, plan, scheme)
    fit_activations(model, plan, scheme, draft.statistics)
    attribute_scales(model, plan)
    plan_bias_shaping(model, plan, scheme)


def choose_scales(draft: Draft) -> None:
    settle(draft, draft.plan)
