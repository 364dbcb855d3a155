"""Changes to a plan.

Its *parts* are the layers, the embedding look-ups and the other weights that are stored narrow.
"""

from collections.abc import Collection

import onnx_ir as ir

from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import Layer, kernel_output, layers_of
from onnxq.passes.core.plan import LayerPlan, Plan, Reason, WeightPlan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.names import target_named


def quantized_parts(plan: Plan, fallback: str) -> list[str]:
    """Return the parts that would gain from the type `fallback`."""
    layers = (name for name, x in plan.layers.items() if x.precision not in (fallback, "fp32"))
    others = (n for n, x in plan.other_weights.items() if x.precision not in (fallback, "fp32"))
    return [*plan.embeddings, *others, *layers]


def quantized_layers(model: ir.Model, plan: Plan) -> list[Layer]:
    """Return the layers whose inputs are quantized."""
    return [x for name, x in layers_of(model).items() if plan.layers[name].quantizes_inputs]


def fall_back_parts(plan: Plan, names: Collection[str], precision: str, reason: Reason) -> None:
    chosen = set(names)
    for name in chosen & plan.layers.keys():
        plan.layers[name].change_to(precision, reason)
    for name in chosen & plan.other_weights.keys():
        plan.other_weights[name] = WeightPlan("fp32", reason.text)
    plan.embeddings = [name for name in plan.embeddings if name not in chosen]


def promote(entry: LayerPlan, reason: Reason) -> None:
    """Give a 4-bit layer 8 bits."""
    wider = PRECISIONS[PRECISIONS[entry.precision].alternatives[0]]
    entry.change_to(wider.name, reason)
    entry.weight_format, entry.block_size = wider.weights, wider.block_size


def quantize_weight_only(layer: Layer, plan: Plan, reason: Reason) -> None:
    # Such a target would dequantize the weight once, and the file would only look quantized.
    is_in_vain = target_named(plan.target).kernels.fuses_as_written and plan.fallback == "fp16"
    weight_only = PRECISIONS[plan.precision].alternatives[0]
    precision = plan.fallback if layer.weight is None or is_in_vain else weight_only
    plan.layers[layer.name].change_to(precision, reason)


def attribute_scales(model: ir.Model, plan: Plan) -> None:
    """Name the layer under which a plan file lists each quantized tensor."""
    layers = quantized_layers(model, plan)
    read = [(value, layer) for layer in layers for value in layer.inputs]
    for value, layer in (*read, *((kernel_output(layer.node), layer) for layer in layers)):
        if activation := plan.activations.get(name_of(value)):
            activation.layer = activation.layer or layer.name
