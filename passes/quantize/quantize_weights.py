"""Store each fitted weight in its narrow type, behind a DequantizeLinear.

Layers that were given the same fitted weight share its storage.
"""

from collections import defaultdict
from collections.abc import Mapping

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.quantization import FittedWeight


class QuantizeWeights(Pass):
    def __init__(self, weights: Mapping[str, FittedWeight]) -> None:
        self._weights = weights

    def edit(self, editor: Editor) -> None:
        sharers: dict[int, list[Layer]] = defaultdict(list)
        for name, layer in layers_of(editor.model).items():
            if name in self._weights:
                sharers[id(self._weights[name])].append(layer)
        for layers in sharers.values():
            _store(editor, layers, self._weights[layers[0].name])


def _store(editor: Editor, layers: list[Layer], fitted: FittedWeight) -> None:
    weight = layers[0].weight
    assert weight is not None
    # A runtime only repacks a weight that is in its layer's own graph.
    graphs = {layer.node.graph for layer in layers}
    is_one_constant = all(layer.weight is weight for layer in layers)
    outer = weight.graph if is_one_constant else editor.model.graph
    home = graphs.pop() if len(graphs) == 1 else outer
    assert home is not None
    stored, wish = fitted.write_parts(editor, home[0], weight.name), f"{weight.name}/dequantized"
    for node in (layer.node for layer in layers):
        editor.set_input(node, 1, fitted.spec.write_dequantize(editor, node, stored, wish))
