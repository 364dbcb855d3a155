"""Qualcomm's NPU (HTP), through ONNX Runtime's QNN provider. Every operator runs on integers."""

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.graph import words
from onnxq.passes.core.operands import BIASED_OPS
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.lower.fuse_gelu import FuseGelu
from onnxq.passes.lower.quantize_biases import QuantizeBiases
from onnxq.passes.simplify.bound_masks import BoundMasks
from onnxq.targets.qnn.backend import Qnn
from onnxq.targets.qnn.passes.absorb_rectifiers import AbsorbRectifiers
from onnxq.targets.qnn.passes.cast_exponents import CastExponents
from onnxq.targets.qnn.passes.flatten_indices import FlattenIndices
from onnxq.targets.qnn.passes.fold_views import FoldViews
from onnxq.targets.qnn.passes.fuse_layer_norm import FuseLayerNorm
from onnxq.targets.qnn.passes.match_formats import MatchFormats
from onnxq.targets.qnn.passes.matmul_to_gemm import MatMulToGemm
from onnxq.targets.qnn.passes.pad_with_zeros import PadWithZeros
from onnxq.targets.qnn.passes.pair_operands import PairOperands
from onnxq.targets.qnn.passes.pick_nearest import PickNearest
from onnxq.targets.qnn.passes.round_multipliers import RoundMultipliers
from onnxq.targets.qnn.passes.split_batch_norm import SplitBatchNorm
from onnxq.targets.qnn.passes.split_clips import SplitClips
from onnxq.targets.qnn.passes.widen_booleans import WidenBooleans
from onnxq.targets.qnn.placement import plan_every_tensor
from onnxq.targets.qnn.rules import LEAST_RANGE, RULES, TITLE, refusal
from onnxq.targets.target import FP4_TYPES, Kernels, Placement, Preparation, Support, Target


def _preparation() -> list[Pass]:
    return [
        BoundMasks(),
        CastExponents(),
        PadWithZeros(),
        PairOperands(),
        PickNearest(),
        SplitBatchNorm(),
        SplitClips(),  # It ignores a Clip behind a 16-bit layer, and trusts the range.
        FuseLayerNorm(),
        FuseGelu(),
        MatMulToGemm(),
        FlattenIndices(),
        FoldViews(),
        WidenBooleans(),
    ]


def _lowering(plan: Plan) -> list[Pass]:
    return [AbsorbRectifiers(), MatchFormats(plan), RoundMultipliers(), QuantizeBiases(BIASED_OPS)]


_DECOMPOSED_OPS = words("""
    Attention CastLike Celu GroupNormalization MeanVarianceNormalization Mish RMSNormalization
    ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare RotaryEmbedding Selu Shrink Softsign Swish
    ThresholdedRelu
""")

TARGET = Target(
    name="qnn",
    title=TITLE,
    lowering=_lowering,
    backend=Qnn(provider="QNN"),
    support=Support(
        lacking_precisions={
            name: "it computes in integers alone"
            for name, x in PRECISIONS.items()
            if not x.is_integer
        },
        domains={"ai.onnx.ml": None, "com.microsoft": None},
        refused_types=FP4_TYPES,
        least_range=LEAST_RANGE,
    ),
    kernels=Kernels(integer_layers=words("Conv ConvTranspose MatMul Gemm")),
    rules=RULES,
    preparation=Preparation(
        passes=_preparation,
        decomposed_ops=_DECOMPOSED_OPS,
        needs_static_shapes=True,
        refusal=refusal,
    ),
    placement=Placement(
        fallbacks=("w8a16",),
        precision_without_data="w8a16",
        quantizes_attention=True,
        own=plan_every_tensor,
    ),
)
