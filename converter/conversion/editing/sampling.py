"""The samples of a conversion, for a model that may have been cut."""

import logging

import onnx_ir as ir

from onnxq.conversion.editing.cut import feeds_at
from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec, input_specs
from onnxq.data.source import DataSource
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.runtime.session import Runtime

logger = logging.getLogger("onnxq")


def read_for_cut(
    data: DataSource, inputs: list[InputSpec], uncut: ir.Model, stops: list[int], runtime: Runtime
) -> list[Spool[Batch]]:
    """Like `data.parts`. Data for the uncut model is run through the part that was cut off."""
    names = [spec.name for spec in inputs]
    if set(names) <= set(map(name_of, fed_inputs(uncut))):
        return data.parts(inputs, stops)
    (data, *trials), whole = data.copies(3), input_specs(uncut)
    whole_misfit, cut_misfit = (_misfit(trials.pop(), specs) for specs in (whole, inputs))
    if whole_misfit and cut_misfit:
        raise OnnxqError(
            "The data fits neither the whole model nor the cut one. "
            f"Whole: {whole_misfit} Cut: {cut_misfit}"
        )
    if whole_misfit:
        return data.parts(inputs, stops)
    if not cut_misfit:
        logger.warning(
            "The data fits both the whole model and the cut one, and is taken as the whole "
            "model's. If it holds %s, pass only that, under its name.",
            ", ".join(map(repr, names)),
        )
    parts = data.parts(whole, stops)
    return [Spool(feeds_at(uncut, names, iter(part), runtime)) for part in parts]


def _misfit(data: DataSource, inputs: list[InputSpec]) -> str:
    try:
        data.parts(inputs, [1])
    except OnnxqError as error:
        return str(error)
    return ""
