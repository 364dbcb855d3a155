"""Finding integer layers that the runtime leaves on float kernels."""

from collections.abc import Iterator

import onnx

from onnxq.passes.core.plan import Plan

_FLOAT_KERNELS = {
    "Conv",
    "ConvTranspose",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "Gemm",
    "MatMul",
    "MatMulNBits",
}


def unfused_layers(optimized: onnx.GraphProto, plan: Plan) -> list[str]:
    """Return the integer layers that still run in float32, behind a DequantizeLinear."""
    wanted = set(plan.integer_layers)
    found = {_origin_of(node.name, wanted) for node in _float_kernels(optimized)}
    return [name for name in plan.layers if name in wanted and name in found]


def _float_kernels(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        if node.op_type in _FLOAT_KERNELS:
            yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _float_kernels(attribute.g)


def _origin_of(fused_name: str, names: set[str]) -> str:
    """Undo the runtime's renaming, such as `fused NAME` and `NAME/MatMulAddFusion`."""
    name = fused_name.removeprefix("fused ")
    while name not in names and "/" in name:
        name = name.rpartition("/")[0]
    return name
