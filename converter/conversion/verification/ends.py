"""Refusing `--io-type fp16` for an input or an output whose values fp16 cannot hold."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.ranges import Range
from onnxq.passes.core.errors import VerificationError
from onnxq.passes.core.graph import fed_inputs, is_array, is_float32, name_of

_HALF = np.finfo(np.float16)


def ranges_of_ends(model: ir.Model) -> dict[str, Range]:
    """Return an empty range for each float32 input and output."""
    ends = (*fed_inputs(model), *model.graph.outputs)
    return {name_of(value): Range() for value in ends if is_float32(value)}


def check_ends(model: ir.Model, ranges: Mapping[str, Range]) -> None:
    """`model` has its float32 ends still."""
    outputs = set(map(name_of, model.graph.outputs))
    for name in ranges_of_ends(model):
        if (peak := ranges[name].peak) > _HALF.max:
            fault = f"reaches {peak:.3g}, and fp16 ends at {_HALF.max:.0f}"
        elif 0 < peak < _HALF.smallest_normal:
            fault = f"stays under {peak:.3g}, where fp16 has lost its digits"
        else:
            continue
        raise VerificationError(
            f"--io-type fp16 does not suit the {'output' if name in outputs else 'input'} "
            f"{name!r}, which {fault}. Nothing was written. Leave --io-type out, or scale that "
            "tensor in the model."
        )


def check_samples(model: ir.Model, samples: Iterable[Mapping[str, Any]]) -> None:
    """Check the feeds and answers of `model`, which calibration did not see."""
    ranges = ranges_of_ends(model)
    for tensors in samples:
        for name in ranges.keys() & tensors.keys():
            if is_array(tensors[name], "f"):
                ranges[name].add(tensors[name])
    check_ends(model, ranges)
