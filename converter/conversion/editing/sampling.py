"""The samples of a conversion, for a model that may have been cut."""

import logging
from collections.abc import Iterator
from itertools import tee
from typing import Any

import onnx_ir as ir

from onnxq.conversion.editing.cut import feeds_at
from onnxq.data.batches import Batch, Data
from onnxq.data.inputs import InputSpec, input_specs
from onnxq.data.split import read_parts
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.runtime.session import Runtime

logger = logging.getLogger("onnxq")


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
    copies: list[Any] = [*tee(data, 3)] if isinstance(data, Iterator) else [data] * 3
    whole = input_specs(uncut)
    whole_misfit, cut_misfit = (_misfit(copies.pop(), specs, resize) for specs in (whole, inputs))
    if whole_misfit and cut_misfit:
        raise OnnxqError(
            "The data fits neither the whole model nor the cut one. "
            f"Whole: {whole_misfit} Cut: {cut_misfit}"
        )
    if whole_misfit:
        return read_parts(copies.pop(), inputs, stops, resize)
    if not cut_misfit:
        logger.warning(
            "The data fits both the whole model and the cut one, and is taken as the whole "
            "model's. If it holds %s, pass only that, under its name.",
            ", ".join(map(repr, names)),
        )
    parts = read_parts(copies.pop(), whole, stops, resize)
    return [Spool(feeds_at(uncut, names, iter(part), runtime)) for part in parts]


def _misfit(data: Data, inputs: list[InputSpec], resize: int | str | None) -> str:
    try:
        read_parts(data, inputs, [1], resize)
    except OnnxqError as error:
        return str(error)
    return ""
