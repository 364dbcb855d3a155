"""Reading a layer's precision off the graph."""

import onnx_ir as ir

from onnxq.comparison.matching import is_fixed
from onnxq.passes.core.graph import inputs_of, is_op

_FLOATS = {ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}
_INTEGER_KERNELS = ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def precision_of(layer: ir.Node) -> str:
    """Return the name that `--precision` gives to what the layer computes in."""
    if is_op(layer, *_INTEGER_KERNELS):
        return "int8"
    operands = [(is_fixed(value), _format_of(value)) for value in inputs_of(layer)[:2]]
    computed = [name for fixed, name in operands if name and not fixed]
    stored = [name for fixed, name in operands if name and fixed]
    # A wide layer may read a tensor that was rounded for its neighbours.
    if computed and all(name for _, name in operands):
        return computed[0]
    if stored:
        return f"{stored[0]}_weight"
    dtype = layer.outputs[0].dtype
    return _FLOATS.get(dtype, "fp32") if dtype else "fp32"


def _format_of(value: ir.Value) -> str | None:
    maker = value.producer()
    while maker and is_op(maker, "Cast", "Sum") and len(maker.inputs) == 1:
        maker = inputs_of(maker)[0].producer()
    if maker is None or not is_op(maker, "DequantizeLinear"):
        return None
    dtype = next((narrow.dtype for narrow in inputs_of(maker)[::2] if narrow.dtype), None)
    if dtype is None:
        return "int8"
    return f"{'fp' if dtype.is_floating_point() else 'int'}{dtype.bitwidth}"
