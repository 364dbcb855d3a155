"""Whether the data of a model that was cut is for the cut model or for the whole one."""

import logging

import onnx_ir as ir

from onnxq.data.inputs import InputSpec, input_specs
from onnxq.data.source import DataSource
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of

logger = logging.getLogger("onnxq")


def is_for_uncut(
    data: DataSource, inputs: list[InputSpec], uncut: ir.Model
) -> tuple[DataSource, bool]:
    """Return the data, still at its start, and whether it must run through what was cut off."""
    names = [spec.name for spec in inputs]
    if set(names) <= set(map(name_of, fed_inputs(uncut))):
        return data, False
    (data, *trials), whole = data.copies(3), input_specs(uncut)
    whole_misfit, cut_misfit = (_misfit(trials.pop(), specs) for specs in (whole, inputs))
    if whole_misfit and cut_misfit:
        raise OnnxqError(
            "The data fits neither the whole model nor the cut one. "
            f"Whole: {whole_misfit} Cut: {cut_misfit}"
        )
    if not (whole_misfit or cut_misfit):
        logger.warning(
            "The data fits both the whole model and the cut one, and is taken as the whole "
            "model's. If it holds %s, pass only that, under its name.",
            ", ".join(map(repr, names)),
        )
    return data, not whole_misfit


def _misfit(data: DataSource, inputs: list[InputSpec]) -> str:
    try:
        data.parts(inputs, [1])
    except OnnxqError as error:
        return str(error)
    return ""
