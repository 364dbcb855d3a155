"""TensorRT's operator that quantizes an activation to NVFP4, with scales found at run time.

ONNX has no such operator. It takes a tensor and its outer scale, and gives the four-bit values and
an E4M3 code for each block of the last axis.
"""

from typing import TypeGuard

import onnx
import onnx.parser
import onnx_ir as ir

DOMAIN, OP_TYPE = "trt", "TRT_FP4DynamicQuantize"


def quantizes_blocks(node: ir.Node | None) -> TypeGuard[ir.Node]:
    return node is not None and (node.domain, node.op_type) == (DOMAIN, OP_TYPE)


def shape_functions(model: ir.Model) -> list[onnx.FunctionProto]:
    """Return what lets ONNX infer types and shapes through the operator. It computes no values."""
    if DOMAIN not in model.opset_imports:
        return []
    text = f"""<domain: "{DOMAIN}", opset_import: ["": {model.opset_imports.get("", 1)}]>
    {OP_TYPE} <axis, block_size, scale_type> (x, outer) => (values, codes) {{
        start = Constant <value = int64[1] {{0}}> ()
        end = Constant <value = int64[1] {{{2**62}}}> ()
        last = Constant <value = int64[1] {{-1}}> ()
        step = Constant <value = int64[1] {{16}}> ()
        firsts = Slice (x, start, end, last, step)
        values = Cast <to = {ir.DataType.FLOAT4E2M1.value}> (x)
        codes = Cast <to: int = @scale_type> (firsts)
    }}"""
    return [onnx.parser.parse_function(text)]
