"""Give each Gemm with a stored weight the plain form that integer kernels take.

`alpha` and `beta` go into the constants, and a bias that is not one stored number for each channel
becomes an Add.
"""

import numpy as np

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, input_at, is_constant, is_float32, is_op, shape_of
from onnxq.passes.core.layers import Layer, layers_of


class NormalizeGemm(Pass):
    def edit(self, editor: Editor) -> None:
        for layer in layers_of(editor.model).values():
            if is_op(layer.node, "Gemm") and layer.weight and is_float32(layer.weight):
                _fold_alpha(editor, layer)
                _normalize_bias(editor, layer)


def _take(editor: Editor, layer: Layer, name: str) -> float:
    factor = layer.node.attributes.get_float(name, 1.0)
    if factor != 1:
        del layer.node.attributes[name]
        editor.modified = True
    return factor


def _fold_alpha(editor: Editor, layer: Layer) -> None:
    assert layer.weight is not None
    if (alpha := _take(editor, layer, "alpha")) != 1:
        scaled = editor.derived(layer.node, [layer.weight], lambda weight: weight * alpha)
        editor.set_input(layer.node, 1, scaled)


def _normalize_bias(editor: Editor, layer: Layer) -> None:
    node, channels = layer.node, layer.output_channels
    beta, bias = _take(editor, layer, "beta"), input_at(node, 2)
    if bias is None or (beta == 1 and is_constant(bias) and shape_of(bias) == (channels,)):
        return
    if is_constant(bias) and shape_of(bias)[:-1] in ((), (1,)):
        vector = np.broadcast_to(array_of(bias).ravel() * np.float32(beta), channels).copy()
        editor.set_input(node, 2, editor.constant(node, f"{layer.name}/bias", vector))
        return
    if beta != 1 and is_constant(bias):
        bias = editor.derived(node, [bias], lambda stored: stored * beta)
    elif beta != 1:
        factor = editor.constant(node, f"{layer.name}/beta", np.array(beta, np.float32))
        bias = editor.before(node, "Mul", [bias, factor], f"{layer.name}/scaled_bias")
    node.resize_inputs(2)
    editor.append_to(layer.output, "Add", bias, suffix="product")
