"""Quantize one model with one of the other tools, at its best simple settings.

This runs as a script in the peer's environment, so it imports neither onnxq nor the harness.
"""

import argparse
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter

Job = argparse.Namespace

_PRODUCTS = ["MatMul", "Gemm"]
_PER_CHANNEL_OPSET = 13
# Peers import these wherever they are installed. NNCF starts a telemetry client with the first,
# and the second would add seconds and hundreds of megabytes to ONNX Runtime's figures.
_HIDDEN_MODULES = ("openvino_telemetry", "torch")


def feeds(job: Job) -> list[dict[str, Any]]:
    """Return the calibration samples, as batches of one."""
    arrays = pickle.loads(job.data.read_bytes())
    count = min(job.samples, *map(len, arrays.values()))
    return [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]


def opset_of(model: Path) -> int:
    return int(next(x.version for x in onnx.load(model).opset_import if not x.domain))


@contextmanager
def preprocessed(model: Path) -> Iterator[Path]:
    """Apply as much of ONNX Runtime's recommended pre-processing as works on `model`."""
    from onnxruntime.quantization.shape_inference import quant_pre_process

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "preprocessed.onnx")
        if opset_of(model) < _PER_CHANNEL_OPSET:
            raised = onnx.version_converter.convert_version(onnx.load(model), _PER_CHANNEL_OPSET)
            onnx.save(raised, model := Path(folder, "raised.onnx"))
        try:
            quant_pre_process(model, path)
        except Exception as error:
            print(f"Pre-processing without symbolic shapes, which failed: {error!r}")
            quant_pre_process(model, path, skip_symbolic_shape=True)
        yield path


def ort_static(job: Job, reduce_range: bool = False) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(feeds(job))

        def get_next(self) -> dict[str, Any] | None:
            return next(self.remaining, None)

    # By default it quantizes masks and norms too, and a transformer collapses.
    inputs_of_products = {
        "op_types_to_quantize": _PRODUCTS,
        "extra_options": {"OpTypesToExcludeOutputQuantization": _PRODUCTS},
    }
    with preprocessed(job.model) as model:
        quantization.quantize_static(
            model,
            job.output,
            Reader(),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            reduce_range=reduce_range,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            **({} if job.kind == "cnn" else inputs_of_products),
        )


def ort_dynamic(job: Job, reduce_range: bool = False) -> None:
    from onnxruntime import quantization

    with preprocessed(job.model) as model:
        quantization.quantize_dynamic(
            model,
            job.output,
            op_types_to_quantize=_PRODUCTS,
            per_channel=True,
            reduce_range=reduce_range,
        )


def optimum(job: Job, reduce_range: bool = False) -> None:
    """The transformer optimizer and then the dynamic quantizer, as Optimum calls them."""
    from onnxruntime import quantization
    from onnxruntime.transformers.optimizer import optimize_model

    is_text = any(value.name == "input_ids" for value in onnx.load(job.model).graph.input)
    fused = optimize_model(str(job.model), "bert" if is_text else "vit", opt_level=1)
    print(fused.get_fused_operator_statistics())
    quantization.quantize_dynamic(
        fused.model,
        job.output,
        op_types_to_quantize=[*_PRODUCTS, "Attention"],
        per_channel=True,
        reduce_range=reduce_range,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def ort_int4(job: Job) -> None:
    """An output layer that is tied to the embedding table stays in float32."""
    _four_bits(job.model, job)


def ort_int4_all(job: Job) -> None:
    """Pre-processing gives such a layer its own weight, which is then quantized too."""
    with preprocessed(job.model) as model:
        _four_bits(model, job)


def _four_bits(model: Path, job: Job) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(model), bits=4, block_size=job.block_size)
    # It would leave every Gemm in float32.
    quantizer.model.replace_gemm_with_matmul()
    quantizer.process()
    quantizer.model.save_model_to_file(str(job.output))


def nncf(job: Job) -> None:
    import nncf

    samples = feeds(job)
    model = nncf.quantize(
        onnx.load(job.model),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=None if job.kind == "cnn" else nncf.ModelType.TRANSFORMER,
    )
    onnx.save(model, job.output)


def onnxsim(job: Job) -> None:
    import onnxsim

    model, _ = onnxsim.simplify(str(job.model))
    if job.kind == "cnn":
        model = onnxsim.quantize_static(model, feeds(job), full_graph=True)
    else:
        # Simplifying again drops the float32 weights, which the quantizer leaves in the file.
        model, _ = onnxsim.simplify(onnxsim.quantize_dynamic_matmul_integer_to_float(model))
    onnx.save(model, job.output)


CALLS: dict[str, Callable[[Job], None]] = {
    "ort-static": ort_static,
    "ort-static-7bit": partial(ort_static, reduce_range=True),
    "ort-dynamic": ort_dynamic,
    "ort-dynamic-7bit": partial(ort_dynamic, reduce_range=True),
    "optimum": optimum,
    "optimum-7bit": partial(optimum, reduce_range=True),
    "ort-int4": ort_int4,
    "ort-int4-all": ort_int4_all,
    "nncf": nncf,
    "onnxsim": onnxsim,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=CALLS)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--kind", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--samples", type=int, required=True)
    parser.add_argument("--block-size", type=int)
    job = parser.parse_args()
    if not job.tool.startswith("optimum"):  # Its optimizer needs torch.
        sys.modules.update(dict.fromkeys(_HIDDEN_MODULES))  # type: ignore[arg-type]
    CALLS[job.tool](job)


if __name__ == "__main__":
    main()
