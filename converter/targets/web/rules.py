"""What the builds of onnxruntime-web refuse, leave to the CPU or get wrong, as run on 1.31.1."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.passes.core.graph import (
    follower_of,
    has_type,
    input_at,
    inputs_of,
    is_constant,
    is_float,
    is_op,
    operand,
    opset_of,
    rank_of,
    sole_consumer,
    static_shape,
    words,
)
from onnxq.passes.core.schemas import definition_version
from onnxq.passes.core.weights import constants_of
from onnxq.runtime.named import CONTRIB
from onnxq.targets.rules import Breach, Rules, Severity, any_conversion
from onnxq.targets.target import INT4_TYPES
from onnxq.targets.web.passes.dequantize_on_cpu import is_misread
from onnxq.targets.web.uploads import early_uploads

_T = ir.DataType
TITLE = "onnxruntime-web"
_GPU_BUILD = f"{TITLE}/webgpu"
_OLDER_GPU = "WebGPU in the default build"
_NEWEST_IR = 13
NEWEST_GPU_OPSET = 21
_MEMORY_BYTES = 2**32
_FOLDING_DEPTH = 8
BLOCK_SIZES = (16, 32)

_GPU_OPS = words("""
    Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    CastLike Ceil Clip Concat Conv ConvTranspose Cos Cosh CumSum DFT DepthToSpace DequantizeLinear
    Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish If
    InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log MatMul MaxPool Mul Neg
    Not Pad Pow Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ScatterND Sigmoid
    SimplifiedLayerNormalization Sin Sinh Slice Softmax Split Sqrt Squeeze Sub Tan Tanh
    ThresholdedRelu Tile Transpose Unsqueeze Where
""")
_GPU_CONTRIB_OPS = words("""
    Attention BiasAdd BiasSplitGelu FastGelu FusedConv GatherBlockQuantized Gelu
    GroupQueryAttention MatMulNBits MultiHeadAttention QuickGelu RotaryEmbedding
    SkipLayerNormalization SkipSimplifiedLayerNormalization
""")
_OPS_OF_GPU_BUILD = words("""
    And GRU LSTM LpNormalization Max Min Mish PRelu RMSNormalization RotaryEmbedding
    ScatterElements Softplus Swish TopK
""")
_ANY_GPU_OPS = {"": _GPU_OPS | _OPS_OF_GPU_BUILD, "com.microsoft": _GPU_CONTRIB_OPS}
_INTEGER_OPS = ("ConvInteger", "DynamicQuantize", "MatMulInteger", "QGemm", "QLinear", "Quantize")
_GPU_TYPES = (None, _T.FLOAT, _T.FLOAT16, _T.INT32, _T.UINT32, _T.BOOL)
_UNPACKED_TYPES = (_T.INT8, _T.UINT8, _T.INT32)
_TYPES_OF_DEFAULT_BUILD = (_T.DOUBLE, _T.INT16, _T.UINT16, _T.STRING)


def _file_rule(model: ir.Model) -> Iterator[Breach]:
    remedy = any_conversion("web")
    if model.ir_version > _NEWEST_IR:
        limit = f"{TITLE} reads up to IR version {_NEWEST_IR}"
        yield Breach(f"{limit}, and this is {model.ir_version}. {remedy}")
    if sum(x.const_value.nbytes for x in constants_of(model) if x.const_value) > _MEMORY_BYTES:
        yield Breach(f"{TITLE} has 4 GB of memory, too little for the weights. Try int4_weight.")
    opset = opset_of(model)
    if late := sorted({x.op_type for x in model.graph.all_nodes() if _is_too_new(x, model)}):
        yield _on_cpu(
            f"WebGPU has {', '.join(late)} up to opset {NEWEST_GPU_OPSET}, and this is {opset}. "
            f"Convert with --target web, or with --max-opset {NEWEST_GPU_OPSET} to see what "
            "prevents that."
        )


def _build_rule(node: ir.Node) -> Iterator[Breach]:
    if is_op(node, "Cast") and operand(node, 0).dtype in INT4_TYPES:
        remedy = f"Import {TITLE}, or convert the float32 original with --target web."
        yield Breach(f"{_GPU_BUILD} loads no Cast of int4. {remedy}")


def _older_gpu_rule(model: ir.Model) -> Iterator[tuple[ir.Node, Breach]]:
    """What WebGPU in the default build fails on or gets wrong, of the nodes that it takes."""

    def breach(fault: str, severity: Severity) -> Breach:
        text = f"{_OLDER_GPU} {fault}. Use WASM, or import {_GPU_BUILD}."
        return Breach(text, severity, is_avoidable=True)

    for graph in model.graphs():
        is_on_gpu = {
            node: not (any(_placement_rule(node)) or _is_too_new(node, model))
            for node in graph
            if not _takes_no_kernel(node)
        }
        for node in filter(is_on_gpu.__getitem__, is_on_gpu):
            if form := _failing_form(node):
                yield node, breach(f"fails on {form}", "refused")
            elif form := _misread_form(node):
                yield node, breach(f"misreads {form}", "wrong")
        for node in early_uploads(graph, is_on_gpu):
            yield node, breach("overwrites a tensor with a result from the CPU", "wrong")


def _failing_form(node: ir.Node) -> str:
    op, settings, is_packed = node.op_type, node.attributes, node.op_type == "MatMulNBits"
    ranks = [rank_of(value) for value in inputs_of(node)]
    zero_points = static_shape(input_at(node, 3)) if is_packed else None
    is_stated = "kernel_shape" in settings or {"dilations", "pads", "strides"} <= {*settings}
    forms = {
        "an 8-bit MatMulNBits": is_packed and settings.get_int("bits", 4) == 8,
        "zero points that fill no whole word": zero_points and zero_points[-1] % 4,
        "a Conv with no kernel_shape": op == "Conv" and not is_stated,
        "a MatMul with a vector": op == "MatMul" and 1 in ranks,
        f"a 3-D {op}": op.endswith(("Pool", "ConvTranspose")) and ranks[0] == 5,
    }
    return next((form for form, is_found in forms.items() if is_found), "")


def _misread_form(node: ir.Node) -> str:
    settings = node.attributes
    if node.op_type == "MatMulNBits" and settings.get_int("block_size") not in BLOCK_SIZES:
        return "blocks of over 32 weights"
    if is_op(node, "Conv") and settings.get_int("group", 1) > 1 and rank_of(operand(node, 0)) == 5:
        return "a grouped 3-D Conv"
    return "an 8-bit DequantizeLinear with one scale or a zero point" if is_misread(node) else ""


def _is_too_new(node: ir.Node, model: ir.Model) -> bool:
    is_known = not node.domain and node.op_type in _GPU_OPS
    return is_known and (definition_version(node.op_type, opset_of(model)) or 0) > NEWEST_GPU_OPSET


def _takes_no_kernel(node: ir.Node) -> bool:
    return is_op(node, "Constant", "Shape") or _is_folded(node) or _computes_sizes(node)


def _placement_rule(node: ir.Node) -> Iterator[Breach]:
    if is_op(node, "Dropout", "Identity") or _takes_no_kernel(node):
        return
    name = node.op_type
    if name.startswith(_INTEGER_OPS) or _is_own_dequantizer(node):
        yield _on_cpu(
            "WebGPU has no integer arithmetic, which is for WASM. "
            "For a GPU, choose fp16, int8_weight or int4_weight."
        )
    elif name not in _ANY_GPU_OPS.get(node.domain, ()):
        remedy = "Convert with --target web" if name == "Sum" else "Replace it in the exporter"
        yield _on_cpu(f"WebGPU has no {name}. {remedy}.")
    elif _looks_up_bytes(node):
        yield _on_cpu("WebGPU has no look-up in an 8-bit table. Only the rows found are copied.")
    elif (dtype := _lacking_type(node)) == _T.INT64:
        yield _on_cpu("WebGPU has no int64 operators. That costs little for masks and positions.")
    elif dtype is not None:
        risk = f" {_GPU_BUILD} may not load it." * (dtype in _TYPES_OF_DEFAULT_BUILD)
        yield _on_cpu(f"WebGPU has no {name} of {dtype.name.lower()}.{risk}")
    elif is_op(node, *_OPS_OF_GPU_BUILD):
        yield _on_cpu(f"{_OLDER_GPU} has no {name}. Import {_GPU_BUILD}.")


def _is_own_dequantizer(node: ir.Node) -> bool:
    return node.op_type == "DequantizeLinear" and (bool(node.domain) or CONTRIB in node.meta)


def _looks_up_bytes(node: ir.Node) -> bool:
    lookup = operand(node, 0).producer() if is_op(node, "Cast") else node
    if lookup is None or lookup.op_type not in ("Gather", "GatherBlockQuantized"):
        return False
    return operand(lookup, 0).dtype in (_T.INT8, _T.UINT8)


def _lacking_type(node: ir.Node) -> ir.DataType | None:
    first, result = inputs_of(node)[0].dtype, node.outputs[0].dtype
    if is_op(node, "DequantizeLinear"):
        return None if first in _UNPACKED_TYPES else first
    if node.op_type == "GatherBlockQuantized":
        return None
    types = [first] if is_op(node, "ArgMax", "ArgMin") else [first, result]
    return next((dtype for dtype in types if dtype not in _GPU_TYPES), None)


def _is_folded(node: ir.Node, depth: int = _FOLDING_DEPTH) -> bool:
    """Tell whether the runtime computes `node` once, as it loads the model."""
    if not depth or not (inputs := inputs_of(node)) or node.domain:
        return False
    if is_op(node, "DequantizeLinear"):
        between = sole_consumer(node.outputs[0])
        if not (between and len(between.inputs) <= 1 and follower_of(between, "QuantizeLinear")):
            return False
    makers = (value.producer() for value in inputs if not is_constant(value))
    return all(maker and _is_folded(maker, depth - 1) for maker in makers)


def _computes_sizes(node: ir.Node) -> bool:
    """The runtime keeps such nodes on the CPU by choice."""
    values = (*inputs_of(node), *node.outputs)
    has_sizes = any(has_type(value, _T.INT64) for value in values)
    return has_sizes and not any(is_float(value) or (rank_of(value) or 0) > 1 for value in values)


def _on_cpu(message: str) -> Breach:
    return Breach(message, "slow", falls_back=True)


RULES = Rules(
    nodes=[_build_rule, _placement_rule],
    graphs=[_older_gpu_rule],
    files=[_file_rule],
    has_ort_optimizer=True,
)
