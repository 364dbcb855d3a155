"""Give the model's inputs and outputs of the type `own` the type `dtype`.

A Cast that did only that goes, in the branches of an If too. Nodes that still compute in `own` get
one. Sequences and optionals stay as they are.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, retype
from onnxq.passes.core.graph import (
    fed_inputs,
    has_type,
    is_op,
    maker_of,
    name_of,
    operand,
    subgraphs_of,
)


class CastEnds(Pass):
    def __init__(self, dtype: ir.DataType, own: ir.DataType) -> None:
        self._dtype, self._own = dtype, own

    def edit(self, editor: Editor) -> None:
        graph = editor.model.graph
        for value in (x for x in fed_inputs(editor.model) if has_type(x, self._own)):
            self._retype_input(editor, value)
        for value in [x for x in dict.fromkeys(graph.outputs) if has_type(x, self._own)]:
            self._retype_output(editor, value)

    def _retype_input(self, editor: Editor, value: ir.Value) -> None:
        retype(value, self._dtype)
        editor.modified, as_before = True, None
        for node, index in list(value.uses()):
            if not is_op(node, "Cast", "Shape", "Size"):
                first, wish = editor.model.graph[0], f"{value.name}/{self._own.short_name()}"
                as_before = as_before or editor.cast(first, value, wish, self._own)
                editor.set_input(node, index, as_before)
            elif has_type(result := node.outputs[0], self._dtype) and not result.is_graph_output():
                result.replace_all_uses_with(value)

    def _retype_output(self, editor: Editor, value: ir.Value) -> None:
        if not self._is_free(value):
            self._append_cast(editor, value)
            return
        maker = maker_of(value)
        if is_op(maker, "If"):
            for result in self._results_behind(value):
                self._retype_output(editor, result)
        elif self._can_leave(source := operand(maker, 0), value):
            editor.replace(value, source)
            value = source
        elif has_type(source, self._dtype):
            editor.change(maker, "Identity", [source])
        else:
            maker.attributes["to"] = ir.AttrInt64("to", self._dtype)
        retype(value, self._dtype)
        editor.modified = True

    def _is_free(self, value: ir.Value) -> bool:
        """Tell whether an output is of its type only in order to be returned."""
        if value.uses() or not is_op(maker := value.producer(), "Cast", "If"):
            return False
        if is_op(maker, "Cast"):
            return True
        results = self._results_behind(value)
        is_single = all(x.graph and list(x.graph.outputs).count(x) == 1 for x in results)
        return is_single and any(map(self._is_free, results))

    @staticmethod
    def _results_behind(value: ir.Value) -> list[ir.Value]:
        choice = maker_of(value)
        return [branch.outputs[choice.outputs.index(value)] for branch in subgraphs_of(choice)]

    def _can_leave(self, source: ir.Value, output: ir.Value) -> bool:
        is_inner = source.producer() and source.graph is output.graph
        return bool(is_inner) and has_type(source, self._dtype) and not source.is_graph_output()

    def _append_cast(self, editor: Editor, value: ir.Value) -> None:
        graph, name = value.graph, name_of(value)
        assert isinstance(graph, ir.Graph)
        result = ir.Value(name=name, type=ir.TensorType(self._dtype), shape=value.shape)
        value.name = editor.fresh_name(f"{name}/{self._own.short_name()}")
        if value.producer():
            value.shape = None  # An output's declared sizes may be wrong.
        cast = ir.node("Cast", [value], {"to": self._dtype}, outputs=[result])
        cast.name = editor.fresh_name(f"{name}/Cast")
        graph.append(cast)
        for index, output in enumerate(graph.outputs):
            if output is value:
                graph.outputs[index] = result
        editor.modified = True
