"""`onnxq.convert`: a float model in, a converted and verified one out."""

import os
from collections.abc import Sequence

from onnxq.config.options import OneOrMore
from onnxq.conversion.budgeting.budget import Metric
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.editing.user_passes import Passes
from onnxq.conversion.folders.run import convert_graphs
from onnxq.conversion.result import Conversion
from onnxq.data.batches import Data
from onnxq.data.config import ShapeOption
from onnxq.io.load import ModelSource
from onnxq.passes.core.plan import Plan
from onnxq.runtime.config import Libraries


def convert(
    model: ModelSource,
    *,
    precision: str | None = None,
    target: str | None = None,
    cpu: str | None = None,
    data: Data | None = None,
    samples: int | None = None,
    loss: str | None = None,
    fp8_params: str | Sequence[str | int] | None = None,
    activations: str = "auto",
    reduce_range: bool = False,
    block_size: int | None = None,
    max_opset: int | None = None,
    full_integer: bool = False,
    tune: bool = False,
    skip: OneOrMore = (),
    skip_op: OneOrMore = (),
    only: OneOrMore = (),
    keep_fp16: int | str = 0,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    max_drop: float | None = None,
    metric: Metric | None = None,
    max_size: int | str | None = None,
    fallback: str | None = None,
    io_type: str | None = None,
    plan: Plan | str | os.PathLike[str] | None = None,
    save_plan: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    passes: Passes = (),
    inputs: OneOrMore = (),
    outputs: OneOrMore = (),
    labels: str | os.PathLike[str] | None = None,
    resize: int | str | None = None,
    fit: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    max_length: int | None = None,
    shape: ShapeOption = None,
    task: str | os.PathLike[str] | None = None,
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
    force: bool = False,
) -> Conversion:
    """Convert `model`, a file, a folder, a URL or an `onnx.ModelProto`, which is never changed.

    `hf:ID` gives a folder in the Hub's layout, and `timm:NAME` or `torchvision:NAME` a file.
    The keywords are the flags of `onnxq convert`; `smoothing=False` is `--no-smoothing`. Raises
    `OnnxqError` for bad input, and `VerificationError` for a result that is not fit to save.
    """
    config = ConvertConfig.of_call(locals())
    return convert_graphs(model, config)
