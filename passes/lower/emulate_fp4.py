"""Compute four-bit floats in float32, for a runtime that has no kernels for them. Nothing is lost.

A stored weight is dequantized as it is read. TensorRT's dynamic quantizer becomes standard
operators, and its values stay float32 numbers on the four-bit grid. Does nothing to a
QuantizeLinear, or to an activation with blocks on another axis than the last.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from onnxq.passes.core.dynamic_blocks import CODE_TYPE, GRID, quantizes_blocks
from onnxq.passes.core.editor import Editor, Pass, retype
from onnxq.passes.core.graph import Array, has_type, is_constant, is_op, name_of, operand
from onnxq.passes.core.quantization import QuantSpec

_T = ir.DataType
_AROUND_LAST_AXIS = ({"end": -1}, {"start": -1})
_TYPE_ATTRIBUTES = {"Cast": "to", "QuantizeLinear": "output_dtype"}
_LARGEST = float(np.finfo(np.float32).max)


class EmulateFp4(Pass):
    def edit(self, editor: Editor) -> None:
        readers = [x for x in editor.nodes() if x.inputs and has_type(x.inputs[0], GRID.onnx_type)]
        for node in editor.nodes():
            if quantizes_blocks(node) and node.attributes.get_int("axis") == -1:
                _Writer(editor, node).quantize()
            elif is_op(node, "Cast") and has_type(node.outputs[0], GRID.onnx_type):
                _Writer(editor, node).cast()
        for node in readers:
            points, dtype = operand(node, 0), node.outputs[0].dtype or _T.FLOAT
            dequantizes = is_op(node, "DequantizeLinear")
            if is_constant(points) and dequantizes and (spec := QuantSpec.of(node)):
                weight = editor.derived(node, [points], spec.dequantize, dtype=dtype)
                editor.change(node, "Identity", [weight])
                continue
            if is_constant(points):
                wide = editor.derived(node, [points], np.asarray, dtype=_T.FLOAT)
                editor.set_input(node, 0, wide)
            if dequantizes and node.attributes.get_int("block_size", 0) > 0:
                _Writer(editor, node).dequantize()
            elif dtype == GRID.onnx_type:
                retype(node.outputs[0], _T.FLOAT)


class _Writer:
    """Replaces one node."""

    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self._editor, self._node, self._wish = editor, node, name_of(node.outputs[0])
        self._source = operand(node, 0)

    def quantize(self) -> None:
        op, outer = self._op, self._wide(operand(self._node, 1))
        blocks = op("Reshape", self._wide(self._source), [-1, self._block_size])
        peaks = op("ReduceMax", op("Abs", blocks), [1])
        codes = op("QuantizeLinear", op("Div", peaks, float(GRID.highest)), outer, to=CODE_TYPE)
        scales = op("DequantizeLinear", codes, outer)
        # A block whose code is zero becomes zeros.
        scales = op("Where", op("Greater", scales, 0.0, to=_T.BOOL), scales, _LARGEST)
        points = self._nearest(op("Div", blocks, scales))
        leading, last = (op("Shape", self._source, to=_T.INT64, **x) for x in _AROUND_LAST_AXIS)
        count = op("Div", last, [self._block_size], to=_T.INT64)
        sizes = op("Concat", leading, count, to=_T.INT64, axis=0)
        codes = op("Reshape", codes, sizes, to=CODE_TYPE, allowzero=1)
        self._editor.replace(self._node.outputs[1], codes)
        sizes = op("Shape", self._source, to=_T.INT64)
        self._hand_over(op("Reshape", points, sizes, allowzero=1), _T.FLOAT)

    def cast(self) -> None:
        self._hand_over(self._nearest(self._wide(self._source)), _T.FLOAT)

    def dequantize(self) -> None:
        op, axis = self._op, self._node.attributes.get_int("axis", 1)
        last = op("Gather", op("Shape", self._source, to=_T.INT64), axis, to=_T.INT64)
        places = op("Range", 0, last, 1, to=_T.INT64)
        blocks = op("Div", places, [self._block_size], to=_T.INT64)
        scales = op("Gather", self._wide(operand(self._node, 1)), blocks, axis=axis)
        dtype = self._node.outputs[0].dtype or _T.FLOAT
        self._hand_over(op("Cast", op("Mul", self._source, scales), to=dtype), dtype)

    @property
    def _block_size(self) -> int:
        return self._node.attributes["block_size"].as_int()

    def _nearest(self, steps: ir.Value) -> ir.Value:
        """Points are 0.5 apart below 2, then 1 and then 2. Ties go to even, as codes' do."""
        op = self._op
        steps = op("Clip", steps, float(GRID.lowest), float(GRID.highest))
        gaps = op("Clip", op("Floor", op("Mul", op("Abs", steps), 0.5)), 0.5, 2.0)
        return op("Mul", op("Round", op("Div", steps, gaps)), gaps)

    def _wide(self, value: ir.Value) -> ir.Value:
        return value if value.dtype == _T.FLOAT else self._op("Cast", value)

    def _hand_over(self, result: ir.Value, dtype: ir.DataType) -> None:
        self._editor.replace(self._node.outputs[0], result)
        retype(result, dtype)

    def _op(
        self,
        op_type: str,
        *inputs: ir.Value | ArrayLike,
        to: ir.DataType = _T.FLOAT,
        **settings: int,
    ) -> ir.Value:
        """`to` is the type of the result. Numbers among the inputs become constants."""
        editor, node, wish = self._editor, self._node, f"{self._wish}/{op_type}"
        values = [
            x if isinstance(x, ir.Value) else editor.constant(node, wish, _array(x)) for x in inputs
        ]
        if op_type in _TYPE_ATTRIBUTES:
            settings[_TYPE_ATTRIBUTES[op_type]] = to
        return editor.before(node, op_type, values, wish, to, **settings)


def _array(numbers: ArrayLike) -> Array:
    array = np.asarray(numbers)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
