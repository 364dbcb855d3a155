"""ONNX Runtime's CPU provider, and the workarounds that its fusions need."""

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.plan import Plan
from onnxq.passes.lower.fold_restorations import FoldRestorations
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.quantize_biases import QuantizeBiases
from onnxq.passes.lower.shape_biases import ShapeBiases
from onnxq.targets.target import PRODUCTS, Target, words


def _lowering(plan: Plan) -> list[Pass]:
    shaped = plan.steps.get("bias_shaping", ())
    return [FoldRestorations(), QuantizeBiases(), ShapeBiases(shaped), GuardFusions()]


TARGET = Target(
    name="cpu",
    title="ONNX Runtime's CPU provider",
    provider="CPU",
    lowering=_lowering,
    fp16_fallbacks=words("fp8 fp8_weight"),
    domains=dict.fromkeys(("ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")),
    refused_precisions=words("bf16"),
    slow_precisions=dict.fromkeys(("fp16", "fp8", "fp8_weight"), "computes it in float32 on x86"),
    integer_layers=words("Conv MatMul Gemm"),
    requantizing_layers=words("Conv"),
    dynamic_layers=PRODUCTS,
    elementwise_ops=words("Add"),
    requantizing_ops=words("AveragePool Concat GlobalAveragePool"),
    scale_sharing_ops=words("Flatten MaxPool Reshape Squeeze Transpose Unsqueeze"),
    has_int32_biases=True,
)
