"""The samples of a conversion, for a model that may have been cut."""

from collections.abc import Iterator
from itertools import tee
from typing import Any

import onnx_ir as ir

from onnxq.data.batches import Batch, Data
from onnxq.data.inputs import InputSpec, input_specs
from onnxq.data.split import read_parts
from onnxq.editing.cut import feeds_at
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.runtime.session import Runtime
from onnxq.spool import Spool


def read_for_cut(
    data: Data,
    inputs: list[InputSpec],
    uncut: ir.Model,
    stops: list[int],
    resize: int | str | None,
    runtime: Runtime,
) -> list[Spool[Batch]]:
    """Like `read_parts`. Data for the uncut model is run through the part that was cut off."""
    names = [spec.name for spec in inputs]
    if set(names) <= set(map(name_of, fed_inputs(uncut))):
        return read_parts(data, inputs, stops, resize)
    copies: list[Any] = [*tee(data)] if isinstance(data, Iterator) else [data, data]
    try:
        parts = read_parts(copies.pop(), input_specs(uncut), stops, resize)
    except OnnxqError as first:
        try:
            return read_parts(copies.pop(), inputs, stops, resize)
        except OnnxqError as second:
            raise OnnxqError(
                "The data fits neither the whole model nor the cut one. "
                f"Whole: {first} Cut: {second}"
            ) from second
    return [Spool(feeds_at(uncut, names, iter(part), runtime)) for part in parts]
