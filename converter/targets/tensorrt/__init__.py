"""NVIDIA's TensorRT, which takes portable QDQ on symmetric grids, with fp16 around it."""

import onnx_ir as ir

from onnxq.passes.core.graph import words
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.simplify.bound_masks import BoundMasks
from onnxq.targets.target import FNUZ_TYPES, Kernels, Placement, Preparation, Support, Target
from onnxq.targets.tensorrt.backend import Tensorrt
from onnxq.targets.tensorrt.copy_into_branches import CopyIntoBranches
from onnxq.targets.tensorrt.feed_blocks import FeedBlocks
from onnxq.targets.tensorrt.fold_casts import FoldCasts
from onnxq.targets.tensorrt.rules import BLOCK_SIZES, RULES, is_refused_attention

_T = ir.DataType

_REFUSED_OPS = words("""
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im
    Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger
    MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional
    OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul RegexFullMatch SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
    SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique
""")

TARGET = Target(
    name="tensorrt",
    title="TensorRT",
    lowering=lambda _: [FoldCasts(), FeedBlocks(), CopyIntoBranches(), GuardFusions()],
    backend=Tensorrt(provider="Tensorrt", has_bounded_weights=False),
    support=Support(
        opsets=range(9, 25),
        refused_ops=_REFUSED_OPS,
        domains={"trt": None},
        refused_types=FNUZ_TYPES
        | {_T.FLOAT8E5M2, _T.UINT4, _T.INT16, _T.UINT16, _T.UINT32, _T.UINT64, _T.STRING}
        | {_T.COMPLEX64, _T.COMPLEX128},
        lacking_precisions={"mxfp4_weight": "its four-bit floats have E4M3 scales, not E8M0"},
        needs_whole_blocks=True,
        block_sizes=BLOCK_SIZES,
        has_int8_lookups=False,
    ),
    kernels=Kernels(
        has_half_integer_kernels=True,
        slow_precisions=dict.fromkeys(
            ("int8_weight", "fp8_weight"), "has weight-only kernels for int4 alone"
        ),
        integer_layers=words("Conv ConvTranspose MatMul Gemm"),
        fuses_as_written=True,
        bounds_weights=False,
    ),
    rules=RULES,
    preparation=Preparation(
        # A mask that stayed float32 would put two Casts into each attention.
        passes=lambda: [BoundMasks(for_half=True)],
        needs_decomposing=is_refused_attention,
    ),
    placement=Placement(
        precision_without_data="fp16",
        # It is strongly typed: what a file leaves float32 runs in float32.
        fp16_fallbacks=words("fp8 fp8_weight int8 int8_weight int4_weight nvfp4 nvfp4_weight"),
        formats={"uint8": "int8", "int4": "int4_symmetric"},
        quantizes_attention=True,
        skip_precisions=words("fp8 int8"),
    ),
)
