"""Intel's OpenVINO. It picks the type of float nodes for each device, so they stay float32."""

from onnxq.passes.lower.fold_recurrent_weights import FoldRecurrentWeights
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.targets.target import FNUZ_TYPES, Target, words

TARGET = Target(
    name="openvino",
    title="OpenVINO",
    provider="OpenVINO",
    lowering=lambda _: [FoldRecurrentWeights(), GuardFusions()],
    refused_ops=words("""
        Bernoulli BitCast CausalConvWithState CumProd DequantizePacked Det Expm1 GeGLU
        GroupedMatMul ImageDecoder LinearAttention Log1p LogCumSumExp MelWeightMatrix Optional
        OptionalGetElement OptionalHasElement Pack RegexFullMatch SequenceMap StringConcat
        StringNormalizer StringSplit SwiGLU TfIdfVectorizer Unpack
    """),
    domains={
        "ai.onnx.ml": words("Normalizer"),
        "com.microsoft": words("""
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
    refused_types=FNUZ_TYPES,
    needs_whole_blocks=True,
    needs_even_blocks=True,
    has_padded_matrices=False,
    has_half_scales=False,
    slow_precisions=dict.fromkeys(
        ("fp8", "fp8_weight", "w8a16"), "computes it in a wider float on a CPU"
    ),
    slow_ops=words("MatMulInteger MatMulIntegerToFloat"),
    integer_layers=words("Conv ConvTranspose MatMul Gemm"),
    skip_precisions=words("int8"),
    pairs_within_taps=True,
)
