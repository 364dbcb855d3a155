"""Batch norms that still follow the data."""

import onnx_ir as ir
import torch

from onnxq.finetuning.ranks import Ranks
from onnxq.finetuning.running.library import Tensor
from onnxq.passes.core.graph import is_constant, is_op, operand


def norms_of(model: ir.Model) -> list[ir.Node]:
    """Return the batch norms whose stored statistics are theirs alone."""
    return [
        node
        for node in model.graph.all_nodes()
        if is_op(node, "BatchNormalization")
        and all(is_constant(v) and len(v.uses()) == 1 for v in (operand(node, 3), operand(node, 4)))
    ]


def sums_of(x: Tensor) -> Tensor:
    """Return each channel's count, sum and sum of squares, which add up over runs and ranks."""
    # float64, since a variance is a small difference of the last two.
    rows = x.transpose(0, 1).reshape(x.shape[1], -1).double()
    total = rows.sum(1)
    return torch.stack([torch.full_like(total, rows.shape[1]), total, rows.square().sum(1)])


def statistics_of(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and variance."""
    mean, square = sums[1] / sums[0], sums[2] / sums[0]
    return mean.float(), (square - mean.square()).clamp(min=0).float()


def follow(node: ir.Node, sums: Tensor, stored: list[Tensor], ranks: Ranks) -> None:
    """Move the `stored` mean and variance towards those of a step's samples."""
    sums = ranks.sum(sums)
    if sums[0, 0] > 1 and sums.isfinite().all():
        share = 1 - node.attributes.get_float("momentum", 0.9)
        for old, new in zip(stored, statistics_of(sums), strict=True):
            old.lerp_(new, share)
