"""`onnxq.convert`: a float model in, a narrow and verified one out."""

import logging
import os
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import onnx_ir as ir

from onnxq.data.batches import Data
from onnxq.data.inputs import ShapeOption, input_specs
from onnxq.data.split import count_of, made_up_samples, split_samples
from onnxq.files.load import ModelSource, load_model
from onnxq.passes.core.errors import VerificationError
from onnxq.passes.core.metadata import Record, write_record
from onnxq.pipeline import advice
from onnxq.pipeline.narrowing import Narrowing
from onnxq.pipeline.result import Conversion, Evidence
from onnxq.planning.options import Names, check_options, whole_number
from onnxq.preparation.admission import admit
from onnxq.preparation.prepare import named_copy, pin_shapes
from onnxq.runtime.session import Libraries, Runtime
from onnxq.verification.outputs import OutputErrors, Reference
from onnxq.verification.verify import Verifier

logger = logging.getLogger("onnxq")

# A model with float16 nodes that is below this may have met a hazard that planning did not see.
_SOUND_FP16_DB, _SOUND_QUANTISED_DB = 40.0, 18.0
_WORTHWHILE_DB = 3.0


def convert(
    model: ModelSource,
    *,
    precision: str,
    target: str = "cpu",
    data: Data | None = None,
    samples: int = 128,
    loss: str | None = None,
    fp8_params: str | Sequence[str | int] | None = None,
    activations: str = "auto",
    reduce_range: bool = False,
    block_size: int | None = None,
    skip: Names = (),
    skip_op: Names = (),
    only: Names = (),
    keep_fp16: int = 0,
    fallback: str | None = None,
    resize: int | str | None = None,
    shape: ShapeOption = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
    equalization: bool = True,
    smoothing: bool = True,
    padding_mask: bool = True,
    range_search: bool = True,
    gptq: bool = True,
    bias_correction: bool = True,
    embeddings: bool = True,
    bias_shaping: bool = True,
) -> Conversion:
    """Convert `model`, a path or an `onnx.ModelProto`, which is never changed.

    The keywords are the flags of `onnxq convert`; `smoothing=False` is `--no-smoothing`. Raises
    `OnnxqError` for bad input, and `VerificationError` for a result that is not fit to save.
    """
    options = check_options(
        precision=precision,
        target=target,
        fallback=fallback,
        loss=loss,
        fp8_params=fp8_params,
        activations=activations,
        reduce_range=reduce_range,
        block_size=block_size,
        skip=skip,
        skip_op=skip_op,
        only=only,
        keep_fp16=keep_fp16,
        steps={
            "equalization": equalization,
            "smoothing": smoothing,
            "padding_mask": padding_mask,
            "range_search": range_search,
            "gptq": gptq,
            "bias_correction": bias_correction,
            "embeddings": embeddings,
            "bias_shaping": bias_shaping,
        },
        has_data=data is not None,
    )
    whole_number("--samples", samples, 1)
    source, runtime = load_model(model), Runtime.of(custom_ops, provider)
    admit(source.model, source.label)
    inputs = input_specs(source.model, shape)
    if data is None:
        taken = made_up_samples(source.model, inputs, runtime)
    else:
        taken = split_samples(data, inputs, samples, resize)
    reference = Reference(runtime.open(source.model, source.label), taken.verification)
    verifier = Verifier(source.model, source.label, reference, runtime)

    original = named_copy(source.model, source.label)
    if shape:
        pin_shapes(original.model, inputs)
    narrowing = Narrowing(original, source.label, options, taken, runtime)
    narrow, outputs = _sound_model(narrowing, verifier)
    plan = narrowing.plan
    aliases = {name: layer.alias for name, layer in plan.layers.items()}
    write_record(narrow, Record(options.precision, aliases, narrowing.rescalings))

    verdict = verifier.conclude(narrow, plan, outputs)
    evidence = Evidence.of(verdict, count_of(taken.verification), taken.verified_on, runtime.provider)
    warnings = [
        *advice.frozen_inputs(source.model),
        *outputs.cautions(),
        *advice.cautions(plan, evidence, options),
    ]
    if advice.is_poor(evidence):
        warnings.append(advice.poor_accuracy(evidence, narrowing.worst_layers(narrow), options))
    for warning in warnings:
        logger.warning("%s", warning)
    data_files = [Path(data)] if isinstance(data, str | os.PathLike) else []
    return Conversion(source, data_files, narrow, plan, evidence, warnings)


def _sound_model(narrowing: Narrowing, verifier: Verifier) -> tuple[ir.Model, OutputErrors]:
    """Narrow the model. Where float16 between the layers breaks it, keep those nodes wide."""
    narrow = narrowing.run()
    outputs = verifier.check_outputs(narrow)
    plan = narrowing.plan
    sound_db = _SOUND_FP16_DB if plan.precision == "fp16" else _SOUND_QUANTISED_DB
    is_doubtful = plan.half_type == "fp16" and outputs.worst.rank < sound_db
    if (outputs.non_finite or is_doubtful) and set(plan.half_nodes) - set(plan.layers):
        first_plan = deepcopy(plan)
        cautious = narrowing.with_only_layers_halved()
        second = verifier.check_outputs(cautious)
        if second.worst.rank > outputs.worst.rank + _WORTHWHILE_DB:
            narrow, outputs = cautious, second
        else:
            narrowing.plan = first_plan
    if outputs.non_finite:
        worst = ",".join(layer.alias for layer in narrowing.worst_layers(narrow)[:3])
        raise VerificationError(
            f"The converted model's output {outputs.non_finite[0]} holds NaN or infinity where the "
            "original's is finite, so nothing was written. Pass --data that covers the real "
            f"range of the inputs, or leave layers out with --skip {worst or 'NAME'}."
        )
    return narrow, outputs
