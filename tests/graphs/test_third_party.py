"""Models from other exporters, calibrated and scored on different samples."""

import io

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from graphs.judging import interface
from graphs.third_party_feeds import feeds_for
from PIL import Image

import onnxq

PRECISIONS = ("fp16", "int8", "fp8")
# The SQNR of the worst output, in dB: a guard against breakage, with few samples.
FLOORS = {
    "basic_pitch_nmp": (25, 3, 10),
    "deeplab_v3_tflite": (40, 18, 8),
    "gesture_lstm": (40, 20, 20),
    "mnist_cntk": (55, 25, 15),
    "ppocr_v2_cls": (40, 12, 10),
    "silero_vad_16k_op15": (45, 8, 5),
    "ultraface_rfb320": (55, 35, 30),
    "yolox_nano": (35, 10, 4),
    "yunet_n_dynamic": (30, 0, 0),
}


@pytest.fixture
def path_of(shared):
    return lambda name: shared / "data" / "third_party_models" / f"{name}.onnx"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", FLOORS)
def test_converts_and_compares(shared, path_of, name, precision):
    source = path_of(name)
    result = onnxq.convert(source, precision=precision, data=feeds_for(name, shared, "train", 8))
    onnx.checker.check_model(result.model, full_check=True)
    assert interface(result.model) == interface(onnx.load(source))
    assert result.to_dict()["layer_counts"][precision] >= 0.8 * len(result.plan.layers)
    comparison = onnxq.compare(source, result.model, data=feeds_for(name, shared, "val", 4))
    assert not comparison.unmatched
    worst = min(error.rank for error in comparison.outputs.values())
    assert worst > FLOORS[name][PRECISIONS.index(precision)]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_model_without_layers_says_so(shared, path_of, precision):
    data = feeds_for("sklearn_titanic", shared, "train", 8)
    result = onnxq.convert(path_of("sklearn_titanic"), precision=precision, data=data)
    assert "nothing to convert" in result.warnings[0]


def test_a_missing_library_is_named(path_of):
    with pytest.raises(onnxq.OnnxqError, match=r"com\.microsoft\.extensions.*--custom-ops"):
        onnxq.convert(path_of("superres_prepost_op18"), precision="fp16")


@pytest.mark.parametrize(("precision", "floor"), [("fp16", 45), ("int8", 25), ("fp8", 18)])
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
    assert np.sum((want - got) ** 2) < np.sum(want**2) * 10 ** (-floor / 10)
    comparison = onnxq.compare(path_of(name), converted.model, data=[feed], custom_ops=library)
    assert comparison.layers and not comparison.unmatched


def test_shape_pins_a_dynamic_input(path_of):
    source = path_of("yunet_n_dynamic")
    converted = onnxq.convert(source, precision="fp16", shape="input=1,3,96,128").model
    sizes = converted.graph.input[0].type.tensor_type.shape.dim
    assert [size.dim_value for size in sizes] == [1, 3, 96, 128]
    assert onnxq.compare(source, converted).layers
