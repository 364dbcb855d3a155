"""Take a constant off each channel of a product's input, and add its share back in the bias.

The model's outputs stay as they were. A product with no bias gets an Add.
"""

from collections.abc import Mapping

import numpy as np

from onnxq.passes.core.channels import update_bias
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer, layers_of

OFFSETS_SUFFIX = "/centering"


class CenterChannels(Pass):
    """Each key names products that read one tensor."""

    def __init__(self, offsets: Mapping[tuple[str, ...], Array]) -> None:
        self._offsets = offsets

    def edit(self, editor: Editor) -> None:
        layers = layers_of(editor.model)
        for names, offsets in self._offsets.items():
            first = layers[names[0]]
            source = first.inputs[0]
            stored = editor.constant(first.node, f"{first.name}{OFFSETS_SUFFIX}", offsets)
            centered = editor.alike(first.node, "Sub", [source, stored], f"{source.name}/centred")
            for name in names:
                editor.set_input(layers[name].node, 0, centered)
                _add_back(editor, layers[name], offsets)


def _add_back(editor: Editor, layer: Layer, offsets: Array) -> None:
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
