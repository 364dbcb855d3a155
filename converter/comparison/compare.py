"""`onnxq.compare`: a converted model against its original, layer by layer."""

import logging
from dataclasses import dataclass
from typing import Any

from onnxq.comparison.layers import LayerComparer, LayerError
from onnxq.data.batches import Data
from onnxq.data.inputs import ShapeOption, input_specs
from onnxq.data.split import SYNTHETIC_SAMPLES, count_of, read_parts
from onnxq.data.synthetic import synthetic_batches
from onnxq.files.load import LoadedModel, ModelSource, load_model
from onnxq.metrics import Error
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.passes.core.metadata import read_record
from onnxq.planning.options import whole_number
from onnxq.preparation.prepare import named_copy
from onnxq.runtime.session import Libraries, Runtime
from onnxq.spool import Spool
from onnxq.verification.outputs import Reference

logger = logging.getLogger("onnxq")

_DEFAULT_SAMPLES = 32
# Not the seed that convert fits its ranges on.
_SEED = 2


@dataclass(frozen=True)
class Comparison:
    layers: list[LayerError]
    outputs: dict[str, Error]
    agreement: float | None
    """How often both models pick the same class, in percent; None unless they are classifiers."""
    unmatched: list[str]
    """The original's layers that have no counterpart in the converted model."""
    samples: int
    synthetic: bool

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "layers": [layer.to_dict() for layer in self.layers],
            "outputs": [{"name": name, **error.to_dict()} for name, error in self.outputs.items()],
        }


def compare(
    origin: ModelSource,
    converted: ModelSource,
    *,
    data: Data | None = None,
    samples: int | None = None,
    resize: int | str | None = None,
    shape: ShapeOption = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
) -> Comparison:
    """Run both models on the same samples, and measure the error of each layer and output.

    Without `data` the samples are synthetic. The keywords are the flags of `onnxq compare`.
    """
    if samples is not None:
        whole_number("--samples", samples, 1)
    first, second = load_model(origin), load_model(converted)
    _check_interfaces(first, second)
    runtime = Runtime.of(custom_ops, provider)
    # The converted model's inputs, since convert's --shape may have fixed them.
    inputs = input_specs(second.model, shape)
    if data is None:
        count = samples or SYNTHETIC_SAMPLES
        batches = Spool(synthetic_batches(first.model, inputs, count, _SEED, runtime))
    else:
        [batches] = read_parts(data, inputs, [samples or _DEFAULT_SAMPLES], resize)

    reference = Reference(runtime.open(first.model, first.label), batches)
    outputs = reference.measure(runtime.open(second.model, second.label))
    for warning in outputs.cautions():
        logger.warning("%s", warning)
    record = read_record(second.model, second.label)
    comparer = LayerComparer(
        named_copy(first.model, first.label),
        named_copy(second.model, second.label).model,
        record.rescalings if record else None,
        runtime,
    )
    return Comparison(
        layers=comparer.measure(batches),
        outputs=outputs.by_name,
        agreement=outputs.agreement,
        unmatched=comparer.unmatched,
        samples=count_of(batches),
        synthetic=data is None,
    )


def _check_interfaces(first: LoadedModel, second: LoadedModel) -> None:
    inputs = [sorted(map(name_of, fed_inputs(one.model))) for one in (first, second)]
    outputs = [sorted(map(name_of, one.model.graph.outputs)) for one in (first, second)]
    if inputs[0] != inputs[1]:
        kind, names = "inputs", inputs
    elif not set(outputs[0]) & set(outputs[1]):
        kind, names = "outputs", outputs
    else:
        return
    raise OnnxqError(
        f"The models have different {kind}: {first.label} has {', '.join(names[0])}, and "
        f"{second.label} has {', '.join(names[1])}. Pass a model and one converted from it."
    )
