"""Reading a layer's precision off the graph."""

import onnx_ir as ir

from onnxq.analysis.kernels import is_fixed, stored_behind
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import inputs_of, is_op
from onnxq.passes.core.layers import INTEGER_LAYER_OPS
from onnxq.passes.core.precisions import PRECISIONS

_FLOATS = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}
# Values stay on their grid through these, and NNCF does not quantize them again.
_GRID_KEEPING_OPS = ("Flatten", "MaxPool", "Reshape", "Transpose")


def _kind_of(dtype: ir.DataType) -> str:
    return f"{'fp' if dtype.is_floating_point() else 'int'}{dtype.bitwidth}"


# Formats of one type, which their blocks tell apart.
_BY_BLOCKS = {(x.onnx_type, x.block_size): name for name, x in FORMATS.items() if x.block_size}
_KINDS = {name: name if x.block_size else _kind_of(x.onnx_type) for name, x in FORMATS.items()}
# By the kinds of activations and weights.
_BY_FORMATS = {
    tuple(grid and _KINDS[grid] for grid in (x.activations, x.weights)): name
    for name, x in PRECISIONS.items()
}


def precision_of(layer: ir.Node) -> str:
    """Return the name that `--precision` gives to what the layer computes in."""
    if layer.op_type == "MatMulNBits":
        return f"int{layer.attributes.get_int('bits', 4)}_weight"
    if layer.op_type in INTEGER_LAYER_OPS:
        return "int8"
    operands = [(is_fixed(value), _format_of(value)) for value in inputs_of(layer)[:2]]
    computed = [name for fixed, name in operands if name and not fixed]
    stored = [name for fixed, name in operands if name and fixed]
    # A wide layer may read a tensor that was quantized for its neighbours.
    if computed and all(name for _, name in operands):
        return _BY_FORMATS.get((computed[0], (stored or computed)[-1]), computed[0])
    if stored:
        return _BY_FORMATS.get((None, stored[0]), f"{stored[0]}_weight")
    dtype = layer.outputs[0].dtype
    return _FLOATS.get(dtype, "fp32") if dtype else "fp32"


def dequantizer_of(value: ir.Value) -> ir.Node | None:
    """Return the DequantizeLinear whose grid `value` is on, if there is one."""
    maker = value.producer()
    while maker and (is_cast(maker) or is_op(maker, *_GRID_KEEPING_OPS)):
        maker = inputs_of(maker)[0].producer()
    return maker if is_op(maker, "DequantizeLinear") else None


def is_cast(node: ir.Node) -> bool:
    """A Sum of one tensor is what keeps a runtime from fusing a Cast away."""
    return is_op(node, "Cast", "Sum") and len(node.inputs) == 1


def _format_of(value: ir.Value) -> str | None:
    if (maker := dequantizer_of(value)) is None:
        dtype = stored.dtype if (stored := stored_behind(value)) else None
        return _kind_of(dtype) if dtype and dtype.bitwidth <= 8 else None
    dtype = next((narrow.dtype for narrow in inputs_of(maker)[::2] if narrow.dtype), None)
    dtype, block_size = dtype or ir.DataType.INT8, maker.attributes.get_int("block_size", 0)
    return _BY_BLOCKS.get((dtype, block_size)) or _kind_of(dtype)
