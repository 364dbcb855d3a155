"""The versions that a file declares, and the oldest ONNX Runtime that takes them."""

import onnx
import onnx_ir as ir

from onnxq.passes.core.defaults import FIRST_FREE_IR_VERSION
from onnxq.passes.core.graph import all_values, is_op, operand, opset_of

# By the minor number of each release that takes more: its newest IR version, opset and ai.onnx.ml.
_RELEASES = {
    15: (9, 18, 3),
    16: (9, 19, 3),
    17: (9, 20, 4),
    18: (10, 21, 5),
    21: (10, 22, 5),
    23: (11, 23, 5),
    24: (13, 25, 5),
    25: (13, 26, 5),
    32: (14, 28, 5),
}
# Kernels that came later than their opset, or that are the runtime's own.
_FIRST_RELEASE_OF_OP = {
    "DeformConv": 25,
    "GatherBlockQuantized": 20,
    "GroupQueryAttention": 18,
    "MatMulNBits": 17,
    "MoE": 23,
    "TensorScatter": 25,
}
# Opset 22 only added bfloat16 to these, and the runtime has no kernels for that version.
_BFLOAT16_OPSET = 22
_LEFT_BEHIND_OPS = (
    *("GlobalLpPool", "MaxRoiPool", "Multinomial", "RandomNormal", "RandomNormalLike"),
    *("RandomUniform", "RandomUniformLike", "RoiAlign"),
)
_T = ir.DataType
_FIRST_RELEASE_OF_TYPE = {_T.INT4: 19, _T.UINT4: 19}
_FIRST_RELEASE_TO_CAST = {_T.INT4: 23, _T.UINT4: 23}
_FIRST_IR_OF_TYPE = {
    **dict.fromkeys((_T.FLOAT8E4M3FN, _T.FLOAT8E4M3FNUZ, _T.FLOAT8E5M2, _T.FLOAT8E5M2FNUZ), 9),
    **dict.fromkeys((_T.INT4, _T.UINT4), 10),
}


def declare_oldest_versions(model: ir.Model) -> None:
    """A runtime refuses a newer IR version or domain, whatever the graph holds."""
    used = {"", *(node.domain for node in model.graph.all_nodes())}
    for domain in model.opset_imports.keys() - used:
        del model.opset_imports[domain]
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    model.ir_version = max(
        FIRST_FREE_IR_VERSION,
        onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        *(_FIRST_IR_OF_TYPE.get(dtype, 0) for dtype in _types_in(model)),
    )


def oldest_runtime(model: ir.Model) -> str | None:
    """Return a release from "1.15" on, or None if no known one takes the model."""
    needs = (model.ir_version, opset_of(model), model.opset_imports.get("ai.onnx.ml", 0))
    takers = [n for n, limits in _RELEASES.items() if all(map(int.__le__, needs, limits))]
    late = [_FIRST_RELEASE_OF_OP.get(node.op_type, 0) for node in model.graph.all_nodes()]
    late += [_FIRST_RELEASE_OF_TYPE.get(dtype, 0) for dtype in _types_in(model)]
    cast = {operand(node, 0).dtype for node in model.graph.all_nodes() if is_op(node, "Cast")}
    late += [release for dtype, release in _FIRST_RELEASE_TO_CAST.items() if dtype in cast]
    has_kernels = not (_lacks_kernels(model) or _T.FLOAT4E2M1 in _types_in(model))
    return f"1.{max(takers[0], *late, 0)}" if takers and has_kernels else None


def with_kernels(model: ir.Model) -> ir.Model:
    """Return `model`, or a copy at opset 21 if it must be that to run. bf16 raises it to 22."""
    if opset_of(model) != _BFLOAT16_OPSET or not _lacks_kernels(model):
        return model
    copy = model.clone()
    copy.opset_imports[""] = _BFLOAT16_OPSET - 1
    return copy


def _lacks_kernels(model: ir.Model) -> bool:
    nodes = model.graph.all_nodes()
    return opset_of(model) >= _BFLOAT16_OPSET and any(is_op(n, *_LEFT_BEHIND_OPS) for n in nodes)


def _types_in(model: ir.Model) -> set[ir.DataType]:
    return {value.dtype for value in all_values(model) if value.dtype is not None}
