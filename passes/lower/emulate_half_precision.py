"""Compute 16-bit nodes in float32, and round each result with an explicit Cast.

ONNX Runtime's CPU provider has no bfloat16 kernels, and chains float16 nodes in float32, which
hides the overflow that a GPU would hit. Nodes with subgraphs or sequences stay as they are.
"""

from collections.abc import Collection

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, retype
from onnxq.passes.core.graph import inputs_of, is_op, subgraphs_of
from onnxq.passes.core.schemas import is_runtime_op

_FLOAT = ir.DataType.FLOAT


class EmulateHalfPrecision(Pass):
    def __init__(self, dtypes: Collection[ir.DataType]) -> None:
        self._dtypes = dtypes

    def edit(self, editor: Editor) -> None:
        for node in filter(self._computes_in_half, editor.nodes()):
            for index, value in enumerate(node.inputs):
                if value is not None and value.dtype in self._dtypes:
                    wide = editor.cast(node, value, f"{value.name}/wide", _FLOAT)
                    editor.set_input(node, index, wide)
            for result in node.outputs:
                if result.dtype in self._dtypes:
                    editor.append_to(result, "Cast", suffix="unrounded", to=result.dtype)
                    retype(result, _FLOAT)

    def _computes_in_half(self, node: ir.Node) -> bool:
        values = [*inputs_of(node), *(value for value in node.outputs if value.name)]
        return (
            (node.domain == "" or is_runtime_op(node))
            and any(value.dtype in self._dtypes for value in inputs_of(node))
            and all(isinstance(value.type, ir.TensorType) for value in values)
            and not is_op(node, "Cast", "CastLike", "BitCast")
            and not any(subgraphs_of(node))
            and not {"dtype", "output_dtype"} & node.attributes.keys()
        )
