"""Models from other exporters, calibrated and scored on different samples."""

import io

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from fixtures.digits import sqnr_db
from graphs.judging import interface
from graphs.third_party_feeds import feeds_for
from PIL import Image

import onnxq
from onnxq.conversion.steps.front_ends import FRONT_END

PRECISIONS = ("fp16", "int8", "fp8")
# The precision, and `full_integer`. Without it, layers that are faster in float stay so.
PATHS = [("fp16", False), ("int8", False), ("int8", True), ("fp8", False)]
# The SQNR of the worst output on each path, in dB. Each floor is 2 to 3 dB under what is measured.
FLOORS = {
    "basic_pitch_nmp": (55, 33, 34, 28),
    "deeplab_v3_tflite": (52, 32, 29, 15),
    "mnist_cntk": (68, 36, 34, 22),
    "ppocr_v2_cls": (56, 42, 24, 17),
    "silero_vad_16k_op15": (57, 16, 16, 13),
    "ultraface_rfb320": (66, 54, 43, 36),
    "yolox_nano": (41, 33, 14, 9),
    "yunet_n_dynamic": (51, 29, 10, 13),
}
# No face fills these pictures, so this map is all but zero and its SQNR is chance.
SILENT = {"yunet_n_dynamic": "obj_32"}
# Samples to calibrate and to score. Silero gives one number for each, and two would be chance too.
SAMPLES, MORE_SAMPLES = (4, 2), {"silero_vad_16k_op15": (32, 64)}


@pytest.fixture
def path_of(shared):
    return lambda name: shared / "data" / "third_party_models" / f"{name}.onnx"


@pytest.fixture
def compared(shared, path_of, monkeypatch):
    # Which layers are faster in float depends on the CPU, and the floors must not.
    monkeypatch.setattr("onnxq.conversion.planning.scheme.cpu_kind", lambda: "avx2")

    def convert_and_compare(name, precision, full_integer, calibrating, scoring):
        source, data = path_of(name), feeds_for(name, shared, "train", calibrating + 1)
        # An iterator gives its first samples, so the floors do not depend on a draw.
        flags = {"samples": calibrating, "full_integer": full_integer}
        result = onnxq.convert(source, precision=precision, data=iter(data), **flags)
        onnx.checker.check_model(result.model, full_check=True)
        assert interface(result.model) == interface(onnx.load(source))
        layers = [x for x in result.plan.layers.values() if x.reason != FRONT_END]
        narrow = {precision, "int8_weight" if precision == "int8" and not full_integer else None}
        assert sum(x.precision in narrow for x in layers) >= 0.8 * len(layers) > 0
        comparison = onnxq.compare(
            source, result.model, data=feeds_for(name, shared, "val", scoring)
        )
        assert not comparison.unmatched
        return comparison

    return convert_and_compare


@pytest.mark.parametrize(("precision", "full_integer"), PATHS)
@pytest.mark.parametrize("name", FLOORS)
def test_converts_and_compares(compared, name, precision, full_integer):
    samples = MORE_SAMPLES.get(name, SAMPLES)
    errors = dict(compared(name, precision, full_integer, *samples).outputs)
    if name in SILENT:
        assert errors.pop(SILENT[name]).max_abs < 0.1
    worst = min(error.rank for error in errors.values())
    assert FLOORS[name][PATHS.index((precision, full_integer))] < worst < np.inf


@pytest.mark.parametrize(("precision", "full_integer"), PATHS)
def test_a_model_that_gives_only_a_class_is_judged_by_its_logits(compared, precision, full_integer):
    floor = {"fp16": 64, "int8": 26, "fp8": 28}[precision]
    comparison = compared("gesture_lstm", precision, full_integer, 32, 32)
    assert comparison.outputs["class_ids"].max_abs == 0
    assert floor < comparison.layers[-1].cumulative.rank < np.inf


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_model_without_layers_says_so(shared, path_of, precision):
    data = feeds_for("sklearn_titanic", shared, "train", 8)
    result = onnxq.convert(path_of("sklearn_titanic"), precision=precision, data=data)
    assert "nothing to convert" in result.warnings[0]


def test_a_missing_library_is_named(path_of):
    with pytest.raises(onnxq.OnnxqError, match=r"com\.microsoft\.extensions.*--custom-ops"):
        onnxq.convert(path_of("superres_prepost_op18"), precision="fp16")


@pytest.mark.parametrize(("precision", "floor"), [("fp16", 62), ("int8", 41), ("fp8", 24)])
def test_custom_operators_are_kept(shared, path_of, precision, floor):
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    name = "superres_prepost_op18"
    data, [feed] = feeds_for(name, shared, "train", 3), feeds_for(name, shared, "val", 1)
    converted = onnxq.convert(path_of(name), precision=precision, data=data, custom_ops=library)

    def picture(model):
        options = ort.SessionOptions()
        options.register_custom_ops_library(library)
        [encoded] = ort.InferenceSession(model.SerializeToString(), options).run(None, feed)
        return np.asarray(Image.open(io.BytesIO(encoded.tobytes())), float)

    want, got = picture(onnx.load(path_of(name))), picture(converted.model)
    assert floor < sqnr_db(want, got) < np.inf
    comparison = onnxq.compare(path_of(name), converted.model, data=[feed], custom_ops=library)
    assert comparison.layers and not comparison.unmatched


def test_shape_pins_a_dynamic_input(path_of):
    source = path_of("yunet_n_dynamic")
    converted = onnxq.convert(source, precision="fp16", shape="input=1,3,96,128").model
    sizes = converted.graph.input[0].type.tensor_type.shape.dim
    assert [size.dim_value for size in sizes] == [1, 3, 96, 128]
    comparison = onnxq.compare(source, converted)
    assert comparison.layers and not comparison.unmatched
