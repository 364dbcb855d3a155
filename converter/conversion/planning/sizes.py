"""The size of every tensor for one sample, worked out without running the model."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.analysis.inspection.macs import macs_of
from onnxq.analysis.inspection.shapes import ShapeSolver
from onnxq.passes.core.attention import attentions_of
from onnxq.passes.core.graph import (
    Feed,
    all_values,
    fed_inputs,
    is_op,
    name_of,
    operand,
    opset_of,
    static_shape,
)
from onnxq.passes.core.layers import layers_of


def sized_copy(model: ir.Model, feed: Feed, batches: int = 1) -> ir.Model:
    """Return a copy with the shapes that `feed` gives, or that many of it where the model can."""
    copy = model.clone()
    for value in fed_inputs(copy):
        if isinstance(given := feed.get(name_of(value)), np.ndarray) and given.ndim:
            is_fixed = bool(value.shape and isinstance(value.shape[0], int))
            value.shape = ir.Shape([len(given) * (1 if is_fixed else batches), *given.shape[1:]])
    ShapeSolver(opset_of(copy)).solve(copy.graph)
    return copy


@dataclass(frozen=True)
class Sizes:
    """What is unknown counts as nothing."""

    elements: Counter[str]
    """By tensor."""
    macs: Counter[str]
    """By layer."""

    @classmethod
    def of(cls, model: ir.Model, feed: Feed) -> "Sizes":
        copy = sized_copy(model, feed)
        shapes = {name_of(x): sizes for x in all_values(copy) if (sizes := static_shape(x))}
        return cls(
            Counter({name: math.prod(sizes) for name, sizes in shapes.items()}),
            Counter({name: macs_of(x.node) or 0 for name, x in layers_of(copy).items()}),
        )


def head_counts(model: ir.Model, feed: Feed) -> dict[str, int]:
    """Return each Reshape that only parts channels into heads or joins them, with their number.

    ONNX's inference seldom shows that. Real sizes do, in a batch that cannot be mistaken for none.
    """
    if not attentions_of(model):
        return {}
    sizes = {name_of(x): static_shape(x) for x in all_values(sized_copy(model, feed, batches=3))}
    counts = {}
    for node in (node for node in model.graph.all_nodes() if is_op(node, "Reshape")):
        ends = (sizes[name_of(value)] or () for value in (operand(node, 0), node.outputs[0]))
        whole, parted = sorted(ends, key=len)
        if (len(whole), len(parted)) == (3, 4) and whole[:2] == parted[:2]:
            counts[name_of(node)] = parted[2]
    return counts
