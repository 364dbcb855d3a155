"""Quantize one model with one of the other tools, at its best simple settings.

This runs as a script in the peer's environment, so it imports neither onnxq nor the harness.
"""

import argparse
import math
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
# AdaRound runs the whole model twice for each layer and sample, before its first iteration.
_ADAROUND_SAMPLES = 16
# Peers import these wherever they are installed. NNCF starts a telemetry client with the first,
# and the second would add seconds and hundreds of megabytes to ONNX Runtime's figures.
_HIDDEN_MODULES = ("openvino_telemetry", "torch")
_NEED_TORCH = ("optimum", "aimet")


def feeds(job: Job) -> list[dict[str, Any]]:
    """Return the calibration samples, as batches of one."""
    arrays = pickle.loads(job.data.read_bytes())
    count = min(job.samples, *map(len, arrays.values()))
    return [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]


class Reader:
    """The calibration samples, as ONNX Runtime's quantizer reads them."""

    def __init__(self, job: Job) -> None:
        self._feeds = feeds(job)
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self._feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._remaining = iter(self._feeds[start_index:end_index])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._remaining, None)


def opset_of(model: Path) -> int:
    return int(next(x.version for x in onnx.load(model).opset_import if not x.domain))


def with_per_channel_opset(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    if opset_of(path) >= _PER_CHANNEL_OPSET:
        return model
    return onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)


@contextmanager
def preprocessed(model: Path) -> Iterator[Path]:
    """Apply as much of ONNX Runtime's recommended pre-processing as works on `model`."""
    from onnxruntime.quantization.shape_inference import quant_pre_process

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "preprocessed.onnx")
        if opset_of(model) < _PER_CHANNEL_OPSET:
            onnx.save(with_per_channel_opset(model), model := Path(folder, "raised.onnx"))
        try:
            quant_pre_process(model, path)
        except Exception as error:
            print(f"Pre-processing without symbolic shapes, which failed: {error!r}")
            quant_pre_process(model, path, skip_symbolic_shape=True)
        yield path


def ort_static(job: Job, reduce_range: bool = False) -> None:
    from onnxruntime import quantization

    # By default it quantizes masks and norms too, and a transformer collapses.
    inputs_of_products = {
        "op_types_to_quantize": _PRODUCTS,
        "extra_options": {"OpTypesToExcludeOutputQuantization": _PRODUCTS},
    }
    with preprocessed(job.model) as model:
        quantization.quantize_static(
            model,
            job.output,
            Reader(job),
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


def for_one_sample(job: Job) -> onnx.ModelProto:
    """Return the model with the static shapes that the HTP needs."""
    from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

    model = with_per_channel_opset(job.model)
    for name, array in feeds(job)[0].items():
        make_input_shape_fixed(model.graph, name, array.shape)
    del model.graph.value_info[:]
    fix_output_shapes(model)
    del model.metadata_props[:]  # qnn_preprocess_model fails on any.
    return model


def ort_qnn(job: Job) -> None:
    from onnxruntime.quantization import CalibrationMethod, QuantType, quantize
    from onnxruntime.quantization.execution_providers import qnn

    reader = Reader(job)
    onnx.save(model := for_one_sample(job), job.output)
    qnn.qnn_preprocess_model(model, job.output)
    config = qnn.get_qnn_qdq_config(
        job.output,
        reader,
        CalibrationMethod[job.ranges],
        activation_type=QuantType[f"QUInt{job.bits}"],
        # Its default is one uint8 grid for a whole weight, on which depthwise networks collapse.
        weight_type=QuantType.QInt8,
        per_channel=True,
        # Histograms would otherwise hold every tensor of every sample at once.
        stride=math.gcd(len(reader), 16),
    )
    quantize(job.output, job.output, config)


def aimet(job: Job) -> None:
    if job.adaround:
        rounded = _adarounded(job)
        simulation = _simulation(onnx.load(rounded), job.bits, job.ranges)
        simulation.set_and_freeze_param_encodings(str(rounded.with_suffix(".encodings")))
    else:
        simulation = _simulation(for_one_sample(job), job.bits, job.ranges)
    # It would leave the pixels of a uint8 input in float, and the HTP then refuses the file.
    for cast in (node for node in simulation.connected_graph.ordered_ops if node.type == "Cast"):
        simulation.qc_quantize_op_dict[cast.outputs[0].name].enabled = True
    simulation.compute_encodings(feeds(job))
    model = simulation.to_onnx_qdq(export_int32_bias=True, prequantize_constants=True)
    onnx.save(model, job.output)


def _adarounded(job: Job) -> Path:
    """Return the float model with AdaRound's weights, made once for every width of activation."""
    from aimet_onnx import apply_adaround

    if not (model := job.adaround / "rounded.onnx").exists():
        simulation = _simulation(for_one_sample(job), 16, "min_max")
        for name in simulation.activation_names:
            simulation.qc_quantize_op_dict[name].enabled = False
        apply_adaround(simulation, feeds(job)[:_ADAROUND_SAMPLES], job.iterations)
        job.adaround.mkdir(parents=True, exist_ok=True)
        simulation.export(str(job.adaround), model.stem, export_int32_bias=False)
    return Path(model)


def _simulation(model: onnx.ModelProto, bits: int, ranges: str) -> Any:
    from aimet_onnx import QuantizationSimModel

    return QuantizationSimModel(
        model,
        activation_type=f"int{bits}",
        quant_scheme=ranges,
        config_file="htp_v81",
        session_options_kwargs={"intra_op_num_threads": 1},
    )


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


def nncf_openvino(job: Job) -> None:
    """As Intel's own guides do it: on OpenVINO's form of the model, and saved in its format."""
    import nncf
    import openvino

    samples = feeds(job)
    model = nncf.quantize(
        openvino.Core().read_model(job.model),
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=None if job.kind == "cnn" else nncf.ModelType.TRANSFORMER,
    )
    openvino.save_model(model, job.output, compress_to_fp16=False)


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
    "ort-qnn": ort_qnn,
    "aimet": aimet,
    "nncf": nncf,
    "nncf-openvino": nncf_openvino,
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
    parser.add_argument("--bits", type=int, help="of activations")
    parser.add_argument("--ranges", help="the tool's own name for a way to calibrate")
    parser.add_argument("--adaround", type=Path, help="a folder for AdaRound's weights")
    parser.add_argument("--iterations", type=int, help="of AdaRound, for each layer")
    job = parser.parse_args()
    if not job.tool.startswith(_NEED_TORCH):
        sys.modules.update(dict.fromkeys(_HIDDEN_MODULES))  # type: ignore[arg-type]
    CALLS[job.tool](job)


if __name__ == "__main__":
    main()
