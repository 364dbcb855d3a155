"""Which code runs each operator, and which operators cannot be trained."""

import warnings
from collections.abc import Callable
from functools import partial

import onnx_ir as ir
import torch

from onnxq.finetuning.running import stacking, weighted
from onnxq.finetuning.running.library import Kernel, Tensor, library_kernel
from onnxq.finetuning.running.resize import Resize
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import inputs_of, is_op, subgraphs_of


def untrainable(node: ir.Node, reason: str) -> OnnxqError:
    """Return the refusal of a model for this node's sake."""
    operator = f"{node.domain}:{node.op_type}".removeprefix(":")
    return OnnxqError(
        f"The operator {operator} of the node {node.name!r} cannot be trained: "
        f"{reason.rstrip('.')}. Cut it off with --inputs or --outputs, replace it with --pass, "
        "or convert the model without fine-tuning."
    )


def kernel_for(node: ir.Node, opset: int, device: torch.device) -> Kernel:
    if reason := _obstacle(node):
        raise untrainable(node, reason)
    if node.op_type in _OWN:
        return partial(_OWN[node.op_type], node)
    try:
        # The library warns where it can only guess what an operator does.
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            if is_op(node, "Resize", "Upsample"):
                return Resize(node, opset)
            return library_kernel(node, opset, device)
    except Exception as error:  # The library's exceptions share no other base.
        raise untrainable(node, f"it has no PyTorch form ({error})") from error


def _obstacle(node: ir.Node) -> str:
    if node.domain:
        return "it is no standard ONNX operator"
    if node.op_type.startswith("Random") or is_op(node, "Bernoulli", "Multinomial"):
        return "it is random, so the float model gives no answer to learn"
    if any(value.dtype == ir.DataType.STRING for value in (*inputs_of(node), *node.outputs)):
        return "it works on strings"
    if any(subgraphs_of(node)):
        return "only the bodies of If, Loop and Scan are followed"
    return ""


def _gather(node: ir.Node, table: Tensor, indices: Tensor) -> list[Tensor]:
    """The library's takes no negative axis, and sums its gradient in no fixed order."""
    axis = node.attributes.get_int("axis", 0) % table.ndim
    places = indices.reshape(-1).long()
    rows = table.index_select(axis, torch.where(places < 0, places + table.shape[axis], places))
    return [rows.reshape((*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :]))]


_OWN: dict[str, Callable[..., list[Tensor]]] = {
    "BatchNormalization": weighted.batch_norm,
    "Concat": stacking.concat,
    "Conv": weighted.conv,
    "ConvTranspose": weighted.conv_transpose,
    "Gather": _gather,
    "Gemm": weighted.gemm,
    "InstanceNormalization": weighted.instance_norm,
    "Reshape": stacking.reshape,
}
