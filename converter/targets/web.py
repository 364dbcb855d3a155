"""onnxruntime-web."""

from onnxq.targets.target import Target, words

TARGET = Target(
    name="web",
    title="onnxruntime-web",
    provider="WebGpu",
    domains={"com.microsoft": None},
    integer_layers=words("Conv MatMul Gemm"),
)
