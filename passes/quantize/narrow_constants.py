"""Store the named constants narrow, and restore them for the nodes that still read them.

A fitted weight goes behind a DequantizeLinear, and one that is given a 16-bit type behind a Cast.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.core.weights import constants_of

Narrow = FittedWeight | ir.DataType


class NarrowConstants(Pass):
    def __init__(self, forms: Mapping[str, Narrow]) -> None:
        self._forms = forms

    def edit(self, editor: Editor) -> None:
        for value in [x for x in constants_of(editor.model) if x.name in self._forms and x.uses()]:
            uses, restored = (
                list(value.uses()),
                _restored(editor, value, self._forms[name_of(value)]),
            )
            restored.shape = value.shape
            for node, index in uses:
                editor.set_input(node, index, restored)


def _restored(editor: Editor, value: ir.Value, form: Narrow) -> ir.Value:
    assert value.graph is not None
    first, wish, own = value.graph[0], f"{value.name}/restored", value.dtype
    if isinstance(form, ir.DataType):
        stored = editor.derived(first, [value], np.asarray, dtype=form)
    else:
        parts = {"quantized": form.values, "scale": form.scale}
        operands = [editor.constant(first, f"{value.name}/{part}", parts[part]) for part in parts]
        stored = editor.before(first, "DequantizeLinear", operands, wish, axis=form.axis)
    return (
        stored if stored.dtype == own else editor.before(first, "Cast", [stored], wish, own, to=own)
    )
