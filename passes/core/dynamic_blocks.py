"""TensorRT's operator that quantizes an activation to NVFP4, with scales found at run time.

ONNX has no such operator. It takes a tensor and its outer scale, and gives the four-bit values and
an E4M3 code for each block of the last axis.
"""

from typing import TypeGuard

import onnx
import onnx.parser
import onnx_ir as ir

from onnxq.passes.core.block_scales import write_scales
from onnxq.passes.core.editor import Editor
from onnxq.passes.core.formats import FORMATS

DOMAIN, OP_TYPE = "trt", "TRT_FP4DynamicQuantize"
GRID = FORMATS["nvfp4"]
CODE_TYPE = ir.DataType.FLOAT8E4M3FN


def quantizes_blocks(node: ir.Node | None) -> TypeGuard[ir.Node]:
    return node is not None and (node.domain, node.op_type) == (DOMAIN, OP_TYPE)


def write_dynamic_blocks(
    editor: Editor, anchor: ir.Node, value: ir.Value, outer: ir.Value
) -> list[ir.Value]:
    """Quantize `value`, and return the operands of its DequantizeLinear."""
    parts = {"quantized": GRID.onnx_type, "codes": CODE_TYPE}
    points, codes = (ir.val(editor.fresh_name(f"{value.name}/{x}"), parts[x]) for x in parts)
    settings = {"axis": -1, "block_size": GRID.block_size, "scale_type": CODE_TYPE}
    editor.insert(anchor, OP_TYPE, [value, outer], [points, codes], **settings).domain = DOMAIN
    editor.model.opset_imports[DOMAIN] = 1
    return [points, write_scales(editor, anchor, codes, outer, f"{value.name}/scales")]


def shape_functions(model: ir.Model) -> list[onnx.FunctionProto]:
    """Return what lets ONNX infer types and shapes through the operator. It computes no values."""
    if DOMAIN not in model.opset_imports:
        return []
    text = f"""<domain: "{DOMAIN}", opset_import: ["": {model.opset_imports.get("", 1)}]>
    {OP_TYPE} <axis, block_size, scale_type> (x, outer) => (values, codes) {{
        start = Constant <value = int64[1] {{0}}> ()
        end = Constant <value = int64[1] {{{2**62}}}> ()
        last = Constant <value = int64[1] {{-1}}> ()
        step = Constant <value = int64[1] {{{GRID.block_size}}}> ()
        firsts = Slice (x, start, end, last, step)
        values = Cast <to = {GRID.onnx_type.value}> (x)
        codes = Cast <to: int = @scale_type> (firsts)
    }}"""
    return [onnx.parser.parse_function(text)]
