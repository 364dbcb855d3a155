"""Store each fitted weight in its narrow type, behind a DequantizeLinear.

Layers that were given the same fitted weight share its storage.
"""

from collections.abc import Mapping

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import FittedWeight


class QuantiseWeights(Pass):
    def __init__(self, weights: Mapping[str, FittedWeight]) -> None:
        self._weights = weights

    def edit(self, editor: Editor) -> None:
        stored: dict[int, list[ir.Value]] = {}
        for name, layer in layers_of(editor.model).items():
            if (fitted := self._weights.get(name)) is None:
                continue
            weight = layer.weight
            assert weight is not None and weight.graph is not None
            if id(fitted) not in stored:
                parts = {"quantised": fitted.values, "scale": fitted.scale}
                stored[id(fitted)] = [
                    editor.constant(weight.graph[0], f"{weight.name}/{part}", content)
                    for part, content in (*parts.items(), ("zero_point", fitted.zero_point))
                ]
            restored = editor.before(
                layer.node,
                "DequantizeLinear",
                stored[id(fitted)],
                f"{weight.name}/dequantised",
                axis=fitted.axis,
                block_size=fitted.block_size,
            )
            editor.set_input(layer.node, 1, restored)
