"""Changes to a plan that has been fitted.

Its *parts* are the layers, the embedding look-ups and the other weights that are stored narrow.
"""

from collections.abc import Collection

import onnx_ir as ir

from onnxq.conversion.planning.layers import fall_back
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import kernel_output, layers_of
from onnxq.passes.core.plan import Plan, WeightPlan


def quantized_parts(plan: Plan, fallback: str) -> list[str]:
    """Return the parts that would gain from the type `fallback`."""
    layers = (name for name, x in plan.layers.items() if x.precision not in (fallback, "fp32"))
    others = (
        name
        for name, x in (plan.other_weights or {}).items()
        if x.precision not in (fallback, "fp32")
    )
    return [*plan.embeddings, *others, *layers]


def fall_back_parts(plan: Plan, names: Collection[str], precision: str, reason: str) -> None:
    chosen = set(names)
    for name in chosen & plan.layers.keys():
        fall_back(plan.layers[name], precision, reason)
    if plan.other_weights:
        plan.other_weights |= {
            name: WeightPlan("fp32", reason) for name in chosen & plan.other_weights.keys()
        }
    plan.embeddings = [name for name in plan.embeddings if name not in chosen]


def attribute_scales(model: ir.Model, plan: Plan) -> None:
    """Name the layer under which a plan file lists each rounded tensor."""
    layers = [x for name, x in layers_of(model).items() if plan.layers[name].rounds_inputs]
    read = [(value, layer) for layer in layers for value in layer.inputs]
    for value, layer in (*read, *((kernel_output(layer.node), layer) for layer in layers)):
        if rounding := plan.activations.get(name_of(value)):
            rounding.layer = rounding.layer or layer.name
