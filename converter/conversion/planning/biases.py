"""Which biases stand between an int8 layer and its integer kernel."""

import onnx_ir as ir

from onnxq.passes.core.graph import is_op, name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Plan
from onnxq.targets.target import TARGETS


def plan_bias_shaping(model: ir.Model, plan: Plan) -> None:
    """ONNX Runtime merges MatMul and Add into a Gemm, and a Gemm needs an int32 bias to fuse."""
    plan.steps.pop("bias_shaping", None)
    if not TARGETS[plan.target].has_int32_biases:
        return
    layers = layers_of(model)
    integers = [name for name, entry in plan.layers.items() if entry.precision == "int8"]
    plan.record_step("bias_shaping", [n for n in integers if _is_in_the_way(layers[n], plan)])


def _is_in_the_way(layer: Layer, plan: Plan) -> bool:
    if is_op(layer.node, "MatMul"):
        return any(is_op(node, "Add") for node in layer.output.consumers())
    if not is_op(layer.node, "Gemm"):
        return False
    rounding = plan.activations.get(name_of(layer.inputs[0]))
    return rounding is not None and rounding.is_dynamic
