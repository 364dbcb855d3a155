"""Edits that scale or shift a layer's channels inside its weight and bias."""

import numpy as np

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.graph import Array, array_of
from onnxq.passes.core.layers import Layer


def scale_outputs(editor: Editor, layer: Layer, factors: Array) -> None:
    """Multiply each output channel's weights, but not its bias, by its factor."""
    assert layer.weight_axis is not None
    shape = [1] * len(layer.weight_shape)
    shape[layer.weight_axis] = -1
    _multiply(editor, layer, factors.reshape(shape))


def scale_inputs(editor: Editor, layer: Layer, factors: Array) -> None:
    """Multiply the weights that read each input channel by its factor."""
    assert layer.weight_axis is not None
    groups, outputs, _ = layer.matrix_shape
    per_weight = factors.reshape(groups, -1)
    if groups > 1:
        per_weight = np.repeat(per_weight, outputs, axis=0)
    kernel_axes = (1,) * (len(layer.weight_shape) - 2)
    per_weight = per_weight.reshape(*per_weight.shape, *kernel_axes)
    _multiply(editor, layer, per_weight.T if layer.weight_axis else per_weight)


def update_bias(
    editor: Editor, layer: Layer, *, times: Array | float = 1.0, plus: Array | float = 0.0
) -> None:
    """Set the bias to `bias * times + plus`, giving the layer one if it needs one."""
    assert layer.bias_slot is not None
    node, index = layer.bias_slot
    if layer.bias is None and not np.any(plus):
        return
    old = np.zeros(layer.output_channels) if layer.bias is None else array_of(layer.bias)
    new = np.asarray(old * times + plus, np.float32)
    editor.set_input(node, index, editor.constant(node, f"{layer.name}/bias", new))


def absorb_offsets(editor: Editor, layer: Layer, offsets: Array) -> None:
    """Add to a product's bias what `offsets`, taken off its input, would have given."""
    # einsum sums in one order, however many threads BLAS has.
    [matrix] = layer.read_matrix()
    share = np.einsum("oc,c->o", matrix, offsets, dtype=np.float64).astype(np.float32)
    if layer.bias_slot is None:
        bias = editor.constant(layer.node, f"{layer.name}/bias", share)
        editor.append_to(layer.output, "Add", bias, suffix="product")
        return
    if layer.bias_slot[0] is not layer.node:
        # A name means one tensor, and the product alone is no longer the same.
        layer.output.name = editor.fresh_name(f"{layer.output.name}/product")
    update_bias(editor, layer, plus=share)


def _multiply(editor: Editor, layer: Layer, factors: Array) -> None:
    assert layer.weight is not None
    narrow = factors.astype(np.float32)
    scaled = editor.derived(layer.node, [layer.weight], lambda weight: weight * narrow)
    editor.set_input(layer.node, 1, scaled)
