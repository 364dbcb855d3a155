"""Round weights to 4 bits with ONNX Runtime's quantizer."""

from pathlib import Path

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def quantize(model: str, output: str, gemms: bool = False, **settings: int) -> None:
    """It passes over every Gemm, which is all that a GPT-2 block has, unless `gemms` is set."""
    quantizer = MatMulNBitsQuantizer(onnx.load(model), **settings)
    if gemms:
        quantizer.model.replace_gemm_with_matmul()
    quantizer.process()
    Path(output).parent.mkdir(parents=True)
    quantizer.model.save_model_to_file(output)
