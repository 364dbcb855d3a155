"""Add a correction, one number for each channel, to the biases of the named layers."""

from collections.abc import Mapping

from onnxq.passes.core.channels import update_bias
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import layers_of


class ShiftBiases(Pass):
    def __init__(self, shifts: Mapping[str, Array]) -> None:
        self._shifts = shifts

    def edit(self, editor: Editor) -> None:
        for name, layer in layers_of(editor.model).items():
            if name in self._shifts:
                update_bias(editor, layer, plus=self._shifts[name])
