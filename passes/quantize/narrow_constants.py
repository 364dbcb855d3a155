"""Store the named constants narrow, and widen them for the nodes that still read them.

A fitted weight goes behind a DequantizeLinear, and one that is given a 16-bit type behind a Cast.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import first_node, name_of
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.core.weights import constants_of

Narrow = FittedWeight | ir.DataType


class NarrowConstants(Pass):
    def __init__(self, forms: Mapping[str, Narrow]) -> None:
        self._forms = forms

    def edit(self, editor: Editor) -> None:
        for value in [x for x in constants_of(editor.model) if x.name in self._forms and x.uses()]:
            uses, wide = list(value.uses()), _store(editor, value, self._forms[name_of(value)])
            wide.shape = value.shape
            for node, index in uses:
                editor.set_input(node, index, wide)


def _store(editor: Editor, value: ir.Value, form: Narrow) -> ir.Value:
    """Return the tensor that the readers get."""
    first, wish, own = first_node(value), f"{value.name}/restored", value.dtype
    if isinstance(form, ir.DataType):
        stored = editor.derived(first, [value], np.asarray, dtype=form)
    else:
        operands = replace(form, zero_point=None).write_parts(editor, first, value.name)
        stored = form.spec.write_dequantize(editor, first, operands, wish)
    return stored if stored.dtype == own else editor.cast(first, stored, wish, own)
