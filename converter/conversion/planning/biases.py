"""Which biases stand between an integer layer and its kernel."""

import onnx_ir as ir

from onnxq.passes.core.graph import is_op, name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Plan
from onnxq.targets.names import target_named


def plan_bias_shaping(model: ir.Model, plan: Plan) -> None:
    """ONNX Runtime merges MatMul and Add into a Gemm, and a Gemm needs an int32 bias to fuse."""
    plan.steps.pop("bias_shaping", None)
    if not target_named(plan.target).has_int32_biases:
        return
    layers = layers_of(model)
    shaped = [name for name in plan.integer_layers if _is_in_the_way(layers[name], plan)]
    plan.record_step("bias_shaping", shaped)


def _is_in_the_way(layer: Layer, plan: Plan) -> bool:
    rounding = plan.activations.get(name_of(layer.inputs[0]))
    is_dynamic = rounding is not None and rounding.is_dynamic
    is_added = any(is_op(node, "Add") for node in layer.output.consumers())
    return is_dynamic or (is_op(layer.node, "MatMul") and is_added)
