"""Intel's OpenVINO. It picks the type of float nodes for each device, so they stay float32."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import is_constant, is_op, operand, source_past, static_shape, words
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.prune_rows import PruneRows
from onnxq.targets.openvino.backend import Openvino
from onnxq.targets.openvino.fold_recurrent_weights import FoldRecurrentWeights
from onnxq.targets.openvino.quantize_before_pools import QuantizeBeforePools
from onnxq.targets.openvino.squeeze_gathers import SqueezeGathers
from onnxq.targets.rules import Breach, Rules, any_conversion, reconversion
from onnxq.targets.target import FNUZ_TYPES, INT4_TYPES, Kernels, Placement, Support, Target

_REMEDY = reconversion("openvino")


def _lowering(plan: Plan) -> list[Pass]:
    for_integers = (
        [QuantizeBeforePools(), PruneRows(), SqueezeGathers()] if plan.integer_layers else []
    )
    return [FoldRecurrentWeights(), *for_integers, GuardFusions()]


def _padded_matrix(layer: ir.Node, precision: str) -> Iterator[Breach]:
    """Integer kernels take such a weight. What fails is the kernel that widens it runs."""
    leading = list(operand(layer, 1).shape or ())[:-2] if is_op(layer, "MatMul") else []
    is_widened = precision not in (*INTEGER_PRECISIONS, *FLOAT_TYPES)
    if len(leading) < 2 or set(leading) != {1} or not is_widened:
        return
    stored = source_past(operand(layer, 1), "DequantizeLinear")
    if precision.endswith("_weight") or is_constant(stored):
        yield Breach(f"OpenVINO fails on a narrow weight of the shape [1,1,K,N]. {_REMEDY}")


def _node_rule(node: ir.Node) -> Iterator[Breach]:
    if node.op_type in ("MatMulInteger", "MatMulIntegerToFloat"):
        yield Breach(f"OpenVINO has no int8 kernel for {node.op_type}. {_REMEDY}", "slow")
    is_packed = is_op(node, "DequantizeLinear") and operand(node, 0).dtype in INT4_TYPES
    if is_packed and node.attributes.get_int("block_size", 0) % 2:
        scales = static_shape(operand(node, 1))
        if not scales or scales[node.attributes.get_int("axis", 1)] > 1:
            yield Breach(f"OpenVINO misreads int4 in blocks of an odd size. {_REMEDY}", "wrong")


def _file_rule(model: ir.Model) -> Iterator[Breach]:
    if any(node.op_identifier() in model.functions for node in model.graph.all_nodes()):
        remedy = any_conversion("openvino")
        yield Breach(f"OpenVINO does not read a model's own functions. {remedy}")


_REFUSED_OPS = words("""
    Bernoulli BitCast CausalConvWithState CumProd DequantizePacked Det Expm1 GeGLU GroupedMatMul
    ImageDecoder LinearAttention Log1p LogCumSumExp MelWeightMatrix Optional OptionalGetElement
    OptionalHasElement Pack RegexFullMatch SequenceMap StringConcat StringNormalizer StringSplit
    SwiGLU TfIdfVectorizer Unpack
""")
_CONTRIB_OPS = words("""
    Attention BiasAdd BiasGelu BifurcationDetector DequantizeLinear DynamicQuantizeLSTM
    DynamicQuantizeMatMul EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul
    GatherBlockQuantized GatherND Gelu GroupNorm GroupQueryAttention MatMulIntegerToFloat
    MatMulNBits MultiHeadAttention Pad QLinearAdd QLinearAveragePool QLinearConcat QLinearLeakyRelu
    QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere QuantizeLinear QuickGelu
    Range RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization Trilu
""")

TARGET = Target(
    name="openvino",
    title="OpenVINO",
    lowering=_lowering,
    backend=Openvino(provider="OpenVINO"),
    support=Support(
        refused_ops=_REFUSED_OPS,
        domains={
            "ai.onnx.ml": words("Normalizer"),
            "com.microsoft": _CONTRIB_OPS,
            "org.openvinotoolkit": None,
        },
        lacking_precisions={"nvfp4": "it has no operator that quantizes activations in blocks"},
        refused_types=FNUZ_TYPES,
        needs_whole_blocks=True,
        needs_even_blocks=True,
        has_half_scales=False,
        overrides_defaults=False,
    ),
    kernels=Kernels(
        slow_precisions=dict.fromkeys(
            ("fp8", "fp8_weight", "w8a16"), "computes it in a wider float on a CPU"
        ),
        integer_layers=words("Conv ConvTranspose MatMul Gemm"),
        pairs_within_taps=True,
    ),
    rules=Rules(layers=[_padded_matrix], nodes=[_node_rule], files=[_file_rule]),
    placement=Placement(skip_precisions=words("int8")),
)
