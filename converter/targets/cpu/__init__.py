"""ONNX Runtime's CPU provider: the forms that it runs fastest, and the workarounds it needs."""

from functools import partial

import onnx_ir as ir

from onnxq.passes.core.attention import attentions_of
from onnxq.passes.core.editor import Pass
from onnxq.passes.core.formats import FORMATS, casts_int4
from onnxq.passes.core.graph import is_op, name_of, operand, words
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.weights import final_reads
from onnxq.passes.lower.fold_dequantization import FoldDequantization
from onnxq.passes.lower.fuse_gelu import FuseGelu
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.integer_operands import IntegerOperands
from onnxq.passes.lower.integer_products import IntegerProducts
from onnxq.passes.lower.join_products import JoinProducts
from onnxq.passes.lower.plain_products import PlainProducts, has_packed_kernel
from onnxq.passes.lower.prune_rows import PruneRows
from onnxq.passes.lower.quantize_biases import QuantizeBiases
from onnxq.passes.lower.shape_biases import ShapeBiases
from onnxq.targets.backend import Backend
from onnxq.targets.cpu.fuse_attention import ATTENTION_OPSET, FuseAttention
from onnxq.targets.rates import Rates, Work
from onnxq.targets.rules import Rules
from onnxq.targets.target import FP4_TYPES, PRODUCTS, Kernels, Placement, Support, Target

# These have a kernel up to opset 21, but none for the definitions that followed.
_LOST_AFTER_21 = words("""
    Bernoulli GlobalLpPool LpNormalization MaxRoiPool Multinomial RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike RoiAlign
""")
# From profiles on two EPYCs, by `benchmarks/kernel_costs.py`.
_AVX2 = Rates(
    Work(0.011, 0.022, weights=0.11, results=0.09, layers=10_000, elements=0.24),
    Work(0.0058, 0.033, weights=0.05, results=0.12, layers=14_000, elements=0.29, crossings=0.7),
)
_VNNI = Rates(
    Work(0.0095, 0.014, weights=0.1, results=0.13, layers=9_500, elements=0.08),
    Work(0.0036, 0.027, weights=0.03, results=0.08, layers=10_000, elements=0.14, crossings=1.1),
)
# Not measured. AVX-512 doubles the width of float kernels, but of integer ones only the dense.
_AVX512 = Rates(
    _AVX2.in_float._replace(dense_macs=0.0055, depthwise_macs=0.011, results=0.05, elements=0.12),
    _AVX2.in_integers._replace(dense_macs=0.0029),
)


def _lowering(plan: Plan) -> list[Pass]:
    # In an integer model, a layer whose weight alone is quantized is meant to compute in float.
    # A decoder's would then read four times the bytes for each token.
    is_weight_only = not PRECISIONS[plan.precision].activations or plan.decodes
    products = (x for x in plan.layers.values() if x.op in PRODUCTS and not x.quantizes_inputs)
    integers = (x for x in products if x.weight_format and not FORMATS[x.weight_format].is_float)
    packed = [x.name for x in integers] if is_weight_only else []
    return [
        PlainProducts(packed),
        IntegerProducts(plan.shaped_biases),
        *([FuseAttention(plan.head_counts), FuseGelu(), PruneRows()] if _leaves_qdq(plan) else []),
        FoldDequantization(partial(_stays_narrow, plan, set(packed))),
        IntegerOperands(plan.integer_nodes),
        QuantizeBiases(),
        ShapeBiases(plan.shaped_biases),
        GuardFusions(),
        JoinProducts(packed if plan.decodes else ()),
    ]


def _leaves_qdq(plan: Plan) -> bool:
    """Stored ranges are what other runtimes take, so a file with no others stays plain QDQ."""
    return any(activation.is_dynamic for activation in plan.activations.values())


def _wanted_opset(model: ir.Model, plan: Plan) -> int:
    if not _leaves_qdq(plan) or any(is_op(n, *_LOST_AFTER_21) for n in model.graph.all_nodes()):
        return 0
    return ATTENTION_OPSET if attentions_of(model) else 0


def _stays_narrow(plan: Plan, packed: set[str], dequantizer: ir.Node) -> bool:
    readers = [name_of(node) for node, _ in final_reads(dequantizer.outputs[0])]
    if any(name in plan.layers and plan.layers[name].quantizes_inputs for name in readers):
        return True
    if not casts_int4(plan.max_opset) and operand(dequantizer, 0).dtype == ir.DataType.INT4:
        return True
    return packed.issuperset(readers) and has_packed_kernel(dequantizer)


def _why_not_half(node: ir.Node, opset: int) -> str:
    """On ARM the runtime gives a float16 pool another layout, and then may find no kernel."""
    is_lacking = (
        opset < 12 if is_op(node, "MaxPool") else is_op(node, "AveragePool") and opset >= 19
    )
    return "ONNX Runtime on ARM would not load it in fp16" if is_lacking else ""


_SCALE_SHARING_OPS = words("""
    DepthToSpace Flatten MaxPool Reshape Resize Slice Split Squeeze Transpose Unsqueeze
""")

TARGET = Target(
    name="cpu",
    title="ONNX Runtime's CPU provider",
    lowering=_lowering,
    wanted_opset=_wanted_opset,
    backend=Backend(),
    support=Support(
        domains=dict.fromkeys(("ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")),
        refused_types=FP4_TYPES,
        why_not_half=_why_not_half,
        refused_precisions=words("bf16"),
    ),
    kernels=Kernels(
        slow_precisions=dict.fromkeys(
            ("fp16", "fp8", "fp8_weight", "w8a16"), "computes it in float32 on x86"
        ),
        rates={"avx2": _AVX2, "avx512": _AVX512, "vnni": _VNNI},
        integer_layers=words("Conv MatMul Gemm"),
        requantizing_layers=words("Conv"),
        dynamic_layers=PRODUCTS,
        elementwise_ops=words("Add Div HardSigmoid HardSwish LeakyRelu Mul Sigmoid Sub"),
        requantizing_ops=words("AveragePool Concat GlobalAveragePool"),
        scale_sharing_ops=_SCALE_SHARING_OPS,
        has_int32_biases=True,
    ),
    rules=Rules(has_ort_optimizer=True),
    placement=Placement(
        fp16_fallbacks=words("fp8 fp8_weight"),
        # Zero points cost MatMulNBits a tenth of its time for one token.
        decoder_formats={"int4": "int4_signed"},
    ),
)
