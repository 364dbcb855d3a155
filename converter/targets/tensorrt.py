"""NVIDIA's TensorRT, which takes portable QDQ on symmetric grids."""

import onnx_ir as ir

from onnxq.targets.target import FNUZ_TYPES, PRODUCTS, Target, Worthwhile, words

_T = ir.DataType

TARGET = Target(
    name="tensorrt",
    title="TensorRT",
    provider="Tensorrt",
    # int8 layers are written in float32, and a Cast between two would part their kernels.
    fp16_fallbacks=words("fp8 fp8_weight int8_weight int4_weight"),
    formats={"uint8": "int8", "int4": "int4_symmetric"},
    refused_ops=words("""
        AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad
        Col2Im Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder
        MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss
        Optional OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul RegexFullMatch
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer
        StringSplit TfIdfVectorizer Unique
    """),
    domains={"trt": None},
    refused_types=FNUZ_TYPES
    | {_T.FLOAT8E5M2, _T.UINT4, _T.INT16, _T.UINT16, _T.UINT32, _T.UINT64, _T.STRING}
    | {_T.COMPLEX64, _T.COMPLEX128},
    refused_grids=frozenset({_T.UINT8, _T.INT32}),
    only_casts_uint8=True,
    needs_plain_scales=True,
    needs_whole_blocks=True,
    block_sizes=(64, 128),
    has_int8_lookups=False,
    slow_precisions=dict.fromkeys(
        ("int8_weight", "fp8_weight"), "has weight-only kernels for int4 alone"
    ),
    worthwhile=(
        Worthwhile(words("Conv"), words("fp8"), fewest_channels=17, largest_kernel=32),
        Worthwhile(PRODUCTS, words("fp8 int8"), fewest_channels=16),
    ),
    integer_layers=words("Conv ConvTranspose MatMul Gemm"),
    skip_precisions=words("fp8 int8"),
    needs_bare_branches=True,
)
