"""Write a product with an int4 matrix as MatMulNBits, which holds two unsigned points in a byte.

A look-up in the same table reads those bytes too, unpacked as the model loads. Does nothing to a
Gemm that scales or transposes its input, to a vector on the left, to blocks of another size, or
where the zero points fill no whole number of words, which one of WebGPU's kernels fails on.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    Array,
    first_node,
    has_type,
    input_at,
    inputs_of,
    is_constant,
    is_op,
    maker_at,
    name_of,
    operand,
    rank_of,
    shape_of,
    static_shape,
)
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.weights import is_stored

_BLOCK_SIZES = (16, 32, 64, 128, 256)
_T = ir.DataType
_OFFSET = 8
_WORD_BYTES = 4


class _Part(NamedTuple):
    """Points, scales or zero points: a constant, or two-level scales."""

    constant: ir.Value
    has_output_rows: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (static_shape(self.constant) or ())[:: 1 if self.has_output_rows else -1]

    def rows(self, content: Array) -> Array:
        return content if self.has_output_rows else content.T


class PackProducts(Pass):
    def edit(self, editor: Editor) -> None:
        packed: dict[_Part, ir.Value] = {}
        scaled: dict[object, ir.Value] = {}
        for node in editor.nodes("MatMul", "Gemm"):
            if (dequantizer := _dequantizer(node)) is None:
                continue
            points, scales, *zeros = (_part_of(node, value) for value in inputs_of(dequantizer))
            block, dtype = dequantizer.attributes["block_size"].as_int(), operand(node, 1).dtype
            outputs, blocks = scales.shape
            zero_bytes = outputs * math.ceil(blocks / 2)
            if dtype is None or (zeros and zero_bytes % _WORD_BYTES):
                continue
            if points not in packed:
                packed[points] = _packed(editor, points, [outputs, blocks, block // 2], zeros)
            for zero in (zero for zero in zeros if zero not in packed):
                packed[zero] = _packed(editor, zero, [zero_bytes], [])
            if (key := (scales, dtype, is_constant(scales.constant) or node.graph)) not in scaled:
                scaled[key] = _scales(editor, node, scales, dtype)
            stored = [packed[points], scaled[key], *map(packed.__getitem__, zeros)]
            _lower(editor, node, stored, outputs, points.shape[1], block)
        for part, pairs in packed.items():
            for reader in part.constant.consumers() if part.has_output_rows else ():
                if is_op(reader, "Cast") and has_type(reader.outputs[0], _T.INT8):
                    _unpack(editor, reader, pairs)


def _dequantizer(node: ir.Node) -> ir.Node | None:
    """Return the DequantizeLinear of a product that MatMulNBits can stand for."""
    settings, cast = node.attributes, maker_at(node, 1, "Cast")
    maker = maker_at(cast, 0, "DequantizeLinear") or maker_at(node, 1, "DequantizeLinear")
    if not (maker and has_type(operand(maker, 0), _T.INT4)) or rank_of(operand(node, 0)) == 1:
        return None
    is_plain = (
        not settings.get_int("transA", 0)
        and not Layer(node).is_scaled
        and maker.attributes.get_int("block_size", 0) in _BLOCK_SIZES
        and maker.attributes.get_int("axis", 1) == settings.get_int("transB", 0)
        and all(map(is_stored, inputs_of(maker)[::2]))
        and all(rank_of(value) == 2 for value in inputs_of(maker))
    )
    return maker if is_plain else None


def _part_of(product: ir.Node, value: ir.Value) -> _Part:
    is_transposed, sharing = bool(product.attributes.get_int("transB", 0)), value.producer()
    if is_op(sharing, "Transpose"):
        return _Part(operand(sharing, 0), not is_transposed)
    return _Part(value, is_transposed)


def _packed(editor: Editor, part: _Part, shape: list[int], zeros: list[_Part]) -> ir.Value:
    outputs, count = part.shape

    def pack(content: Array, *zero_points: Array) -> Array:
        # What fills a last block dequantizes to zero, since WebGPU multiplies it too.
        filler = zeros[0].rows(zero_points[0])[:, -1:].astype(np.int8) if zeros else 0
        points = np.full((outputs, 2 * math.prod(shape) // outputs), filler, np.int8)
        points[:, :count] = part.rows(content).astype(np.int8)
        unsigned = (points + _OFFSET).view(np.uint8)
        return np.reshape(unsigned[:, ::2] | unsigned[:, 1::2] << 4, shape)

    sources = [x.constant for x in (part, *zeros)]
    return editor.derived(first_node(part.constant), sources, pack, shape=shape, dtype=_T.UINT8)


def _scales(editor: Editor, product: ir.Node, part: _Part, dtype: ir.DataType) -> ir.Value:
    stored = part.constant
    if part.has_output_rows and stored.dtype == dtype:
        return stored
    if is_constant(stored):
        first = first_node(stored)
        return editor.derived(first, [stored], part.rows, shape=part.shape, dtype=dtype)
    rows = stored if part.has_output_rows else editor.transpose(product, stored)
    return rows if rows.dtype == dtype else editor.cast(product, rows, name_of(rows), dtype)


def _lower(
    editor: Editor, node: ir.Node, stored: list[ir.Value], outputs: int, inputs: int, block: int
) -> None:
    sizes, bias = {"K": inputs, "N": outputs, "bits": 4, "block_size": block}, input_at(node, 2)
    attributes = (ir.AttrInt64(*entry) for entry in sizes.items())
    editor.change(node, "MatMulNBits", [operand(node, 0), *stored], *attributes)
    node.domain = "com.microsoft"
    editor.model.opset_imports[node.domain] = 1
    if bias:
        editor.append_to(node.outputs[0], "Add", bias, suffix="product")


def _unpack(editor: Editor, cast: ir.Node, pairs: ir.Value) -> None:
    """Make a Cast of the int4 constant compute the same bytes from `pairs`."""
    wish, (rows, count) = name_of(cast.outputs[0]), shape_of(operand(cast, 0))
    high, low = np.divmod(np.arange(256), 16)
    unpacked = np.stack([low, high], 1) - _OFFSET
    table = editor.constant(cast, f"{wish}/pairs", unpacked.astype(np.int8))
    codes = editor.cast(cast, pairs, f"{wish}/codes", _T.INT32)
    points = editor.before(cast, "Gather", [table, codes], f"{wish}/points", _T.INT8)
    sizes = ([rows, -1], [0, 0], [rows, count])
    shape, *bounds = (editor.integers(cast, f"{wish}/shape", x) for x in sizes)
    padded = editor.before(cast, "Reshape", [points, shape], f"{wish}/padded", _T.INT8)
    editor.change(cast, "Slice", [padded, *bounds])
