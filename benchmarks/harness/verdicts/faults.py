"""Files from sound to ruined: by onnxq, by ONNX Runtime's quantizer, and with planted faults."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxq
from harness.process import say
from harness.verdicts.case import Case
from onnxq.data.config import DataConfig
from onnxq.data.source import DataSource
from onnxq.io.load import load_model
from onnxq.passes.core.graph import Feed

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def rivals_of(case: Case) -> Iterator[tuple[str, Path]]:
    """Yield each file's name and path, first making it if the cache lacks it."""
    makers: dict[str, Callable[[Case, Path], None]] = {
        "onnxq int8": _int8,
        "onnxq int4, no data": partial(_weights, precision="int4_weight"),
        "ONNX Runtime int8": _ort_int8,
        **{f"weights ± {100 * x:g}%": partial(_noisy, level=x) for x in case.noise_levels},
    }
    if case.model.stem.startswith("piper"):  # It has no product with a weight.
        del makers["ONNX Runtime int8"]
        makers["onnxq int8 weights"] = partial(_weights, precision="int8_weight")
    if case.model.stem == "yolox_nano":
        makers["objectness × 0.2"] = _faint_objectness
    for name, make in makers.items():
        tag = "".join(filter(str.isalnum, name))
        path = case.model.with_name(f"{case.model.stem}.{tag}{case.model.suffix}")
        if not path.exists():
            say(f"Making {path}")
            make(case, path)
        yield name, path


def _feeds(case: Case) -> Iterator[Feed]:
    options = {key: x for key, x in case.options.items() if key in DataConfig.options()}
    source = DataSource(DataConfig.of(data=case.calibration, **options))
    batches = source.batches(source.inputs_of(load_model(case.model).model))
    return (batch.feed for batch in batches)


def _int8(case: Case, path: Path) -> None:
    options = {key: value for key, value in case.options.items() if key != "labels"}
    # A generator is not drawn from, so these are the samples that ONNX Runtime gets.
    data = _feeds(case) if case.is_peer_static else case.calibration
    options |= {"data": data, "samples": case.calibration_samples}
    onnxq.convert(case.model, precision="int8", **options).save(path, force=True)


def _weights(case: Case, path: Path, precision: str) -> None:
    onnxq.convert(case.model, precision=precision).save(path, force=True)


def _ort_int8(case: Case, path: Path) -> None:
    """With its defaults, as a newcomer would run it."""
    from onnxruntime import quantization

    if not case.is_peer_static:
        products = partial(quantization.quantize_dynamic, op_types_to_quantize=["MatMul"])
        return _each_graph(case.model, path, products)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = islice(_feeds(case), case.calibration_samples)

        def get_next(self) -> object:
            return next(self.feeds, None)

    return quantization.quantize_static(case.model, path, Reader())


def _each_graph(model: Path, path: Path, change: Callable[[Path, Path], None]) -> None:
    if model.is_file():
        return change(model, path)
    shutil.copytree(
        model,
        draft := path.with_name("draft"),
        ignore=shutil.ignore_patterns("*.onnx*"),
        dirs_exist_ok=True,
    )
    for graph in model.rglob("*.onnx"):
        change(graph, draft / graph.relative_to(model))
    draft.rename(path)
    return None


def _noisy(case: Case, path: Path, level: float) -> None:
    _each_graph(case.model, path, partial(_add_noise, level=level))


def _add_noise(source: Path, path: Path, level: float) -> None:
    """Multiply each weight by a normal number about 1."""
    model, rng = onnx.load(source), np.random.default_rng(0)
    weights = {node.input[1] for node in model.graph.node if node.op_type in _LAYERS}
    for tensor in (x for x in model.graph.initializer if x.name in weights):
        values = numpy_helper.to_array(tensor)
        factors = 1 + level * rng.standard_normal(values.shape, np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values * factors, tensor.name))
    onnx.save(model, path)


def _faint_objectness(case: Case, path: Path) -> None:
    model = onnx.load(case.model)
    name, factors = model.graph.output[0].name, np.ones(85, np.float32)
    [last] = (node for node in model.graph.node if name in node.output)
    last.output[0], factors[4] = "whole", 0.2
    model.graph.initializer.append(numpy_helper.from_array(factors, "factors"))
    model.graph.node.append(helper.make_node("Mul", ["whole", "factors"], [name]))
    onnx.save(model, path)
