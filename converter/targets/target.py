"""What each runtime takes and what it runs fast, as tables. docs/targets.md gives the sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxq.passes.core.choices import PRECISIONS

_T = ir.DataType
_PRODUCTS = frozenset({"MatMul", "Gemm"})
_FNUZ_TYPES = frozenset({_T.FLOAT8E4M3FNUZ, _T.FLOAT8E5M2FNUZ})


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class Worthwhile:
    """The shapes on which these layers gain from these precisions."""

    ops: frozenset[str]
    precisions: frozenset[str]
    fewest_channels: int
    """On the input's side and on the output's, within a group."""
    largest_kernel: int | None = None


@dataclass(frozen=True, kw_only=True)
class Target:
    """The defaults ask nothing of a file."""

    name: str
    title: str
    """How messages name the runtime."""
    is_onnx_runtime: bool = False
    """Whether the speed and the kernels that verification sees are this target's own."""
    fallbacks: Mapping[str, str]
    """The type of whatever a precision leaves wide."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """The number formats that stand in for a precision's usual ones."""

    # What it takes
    refused_ops: frozenset[str] = frozenset()
    """Of the standard operators."""
    domains: Mapping[str, frozenset[str] | None]
    """The operators that it has in each other domain; None for all."""
    has_functions: bool = True
    refused_types: frozenset[ir.DataType] = frozenset()
    refused_grids: frozenset[ir.DataType] = frozenset()
    """Types that it has, but not for QuantizeLinear and DequantizeLinear."""
    refused_precisions: frozenset[str] = frozenset()
    """Those in which it has no kernel for a layer."""
    only_casts_uint8: bool = False
    needs_plain_scales: bool = False
    """Whether scales are positive, zero points are zero, and an activation has one of each."""
    needs_whole_blocks: bool = False
    needs_even_blocks: bool = False
    """It misreads a weight whose blocks of int4 do not fill whole bytes, and raises no error."""
    block_sizes: tuple[int, ...] = ()
    """If it has kernels for some sizes only, these, rising. They apply to matrices alone."""
    has_padded_matrices: bool = True
    """Whether it compiles a product with a narrow weight of the shape [1, 1, K, N]."""
    has_half_scales: bool = True
    has_int8_lookups: bool = True
    """Whether Gather and Cast take int8, as a narrow embedding table needs."""

    # What it runs fast
    slow_precisions: Mapping[str, str] = field(default_factory=dict)
    """What becomes of a layer in each precision that it has no fast kernel for."""
    slow_ops: frozenset[str] = frozenset()
    """Integer operators that it computes in float."""
    worthwhile: tuple[Worthwhile, ...] = ()
    integer_layers: frozenset[str]
    """Layers that have an integer kernel."""
    requantizing_layers: frozenset[str] = frozenset()
    """Layers whose integer kernel needs a QuantizeLinear on its result."""
    dynamic_layers: frozenset[str] = frozenset()
    """Layers whose integer kernel takes a range that is measured at run time."""
    elementwise_ops: frozenset[str] = frozenset()
    """Operators worth running on integers whenever one reader of the result does."""
    requantizing_ops: frozenset[str] = frozenset()
    """Operators with an integer kernel and a scale of their own."""
    scale_sharing_ops: frozenset[str] = frozenset()
    """Operators that run on integers when input and result share a scale."""
    skip_precisions: frozenset[str] = frozenset()
    """Those in which a Conv takes in a residual Add, if the skip input alone is rounded."""
    needs_bare_branches: bool = False
    """Whether rounding the Add's other input too prevents that."""
    has_int32_biases: bool = False
    """Whether integer kernels take a bias only as int32, so that a float one is in their way."""
    pairs_within_taps: bool = False
    """Whether its x86 kernels add channels in pairs at each tap, those of ConvTranspose too."""


CPU = Target(
    name="cpu",
    title="ONNX Runtime's CPU provider",
    is_onnx_runtime=True,
    fallbacks={name: "fp16" if name.startswith("fp8") else "fp32" for name in PRECISIONS},
    domains=dict.fromkeys(("ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")),
    refused_precisions=_words("bf16"),
    slow_precisions=dict.fromkeys(("fp16", "fp8", "fp8_weight"), "computes it in float32 on x86"),
    integer_layers=_words("Conv MatMul Gemm"),
    requantizing_layers=_words("Conv"),
    dynamic_layers=_PRODUCTS,
    elementwise_ops=_words("Add"),
    requantizing_ops=_words("AveragePool Concat GlobalAveragePool"),
    scale_sharing_ops=_words("Flatten MaxPool Reshape Squeeze Transpose Unsqueeze"),
    has_int32_biases=True,
)

TENSORRT = Target(
    name="tensorrt",
    title="TensorRT",
    # int8 layers are written in float32, and a Cast between two would part their kernels.
    fallbacks=dict.fromkeys(PRECISIONS, "fp32")
    | dict.fromkeys(("fp8", "fp8_weight", "int8_weight", "int4_weight"), "fp16"),
    formats={"uint8": "int8", "int4": "int4_symmetric"},
    refused_ops=_words("""
        AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad
        Col2Im Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder
        MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss
        Optional OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul RegexFullMatch
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer
        StringSplit TfIdfVectorizer Unique
    """),
    domains={"trt": None},
    refused_types=_FNUZ_TYPES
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
        Worthwhile(_words("Conv"), _words("fp8"), fewest_channels=17, largest_kernel=32),
        Worthwhile(_PRODUCTS, _words("fp8 int8"), fewest_channels=16),
    ),
    integer_layers=_words("Conv ConvTranspose MatMul Gemm"),
    skip_precisions=_words("fp8 int8"),
    needs_bare_branches=True,
)

OPENVINO = Target(
    name="openvino",
    title="OpenVINO",
    # It picks the type of the float nodes itself, for each device.
    fallbacks=dict.fromkeys(PRECISIONS, "fp32"),
    refused_ops=_words("""
        Bernoulli BitCast CausalConvWithState CumProd DequantizePacked Det Expm1 GeGLU
        GroupedMatMul ImageDecoder LinearAttention Log1p LogCumSumExp MelWeightMatrix Optional
        OptionalGetElement OptionalHasElement Pack RegexFullMatch SequenceMap StringConcat
        StringNormalizer StringSplit SwiGLU TfIdfVectorizer Unpack
    """),
    domains={
        "ai.onnx.ml": _words("Normalizer"),
        "com.microsoft": _words("""
            Attention BiasAdd BiasGelu BifurcationDetector DequantizeLinear DynamicQuantizeLSTM
            DynamicQuantizeMatMul EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul
            GatherBlockQuantized GatherND Gelu GroupNorm GroupQueryAttention MatMulIntegerToFloat
            MatMulNBits MultiHeadAttention Pad QLinearAdd QLinearAveragePool QLinearConcat
            QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax
            QLinearWhere QuantizeLinear QuickGelu Range RotaryEmbedding SkipLayerNormalization
            SkipSimplifiedLayerNormalization Trilu
        """),
        "org.openvinotoolkit": None,
    },
    has_functions=False,
    refused_types=_FNUZ_TYPES,
    needs_whole_blocks=True,
    needs_even_blocks=True,
    has_padded_matrices=False,
    has_half_scales=False,
    slow_precisions=dict.fromkeys(("fp8", "fp8_weight"), "computes it in a wider float on a CPU"),
    slow_ops=_words("MatMulInteger MatMulIntegerToFloat"),
    integer_layers=_words("Conv ConvTranspose MatMul Gemm"),
    skip_precisions=_words("int8"),
    pairs_within_taps=True,
)

TARGETS = {target.name: target for target in (CPU, TENSORRT, OPENVINO)}
