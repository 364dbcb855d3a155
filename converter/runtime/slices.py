"""Some nodes of a model, run as a model of their own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, retype
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import is_constant, name_of, reads_of, values_in
from onnxq.runtime.session import Session

Open = Callable[[ir.Model], Session]


class Slice:
    """Loads on its first run, when the data shows the types that shape inference could not."""

    def __init__(
        self, model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], open_: Open
    ) -> None:
        made = {value for node in nodes for value in node.outputs}
        reads = dict.fromkeys(v for node in nodes for v in reads_of(node) if v not in made)
        self.inputs = [value for value in reads if not is_constant(value)]
        self.outputs = outputs
        self._constants = [value for value in reads if is_constant(value)]
        self._model, self._nodes, self._open = model, nodes, open_
        self._session: Session | None = None

    def run(self, known: Mapping[ir.Value, Any]) -> dict[ir.Value, Any]:
        """Return the outputs. Tensors of types that NumPy lacks come and go as float32."""
        feed = {name_of(value): known[value] for value in self.inputs}
        results = self._session.run(feed) if self._session else self._first_run(known, feed)
        return dict(zip(self.outputs, results, strict=True))

    def _first_run(self, known: Mapping[ir.Value, Any], feed: Mapping[str, Any]) -> list[Any]:
        for value in self.inputs:
            learn_type(value, known[value])
        model = self._as_model()
        try:
            session = self._open(model)
            results = session.run(feed)
        except OnnxqError:
            # The runtime expands some operators from their definitions, which takes shapes.
            for twin, value in zip(model.graph.inputs, self.inputs, strict=True):
                if isinstance(content := known[value], np.ndarray):
                    twin.shape = _agreed_shape(value, content.shape)
            session = self._open(model)
            results = session.run(feed)
        self._session = session
        return results

    def _as_model(self) -> ir.Model:
        graph = ir.GraphView(
            self.inputs,
            self.outputs,
            nodes=self._nodes,
            initializers=self._constants,
            opset_imports=dict(self._model.opset_imports),
            name="slice",
        ).clone()
        model = ir.Model(graph, ir_version=self._model.ir_version)
        # A loop's state may change shape, and exporters leave stale shapes behind.
        for value in values_in(graph):
            if not is_constant(value):
                value.shape = None
        editor = Editor(model)
        for value in filter(_is_foreign, graph.inputs):
            readers = list(value.uses())
            narrow = editor.before(graph[0], "Cast", [value], "narrow", value.dtype, to=value.dtype)
            retype(value, ir.DataType.FLOAT)
            for node, index in readers:
                editor.set_input(node, index, narrow)
        for index, value in enumerate(graph.outputs):
            if _is_foreign(value):
                wide = ir.val(editor.fresh_name("wide"), ir.DataType.FLOAT)
                graph.append(ir.node("Cast", [value], {"to": wide.dtype}, outputs=[wide]))
                graph.outputs[index] = wide
        return model


def learn_type(value: ir.Value, content: Any) -> None:
    """Give `value` the type of its content, if it has none."""
    is_sequence = isinstance(content, list) and bool(content)
    tensor = content[0] if is_sequence else content
    if value.type is None and isinstance(tensor, np.ndarray):
        kind = ir.TensorType(ir.DataType.from_numpy(tensor.dtype))
        value.type = ir.SequenceType(kind) if is_sequence else kind


def _agreed_shape(value: ir.Value, actual: tuple[int, ...]) -> ir.Shape:
    """Return the declared sizes that the data bears out."""
    declared = value.shape if value.shape and len(value.shape) == len(actual) else None
    pairs = zip(declared or [None] * len(actual), actual, strict=True)
    return ir.Shape([size if claim == size else None for claim, size in pairs])


def _is_foreign(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.numpy().isbuiltin == 2
