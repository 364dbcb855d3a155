"""`onnxq.export`: load a source, wrap it, check it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import onnx_ir as ir

from onnxq.config.options import flag_of
from onnxq.exporting.check import check_export
from onnxq.exporting.config import ExportConfig
from onnxq.exporting.flags import Numbers, parse_numbers, parse_size
from onnxq.exporting.image_input import described
from onnxq.exporting.network import Request
from onnxq.exporting.normalization import white_level
from onnxq.exporting.result import ExportResult, FolderResult
from onnxq.exporting.sources import load_folder, load_network
from onnxq.exporting.wrap import wrap
from onnxq.io.ledger import keeping_ledger
from onnxq.io.load import ModelSource
from onnxq.io.reads import note_read
from onnxq.io.remote.transfers import local_copy
from onnxq.io.remote.urls import scrubbed
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import array_of, fed_inputs
from onnxq.passes.core.protos import weights_of
from onnxq.runtime.session import Runtime


@keeping_ledger()
def export(
    source: ModelSource,
    *,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: str | int | Sequence[int] | None = None,
    layout: str = "nchw",
    fit: str | None = None,
    bgr: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    custom_ops: Sequence[str | os.PathLike[str]] = (),
    cache: bool = False,
    force: bool = False,
) -> ExportResult:
    """Make an ONNX model that takes raw uint8 pixels, or tokens, and check it against its source.

    `source` is `timm:NAME`, `torchvision:NAME`, `hf:ID`, `py:MODULE:CALLABLE`, a `.pt2` file, an
    `.onnx` file or a `ModelProto`. `mean`, `std`, `size` and `fit` default to the source's own.
    With `cache`, an `hf:` model that generates becomes a folder of graphs with a key/value cache.
    """
    config = ExportConfig.of_call(locals())
    if config.cache:
        return export_folder(source, config)
    means, stds = parse_numbers(config.mean, "--mean"), parse_numbers(config.std, "--std")
    white_level(means, stds)  # Refuses bad figures before the slow part.
    with _request_of(source, config) as request:
        network, label = load_network(source, request), request.label
    if network.image is not None:
        model, pixels, check = wrap(network, request, means, stds, config)
    elif means or stds or request.size or config.layout != "nchw" or config.fit or config.bgr:
        raise OnnxqError(
            f"{label} takes no images but {described(fed_inputs(network.model))}. "
            "Leave out --mean, --std, --size, --layout, --fit and --bgr."
        )
    else:
        pixels, feed = None, network.probe
        model, check = check_export(network.model, network, feed, feed, request.runtime, label)
    _read_external_weights(model)
    return ExportResult(check, pixels, model)


@keeping_ledger()
def export_folder(source: ModelSource, config: ExportConfig) -> FolderResult:
    """Without `cache`, it has the Hub's layout."""
    keys = (key for key in config.changed() if key not in ("cache", "checkpoint", "force"))
    if flags := [*map(flag_of, keys)]:
        raise OnnxqError(
            "The graphs of a folder take what their clients feed them, and have only standard "
            f"operators. Leave out {', '.join(flags)}, or export a single file."
        )
    with _request_of(source, config) as request:
        return replace(load_folder(source, request, is_flat=config.cache), force=config.force)


@contextmanager
def _request_of(source: ModelSource, config: ExportConfig) -> Iterator[Request]:
    note_read(*config.files("read", "code"))
    label = scrubbed(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model"
    weights, size = next(iter(config.files("read")), None), parse_size(config.size)
    with local_copy(weights, "the checkpoint") if weights else nullcontext() as file:
        yield Request(label, size, file, Runtime(config.custom_ops), frozenset(config.changed()))


def _read_external_weights(model: ir.Model) -> None:
    """Cut the result loose from the source's data files, so that it can be saved anywhere."""
    for value, tensor in weights_of(model):
        if isinstance(tensor, ir.ExternalTensor):
            value.const_value = ir.Tensor(array_of(value), tensor.dtype, name=value.name)
