"""The quantization spec: what QuantizeLinear and DequantizeLinear compute, and their nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.block_scales import read_scales, scale_codes, write_scales
from onnxq.passes.core.dynamic_blocks import CODE_TYPE, GRID, OP_TYPE, quantizes_blocks
from onnxq.passes.core.editor import Editor
from onnxq.passes.core.element_types import ScaleType
from onnxq.passes.core.formats import NumberFormat, format_of
from onnxq.passes.core.graph import Array, input_at, is_float32, is_op, operand, stored_input

QUANTIZING_OPS = ("QuantizeLinear", "DynamicQuantizeLinear", OP_TYPE)


def broadcast(
    numbers: Array,
    shape: Sequence[int],
    axis: int | None,
    block_size: int | None = None,
    repeat: Callable[[Any, int, int], Array] = np.repeat,
) -> Array:
    """Return stored scales or zero points, so that they broadcast against a tensor of `shape`.

    With torch's `repeat_interleave` for `repeat`, `numbers` may be a tensor with a gradient.
    """
    if axis is None:
        return numbers
    if not block_size:
        return numbers.reshape(-1, *[1] * (len(shape[axis:]) - 1))
    repeated = repeat(numbers, min(block_size, shape[axis]), axis)
    return repeated[tuple(map(slice, shape))]


@dataclass(frozen=True, eq=False)
class QuantSpec:
    """An element type, and a scale for the tensor, for each index of `axis` or for each block."""

    format: NumberFormat
    scale: Array | None
    """float32. None for dynamic quantization, where each sample or block gets its own."""
    zero_point: Array | None = None
    axis: int | None = None
    block_size: int | None = None
    outer: Array | None = None
    """If the scales are stored as codes of the format's `scale_type`, what multiplies those."""

    @classmethod
    def unscaled(cls, dtype: ir.DataType) -> Self:
        """Return the spec of a Cast."""
        return cls(format_of(dtype), np.ones((), np.float32))

    @classmethod
    def dynamic_blocks(cls, grid: NumberFormat, outer: Array | float) -> Self:
        """Return the spec of an activation whose last axis gets block scales at run time."""
        return cls(grid, None, None, -1, grid.block_size, np.asarray(outer, np.float32).reshape(()))

    @classmethod
    def of(cls, node: ir.Node) -> Self | None:
        """Read a QuantizeLinear or one of its kin. None if its scale or zero point is computed."""
        if is_op(node, "DynamicQuantizeLinear"):
            return cls(format_of(ir.DataType.UINT8), None)
        if quantizes_blocks(node):
            outer, is_last = read_scales(operand(node, 1)), node.attributes.get_int("axis") == -1
            return cls.dynamic_blocks(GRID, outer) if is_last and outer is not None else None
        scale, zero_point = read_scales(operand(node, 1)), stored_input(node, 2)
        if scale is None or (zero_point is None and input_at(node, 2)):
            return None
        narrow = node.outputs[0] if node.op_type == "QuantizeLinear" else operand(node, 0)
        return cls(
            format_of((input_at(node, 2) or narrow).dtype or ir.DataType.UINT8),
            scale,
            zero_point,
            node.attributes.get_int("axis", 1) if scale.ndim else None,
            node.attributes.get_int("block_size", 0) or None,
        )

    @property
    def has_offset(self) -> bool:
        """Whether some stored zero point is other than zero."""
        return self.zero_point is not None and bool(self.zero_point.astype(np.float32).any())

    def parameters_for(self, values: Array) -> tuple[Array, Array]:
        """Return the scale and the zero point as float32, to broadcast against `values`."""
        if self.scale is None and self.block_size and self.outer is not None:
            peaks = np.abs(values).reshape(-1, self.block_size).max(1)
            codes = format_of(CODE_TYPE).round(peaks / self.format.highest / self.outer)
            # A block whose code is zero becomes zeros, as it does under a scale too large for it.
            scales = np.where(codes > 0, codes * self.outer, np.finfo(np.float32).max)
            return scales.repeat(self.block_size).reshape(values.shape), np.zeros((), np.float32)
        if self.scale is None:
            low, high = values.min(initial=0), values.max(initial=0)
            scale = np.asarray((high - low) / self.format.highest or 1, np.float32)
            return scale, np.rint(-low / scale)
        stored = self.scale, np.asarray(0 if self.zero_point is None else self.zero_point, "f4")
        scale, zero_point = (
            broadcast(x, values.shape, self.axis, self.block_size) if x.size > 1 else x.reshape(())
            for x in stored
        )
        return scale, zero_point

    def quantize(self, values: Array) -> Array:
        """Return the grid points, in the type that the file holds."""
        return self.format.store(self.format.quantize(values, *self.parameters_for(values)))

    def dequantize(self, points: Array) -> Array:
        scale, zero_point = self.parameters_for(points)
        values = np.array(points, np.float32)  # In place, as a weight may take gigabytes.
        values -= zero_point
        values *= scale
        return values

    def write_quantize(
        self, editor: Editor, anchor: ir.Node, operands: Sequence[ir.Value], wish: str
    ) -> ir.Value:
        dtype, granularity = self.format.onnx_type, self._attributes
        return editor.before(anchor, "QuantizeLinear", operands, wish, dtype, **granularity)

    def write_dequantize(
        self, editor: Editor, anchor: ir.Node, operands: Sequence[ir.Value], wish: str
    ) -> ir.Value:
        # The result has the type of the scale unless another is stated, and E8M0 holds no result.
        is_stated = operands[1].dtype == ir.DataType.FLOAT8E8M0
        settings = self._attributes | {"output_dtype": ir.DataType.FLOAT if is_stated else None}
        return editor.before(anchor, "DequantizeLinear", operands, wish, **settings)

    def write_broadcast(
        self, editor: Editor, anchor: ir.Node, numbers: ir.Value, wish: str, shape: Sequence[int]
    ) -> ir.Value:
        """Cast `numbers` to float32 in the graph, and repeat those of blocks along the axis."""
        if not is_float32(numbers):
            numbers = editor.cast(anchor, numbers, f"{wish}/wide", ir.DataType.FLOAT)
        if self.axis is None or not self.block_size:
            return numbers
        blocks = np.arange(shape[self.axis], dtype=np.int32) // self.block_size
        indices = editor.constant(anchor, f"{wish}/blocks", blocks)
        return editor.before(anchor, "Gather", [numbers, indices], f"{wish}/spread", axis=self.axis)

    @property
    def _attributes(self) -> dict[str, Any]:
        return {"axis": self.axis, "block_size": self.block_size}


@dataclass(frozen=True)
class FittedWeight:
    """A quantized constant, as the file holds it. Too large for the plan, it travels beside it."""

    values: Array
    scale: Array
    """float32. With an outer scale, the products of that and the codes."""
    zero_point: Array | None
    axis: int | None
    block_size: int | None = None
    outer: Array | None = None
    scale_type: ScaleType | None = None

    @classmethod
    def of(cls, spec: QuantSpec, points: Array) -> Self:
        assert spec.scale is not None
        store = spec.format.store
        zero_point = None if spec.zero_point is None else store(spec.zero_point)
        kind = None if spec.outer is None else spec.format.scale_type
        granularity = spec.axis, spec.block_size
        return cls(store(points), spec.scale, zero_point, *granularity, spec.outer, kind)

    @property
    def spec(self) -> QuantSpec:
        """Its format has the whole range of the stored type."""
        stored = format_of(ir.DataType.from_numpy(self.values.dtype))
        return QuantSpec(stored, self.scale, self.zero_point, self.axis, self.block_size)

    @property
    def parts(self) -> dict[str, Array]:
        """What the file holds, by what the names end in."""
        parts = {"quantized": self.values, "scale": self.scale}
        if self.scale_type and self.outer is not None:
            parts["scale"] = scale_codes(self.scale_type, self.scale, self.outer)
            parts |= {"outer": self.outer} if self.scale_type.outer else {}
        return parts if self.zero_point is None else parts | {"zero_point": self.zero_point}

    @property
    def nbytes(self) -> int:
        """Its size in the file, if its float scales are float32."""
        return sum(ir.Tensor(part).nbytes for part in self.parts.values())

    def dequantize(self) -> Array:
        return self.spec.dequantize(self.values)

    def as_lazy_floats(self) -> ir.TensorProtocol:
        """Return a tensor that is dequantized each time it is read."""
        shape = ir.Shape(self.values.shape)
        return ir.LazyTensor(lambda: ir.Tensor(self.dequantize()), ir.DataType.FLOAT, shape)

    def write_parts(self, editor: Editor, near: ir.Node, name: str | None) -> list[ir.Value]:
        """Store it, and return the operands of its DequantizeLinear."""
        stored = {key: editor.constant(near, f"{name}/{key}", x) for key, x in self.parts.items()}
        if outer := stored.pop("outer", None):
            stored["scale"] = write_scales(editor, near, stored["scale"], outer, f"{name}/scales")
        return [*stored.values()]

    def transposed(self) -> "FittedWeight":
        """Return the same quantization of the transposed matrix."""
        values, scale = (np.asarray(x.T, order="C") for x in (self.values, self.scale))
        zero_point, outer = (
            None if x is None else np.asarray(x.T, order="C") for x in (self.zero_point, self.outer)
        )
        axis = None if self.axis is None else 1 - self.axis
        return replace(
            self, values=values, scale=scale, zero_point=zero_point, axis=axis, outer=outer
        )
