"""Finding integer layers that the runtime leaves on float kernels."""

import onnx

from onnxq.analysis.kernels import FUSED_LAYER_OPS
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.layers import LAYER_OPS
from onnxq.passes.core.plan import Plan

_FLOAT_KERNELS = {*LAYER_OPS, *FUSED_LAYER_OPS, "MatMulNBits"}


def unfused_layers(optimized: onnx.ModelProto, plan: Plan) -> list[str]:
    """Return the integer layers that still run in float32, behind a DequantizeLinear."""
    wanted = set(plan.integer_layers)
    nodes, _ = nodes_and_graphs(optimized)
    found = {_origin_of(node.name, wanted) for node in nodes if node.op_type in _FLOAT_KERNELS}
    return [name for name in plan.layers if name in wanted and name in found]


def _origin_of(fused_name: str, names: set[str]) -> str:
    """Undo the runtime's renaming, such as `fused NAME` and `NAME/MatMulAddFusion`."""
    name = fused_name.removeprefix("fused ")
    while name not in names and "/" in name:
        name = name.rpartition("/")[0]
    return name
