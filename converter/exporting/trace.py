"""Tracing a torch module into a clean ONNX graph."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from onnxq.data.inputs import PIXELS
from onnxq.exporting.flags import Size
from onnxq.exporting.framework import explained_as, silenced
from onnxq.exporting.network import (
    BATCH_AXIS,
    CHECKED_BATCH,
    DEFAULT_CHANNELS,
    DEFAULT_SIDE,
    TRACED_BATCH,
    Axes,
    ImageConfig,
    Network,
    Request,
)
from onnxq.exporting.node_names import name_after_modules
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, all_values
from onnxq.passes.simplify.add_pixel_wrapper import OUTPUT_NAME

logger = logging.getLogger(__name__)

# It has the float8 types, and Gelu and LayerNormalization as single nodes.
OPSET = 20

Call = Callable[[Any, dict[str, Any]], Any]
"""Runs a module on named tensors."""


class Flattened(torch.nn.Module):  # type: ignore[misc]
    """A module that takes and returns plain tuples of tensors."""

    def __init__(self, model: Any, call: Call, names: list[str]) -> None:
        super().__init__()
        self.model, self._call, self._names = model, call, names

    def named(self, *tensors: Any) -> dict[str, Any]:
        inputs = dict(zip(self._names, tensors, strict=True))
        return dict(named_tensors(self._call(self.model, inputs)))

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(self.named(*tensors).values())


def trace_image_model(
    module: Any,
    config: ImageConfig,
    request: Request,
    call: Call = lambda module, inputs: module(inputs[PIXELS]),
) -> Network:
    """Trace a module that takes a batch of NCHW images."""
    size = request.size or config.size
    if size is None:
        logger.info("The source gives no image size; taking %d. Set it with --size.", DEFAULT_SIDE)
        size = Size(DEFAULT_SIDE, DEFAULT_SIDE)
    channels = size.channels or (config.size and config.size.channels) or _channels(module)
    traced, probe = (
        {PIXELS: np.zeros((batch, channels, size.height, size.width), np.float32)}
        for batch in (TRACED_BATCH, CHECKED_BATCH)
    )
    model, reference = trace(module, call, traced, {PIXELS: {0: BATCH_AXIS}}, request.label)
    return Network(model, "torch", reference, probe, PIXELS, config)


def trace(
    module: Any, call: Call, feed: Feed, axes: Axes, label: str, *, keeps_name: bool = False
) -> tuple[ir.Model, Callable[[Feed], list[Array]]]:
    """Return the graph, and a way to run `module`. With `keeps_name`, so does a sole output."""
    flattened = Flattened(module, call, list(feed)).float().cpu().eval()

    def run(given: Feed) -> dict[str, Array]:
        return run_in_torch(flattened.named, [given[name] for name in feed], label)

    outputs = list(run(feed))
    model = to_onnx(
        flattened,
        label,
        args=tuple(map(torch.tensor, feed.values())),
        input_names=list(feed),
        output_names=outputs if len(outputs) > 1 or keeps_name else [OUTPUT_NAME],
        dynamic_shapes=(tuple(axes[name] for name in feed),),
    )
    return model, lambda given: list(run(given).values())


def run_in_torch(function: Callable[..., Any], arrays: list[Array], label: str) -> dict[str, Array]:
    """Return the tensors that `function` gives, by name."""
    inputs = ", ".join(f"{array.dtype} {list(array.shape)}" for array in arrays)
    remedy = "The model must take any batch size; for other images, pass --size C,H,W."
    with explained_as(f"{label} does not run on {inputs}", remedy), torch.no_grad():
        result = function(*map(torch.tensor, arrays))
        outputs = {name: tensor.detach().numpy() for name, tensor in named_tensors(result)}
    if not outputs:
        raise OnnxqError(f"{label} returns no tensor. Return one, or a tuple or dict of them.")
    return outputs


def to_onnx(
    model: Any,
    label: str,
    opset: int = OPSET,
    passes: Sequence[ir.passes.PassBase] = (),
    **options: Any,
) -> ir.Model:
    """Run torch's exporter, and drop the stack traces and paths that it leaves on every node.

    The `passes` run before the nodes are named, so that a name tells what its node has become.
    """
    logger.info("Tracing %s.", label)
    remedy = "See what torch.onnx.export supports, and rewrite that part of the model."
    with explained_as(f"torch cannot export {label}", remedy), silenced():
        program = torch.onnx.export(
            model, opset_version=opset, dynamo=True, verbose=False, **options
        )
    exported: ir.Model = program.model
    if passes:
        run_passes(exported, *passes)
    name_after_modules(exported, "model." if isinstance(model, Flattened) else "")
    items: list[ir.Graph | ir.Node | ir.Value]
    items = [*exported.graphs(), *exported.graph.all_nodes(), *all_values(exported)]
    for item in items:
        item.metadata_props.clear()
        item.doc_string = None
    return exported


def named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the tensors in nested tuples and dicts, named by their keys and positions."""
    if isinstance(result, torch.Tensor):
        yield name or OUTPUT_NAME, result
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        for key, item in (result if isinstance(result, Mapping) else result._asdict()).items():
            yield from named_tensors(item, f"{name}_{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for index, item in enumerate(result):
            yield from named_tensors(item, f"{name or OUTPUT_NAME}_{index}")


def _channels(module: Any) -> int:
    convolutions = (child for child in module.modules() if isinstance(child, torch.nn.Conv2d))
    return next((convolution.in_channels for convolution in convolutions), DEFAULT_CHANNELS)
