"""Freeing the batch axis of a graph that was saved for one batch size."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.exporting.image_input import fixed_size
from onnxq.exporting.network import BATCH_AXIS, CHECKED_BATCH, Network
from onnxq.passes.core.editor import Editor
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed, fed_inputs, is_op, name_of, operand, reads_of


def fixed_batch(network: Network) -> int | None:
    """Return the one batch size that the image input takes, or None if it takes any."""
    image = next(value for value in network.model.graph.inputs if value.name == network.image)
    return _leading(image)


def with_dynamic_batch(network: Network, batch: int) -> Network:
    """Return a copy that claims to take any batch. Only a check can show whether it does."""
    model = network.model.clone()
    graph, editor = model.graph, Editor(model)
    batched = [value for value in fed_inputs(model) if _leading(value) == batch]
    for output in graph.outputs:
        if _leading(output) != batch:
            raise OnnxqError(f"Its output {output.name!r} does not start with the batch axis.")

    varying = set(batched)
    for node in list(graph):
        if varying.intersection(reads_of(node)):
            varying.update(node.outputs)
            if is_op(node, "Reshape") and _leading(operand(node, 0)) in (batch, None):
                _keep_first_axis(editor, node, batch)
    for node in graph.all_nodes():
        for value in node.outputs:
            if value not in graph.outputs:
                value.shape = None
    for value in (*batched, *graph.outputs):
        assert value.shape is not None
        value.shape = ir.Shape([BATCH_AXIS, *value.shape[1:]])
    editor.sweep()

    names = {name_of(value) for value in batched}

    def in_turns(feed: Feed) -> list[Any]:
        parts = [slice(turn * batch, (turn + 1) * batch) for turn in range(CHECKED_BATCH)]
        feeds = [{k: v[part] if k in names else v for k, v in feed.items()} for part in parts]
        return [np.concatenate(each) for each in zip(*map(network.reference, feeds), strict=True)]

    probe = {
        name: np.concatenate([array] * CHECKED_BATCH) if name in names else array
        for name, array in network.probe.items()
    }
    return replace(network, model=model, reference=in_turns, probe=probe)


def _leading(value: ir.Value) -> int | None:
    return fixed_size(value.shape[0]) if value.shape else None


def _keep_first_axis(editor: Editor, reshape: ir.Node, batch: int) -> None:
    """Replace the batch size in a constant target with 0, which copies the input's."""
    tensor = ir.convenience.get_const_tensor(operand(reshape, 1))
    target = [] if tensor is None else tensor.numpy().tolist()
    if target[:1] != [batch] or (0 in target and reshape.attributes.get_int("allowzero")):
        return
    # A new constant, since other nodes may share the old one.
    name = f"{name_of(reshape.outputs[0])}/batched_shape"
    shape = editor.constant(reshape, name, np.array([0, *target[1:]], np.int64))
    editor.set_input(reshape, 1, shape)
    reshape.attributes.pop("allowzero", None)
