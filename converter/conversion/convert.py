"""`onnxq.convert`: a float model in, a narrow and verified one out."""

import os
from collections.abc import Sequence

from onnxq.conversion.budgeting.budget import Metric
from onnxq.conversion.editing.user_passes import Passes
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.planning.options import Names
from onnxq.conversion.request import check_request
from onnxq.conversion.result import Conversion
from onnxq.data.batches import Data
from onnxq.data.inputs import ShapeOption
from onnxq.io.load import ModelSource
from onnxq.passes.core.plan import Plan
from onnxq.runtime.session import Libraries


def convert(
    model: ModelSource,
    *,
    precision: str | None = None,
    target: str | None = None,
    data: Data | None = None,
    samples: int | None = None,
    loss: str | None = None,
    fp8_params: str | Sequence[str | int] | None = None,
    activations: str = "auto",
    reduce_range: bool = False,
    block_size: int | None = None,
    skip: Names = (),
    skip_op: Names = (),
    only: Names = (),
    keep_fp16: int = 0,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    max_drop: float | None = None,
    metric: Metric | None = None,
    fallback: str | None = None,
    plan: Plan | str | os.PathLike[str] | None = None,
    save_plan: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    passes: Passes = (),
    inputs: Names = (),
    outputs: Names = (),
    resize: int | str | None = None,
    shape: ShapeOption = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
    equalization: bool = True,
    smoothing: bool = True,
    centering: bool = True,
    padding_mask: bool = True,
    range_search: bool = True,
    gptq: bool = True,
    bias_correction: bool = True,
    embeddings: bool = True,
    bias_shaping: bool = True,
) -> Conversion:
    """Convert `model`, a path, a URL or an `onnx.ModelProto`, which is never changed.

    The keywords are the flags of `onnxq convert`; `smoothing=False` is `--no-smoothing`. Raises
    `OnnxqError` for bad input, and `VerificationError` for a result that is not fit to save.
    """
    return Pipeline(model, check_request(dict(locals()))).run()
