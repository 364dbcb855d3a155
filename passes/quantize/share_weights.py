"""Store once the large constants that are equal, or as matrices each other's transpose.

A runtime folds a Transpose of integers and still fuses the layer behind it. Narrow floats are
transposed once they are dequantized, as are integers without `transposes_int8`.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, name_of, operand, rank_of
from onnxq.passes.core.weights import find_ties


class ShareWeights(Pass):
    def __init__(self, *, transposes_int8: bool = True) -> None:
        self._transposes_int8 = transposes_int8

    def edit(self, editor: Editor) -> None:
        for value, tie in find_ties(editor.model).items():
            source = tie.source
            if value is source or value.is_graph_output() or source.is_graph_output():
                continue
            assert value.dtype is not None and value.graph is not None
            is_plain = value.dtype.bitwidth > 8 or (
                value.dtype.is_integer() and self._transposes_int8
            )
            if not tie.is_transposed:
                value.replace_all_uses_with(source)
            elif is_plain:
                _transpose_before(editor, value, source)
            elif all(map(_dequantizes_channels, value.consumers())):
                _transpose_after(editor, value, source)
            else:
                continue
            if source.graph is not value.graph:
                _move_to_main_graph(editor.model, source)
            editor.modified = True


def _transpose_before(editor: Editor, value: ir.Value, source: ir.Value) -> None:
    """Each graph gets its own, since a runtime only repacks a weight of the layer's own graph."""
    turned: dict[object, ir.Value] = {}
    for node, index in list(value.uses()):
        assert node.graph is not None
        if node.graph not in turned:
            turned[node.graph] = editor.transpose(node.graph[0], source)
        editor.set_input(node, index, turned[node.graph])


def _dequantizes_channels(node: ir.Node) -> bool:
    return is_op(node, "DequantizeLinear") and (rank_of(operand(node, 1)) or 0) < 2


def _transpose_after(editor: Editor, value: ir.Value, source: ir.Value) -> None:
    for node in value.consumers():
        editor.set_input(node, 0, source)
        node.attributes["axis"] = ir.AttrInt64("axis", 1 - node.attributes.get_int("axis", 1))
        editor.append_to(node.outputs[0], "Transpose", suffix="shared", perm=[1, 0])
        node.outputs[0].shape = source.shape


def _move_to_main_graph(model: ir.Model, constant: ir.Value) -> None:
    assert isinstance(constant.graph, ir.Graph)
    if constant.graph is not model.graph:
        del constant.graph.initializers[name_of(constant)]
        model.graph.register_initializer(constant)
