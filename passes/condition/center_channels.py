"""Take a constant off each channel of a product's input, and add its share back in the bias.

The model's outputs stay as they were. A product with no bias gets an Add.
"""

from collections.abc import Mapping

from onnxq.passes.core.channels import absorb_offsets
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import layers_of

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
                absorb_offsets(editor, layers[name], offsets)
