"""Nodes that all layers share, and that run once for each step."""

from functools import cached_property
from typing import Any

import onnx_ir as ir

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.graph import name_of
from onnxq.targets.genai.cache import MASK, input_named


class StepWriter:
    """Writes at the start of the graph."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._first = editor, editor.model.graph[0]
        mask = input_named(editor.model, MASK)
        assert mask is not None
        self.mask = mask

    def op(self, op_type: str, *inputs: ir.Value | int | list[int], **attributes: Any) -> ir.Value:
        editor, wish = self._editor, f"step/{op_type.lower()}"
        values = [
            x if isinstance(x, ir.Value) else editor.integers(self._first, f"{wish}/constant", x)
            for x in inputs
        ]
        dtype = ir.DataType.BOOL if op_type == "Equal" else attributes.get("to", ir.DataType.INT64)
        return editor.before(self._first, op_type, values, wish, dtype, **attributes)

    @cached_property
    def total(self) -> ir.Value:
        """The tokens of each row so far, with the new ones and any padding, as a list of one."""
        return self.op("Shape", self.mask, start=1)

    @cached_property
    def new(self) -> ir.Value:
        inputs = self._editor.model.graph.inputs
        tokens = next(x for x in inputs if name_of(x) in ("input_ids", "inputs_embeds"))
        return self.op("Shape", tokens, start=1, end=2)
