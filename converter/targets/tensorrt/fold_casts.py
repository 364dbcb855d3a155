"""Let a DequantizeLinear or a ConstantOfShape write the float type that a Cast would make of it.

Each type gets a node of its own. Does nothing where that type cannot hold the numbers exactly.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, is_constant, maker_at, opset_of
from onnxq.passes.core.schemas import retypable_slots

_HALF = ir.DataType.FLOAT16


class FoldCasts(Pass):
    def edit(self, editor: Editor) -> None:
        for cast in editor.nodes("Cast"):
            if cast.attributes.get_int("to") != _HALF:
                continue
            if maker := maker_at(cast, 0, "DequantizeLinear"):
                _dequantize_in_half(editor, maker, cast)
            elif maker := maker_at(cast, 0, "ConstantOfShape"):
                _fill_in_half(editor, maker, cast)


def _dequantize_in_half(editor: Editor, maker: ir.Node, cast: ir.Node) -> None:
    narrow, scale, *zero_point = maker.inputs
    can_be_half = retypable_slots(maker, opset_of(editor.model), _HALF)
    if can_be_half and is_constant(scale) and _is_exact(array_of(scale)):
        half = editor.derived(cast, [scale], np.asarray, dtype=_HALF)
        editor.change(cast, maker.op_type, [narrow, half, *zero_point], *maker.attributes.values())


def _fill_in_half(editor: Editor, maker: ir.Node, cast: ir.Node) -> None:
    given = maker.attributes.get_tensor("value")
    if _is_exact(fill := np.zeros(1) if given is None else given.numpy()):
        value = ir.AttrTensor("value", ir.tensor(fill.astype(np.float16)))
        editor.change(cast, maker.op_type, maker.inputs, value)


def _is_exact(numbers: np.typing.ArrayLike) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(np.asarray(numbers, np.float16), numbers)
