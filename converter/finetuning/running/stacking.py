"""Operators into which an exporter writes the batch size, made to take several batches at once.

On the declared batch they do what ONNX says. `can_stack` tries whether the guess holds for more.
"""

import math

import onnx_ir as ir
import torch

from onnxq.finetuning.running.library import Tensor


def reshape(node: ir.Node, x: Tensor, target: Tensor) -> list[Tensor]:
    """A target that holds only a part of the values grows along its first axis."""
    copies_zeros = not node.attributes.get_int("allowzero", 0)
    sizes = [x.shape[i] if copies_zeros and not n else n for i, n in enumerate(target.tolist())]
    if sizes and min(sizes) > 0:
        sizes[0] *= max(x.numel() // math.prod(sizes), 1)
    return [x.reshape(sizes)]


def concat(node: ir.Node, *parts: Tensor) -> list[Tensor]:
    """A part with one row, such as a stored class token, joins each row of the others."""
    axis = node.attributes.get_int("axis", 0) % parts[0].ndim
    if axis:
        rows = max(map(len, parts))
        parts = tuple(x.expand(rows, *x.shape[1:]) if len(x) == 1 else x for x in parts)
    return [torch.cat(parts, axis)]
