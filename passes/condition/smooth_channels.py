"""Rescaling a layer's channels against an explicit Mul, where no other constant can undo it."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.channels import scale_inputs, scale_outputs, update_bias
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer, layers_of

FACTORS_SUFFIX = "/smoothing"


class SmoothChannels(Pass):
    """Divides tensors by a factor for each channel, and leaves the model's outputs as they were.

    A key of `inputs` names layers that read one tensor; a key of `outputs` names a convolution.
    """

    def __init__(
        self, inputs: Mapping[tuple[str, ...], Array], outputs: Mapping[str, Array]
    ) -> None:
        self._inputs, self._outputs = inputs, outputs

    def edit(self, editor: Editor) -> None:
        layers = layers_of(editor.model)
        for names, factors in self._inputs.items():
            first = layers[names[0]]
            source = first.inputs[0]
            inverse = _constant(editor, first, 1 / factors)
            smoothed = editor.alike(first.node, "Mul", [source, inverse], f"{source.name}/smoothed")
            for name in names:
                editor.set_input(layers[name].node, 0, smoothed)
                scale_inputs(editor, layers[name], factors)
        for name, factors in self._outputs.items():
            layer = layers[name]
            scale_outputs(editor, layer, 1 / factors)
            update_bias(editor, layer, times=1 / factors)
            stored = _constant(editor, layer, factors)
            editor.append_to(layer.output, "Mul", stored, suffix="smoothed")


def _constant(editor: Editor, layer: Layer, factors: Array) -> ir.Value:
    spatial = [1] * (len(layer.weight_shape) - 2)
    values = factors.reshape(-1, *spatial).astype(np.float32)
    return editor.constant(layer.node, layer.name + FACTORS_SUFFIX, values)
