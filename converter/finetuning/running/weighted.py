"""Operators whose weights are operands here, so that they can be quantized at each step.

onnx2pytorch copies their weights into its modules, where no gradient reaches them.
"""

import onnx_ir as ir
import torch
from torch.nn import functional

from onnxq.finetuning.running.library import Tensor
from onnxq.passes.core.windows import Window


def conv(node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor = None) -> list[Tensor]:
    window = Window(node, weight.shape[2:])
    before, after = window.conv_pads(x.shape[2:])
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    if x.ndim == 4:  # The layout that the kernels of both CPUs and GPUs are fastest in.
        x = x.contiguous(memory_format=torch.channels_last)
    groups = node.attributes.get_int("group", 1)
    run = getattr(functional, f"conv{len(before)}d")
    return [run(x, weight, bias, window.strides, before, window.dilations, groups)]


def conv_transpose(node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor = None) -> list[Tensor]:
    window = Window(node, weight.shape[2:])
    strides, spans = window.strides, window.spans
    rank, groups = len(strides), node.attributes.get_int("group", 1)
    whole = getattr(functional, f"conv_transpose{rank}d")(
        x, weight, None, strides, groups=groups, dilation=window.dilations
    )
    extra = node.attributes.get_ints("output_padding", [0] * rank)
    sizes = node.attributes.get_ints("output_shape")
    if sizes is None:
        same = [max(s + e - step, 0) for s, e, step in zip(spans, extra, strides, strict=True)]
        before, after = window.pads(same)
    else:
        pairs = zip(whole.shape[2:], extra, sizes[-rank:], strict=True)
        before, after = window.shared_out([max(has + e - wants, 0) for has, e, wants in pairs])
        ends = zip(whole.shape[2:], sizes[-rank:], before, after, strict=True)
        extra = [wants + first + last - has for has, wants, first, last in ends]
    result = _padded(
        whole, [-n for n in before], [e - n for e, n in zip(extra, after, strict=True)]
    )
    return [result if bias is None else result + bias.reshape(-1, *[1] * rank)]


def gemm(node: ir.Node, left: Tensor, right: Tensor, bias: Tensor = None) -> list[Tensor]:
    attributes = node.attributes
    left = left.T if attributes.get_int("transA", 0) else left
    right = right.T if attributes.get_int("transB", 0) else right
    product = attributes.get_float("alpha", 1.0) * (left @ right)
    return [product if bias is None else product + attributes.get_float("beta", 1.0) * bias]


def batch_norm(
    node: ir.Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    factor = scale * torch.rsqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    shape = (-1, *[1] * (x.ndim - 2))
    return [torch.addcmul((bias - mean * factor).reshape(shape), x, factor.reshape(shape))]


def instance_norm(node: ir.Node, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    return [functional.group_norm(x.contiguous(), x.shape[1], scale, bias, epsilon)]


def _padded(x: Tensor, before: list[int], after: list[int]) -> Tensor:
    pairs = zip(reversed(before), reversed(after), strict=True)
    return functional.pad(x, [amount for pair in pairs for amount in pair])
