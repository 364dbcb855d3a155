"""Which biases stand between an integer layer and its kernel."""

import onnx_ir as ir

from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.graph import is_op, name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Plan


def plan_bias_shaping(model: ir.Model, plan: Plan, scheme: Scheme) -> None:
    """ONNX Runtime merges MatMul and Add into a Gemm, and a Gemm needs an int32 bias to fuse."""
    if scheme.steps.bias_shaping and scheme.target.kernels.has_int32_biases:
        layers = layers_of(model)
        plan.shaped_biases = [x for x in plan.integer_layers if _is_in_the_way(layers[x], plan)]


def _is_in_the_way(layer: Layer, plan: Plan) -> bool:
    activation = plan.activations.get(name_of(layer.inputs[0]))
    is_dynamic = activation is not None and activation.is_dynamic
    is_added = any(is_op(node, "Add") for node in layer.output.consumers())
    return is_dynamic or (is_op(layer.node, "MatMul") and is_added)
