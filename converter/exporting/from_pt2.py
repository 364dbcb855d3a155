"""A `.pt2` file, which `torch.export.save` writes."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from onnxq.exporting.framework import explained_as, silenced
from onnxq.exporting.image_input import find_image, fixed_size, pin_size
from onnxq.exporting.network import BATCH_AXIS, CHECKED_BATCH, Network, Request
from onnxq.exporting.trace import run_in_torch, to_onnx
from onnxq.io.reads import note_read
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, all_values, fed_inputs, name_of

_RESAVE = "Write it with torch.export.save(torch.export.export(model.eval(), inputs), FILE)."


def load(name: str, request: Request) -> Network:
    """Translate a saved program. The inputs that it was saved with give the shapes to check."""
    path, label = Path(name), request.label
    note_read(path)
    with explained_as(f"Cannot read {label}", _RESAVE), silenced():
        zipfile.ZipFile(path).close()  # Its error is plainer than torch's.
        program = torch.export.load(path)
        module = program.module()
    args, kwargs = program.example_inputs or ((), {})
    examples = [*args, *kwargs.values()]
    if not examples or not all(isinstance(example, torch.Tensor) for example in examples):
        raise OnnxqError(f"{label} must be saved with example inputs, all tensors. {_RESAVE}")

    model = to_onnx(program, label)
    _name_batch_axis(model)
    image = find_image(model, label)
    if image is not None and request.size:
        pin_size(image, request.size, label)
    inputs = fed_inputs(model)
    probe = {
        name_of(value): _fitted(example.detach().cpu().numpy(), value)
        for value, example in zip(inputs, examples, strict=True)
    }

    def call(*tensors: Any) -> Any:
        return module(*tensors[: len(args)], **dict(zip(kwargs, tensors[len(args) :], strict=True)))

    def reference(feed: Feed) -> list[Array]:
        return list(run_in_torch(call, [feed[name] for name in probe], label).values())

    image_name = None if image is None else name_of(image)
    return Network(model, "torch", reference, probe, image_name)


def _name_batch_axis(model: ir.Model) -> None:
    first = fed_inputs(model)[0].shape
    if not first or fixed_size(symbol := first[0]):
        return
    for value in all_values(model):
        if value.shape is not None:
            value.shape = ir.Shape([BATCH_AXIS if dim == symbol else dim for dim in value.shape])


def _fitted(example: Array, value: ir.Value) -> Array:
    """Repeat or cut an example to the input's pinned sizes, and to a batch it was not traced at."""
    batch = CHECKED_BATCH + (example.shape[:1] == (CHECKED_BATCH,))
    for axis, dim in enumerate(value.shape or ()):
        size = batch if dim == BATCH_AXIS else fixed_size(dim) or example.shape[axis]
        example = example.take(np.arange(size), axis, mode="wrap")
    return example
