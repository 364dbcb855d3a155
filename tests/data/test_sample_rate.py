import json

import onnx
import pytest
from fixtures.models import parsed

from onnxq.data.sample_rate import sample_rate_of
from onnxq.io.load import load_model

OF_INPUT = {"preprocessor_config.json": {"sampling_rate": 16_000}}


@pytest.mark.parametrize(
    ("metadata", "files", "rate"),
    [
        ({"sample_rate": "22050"}, OF_INPUT, 22_050),
        ({}, {"voice.onnx.json": {"audio": {"sample_rate": 22_050}}} | OF_INPUT, 22_050),
        ({}, {"config.json": {"sampling_rate": 24_000}} | OF_INPUT, 24_000),
        ({"onnxq.features": '{"sampling_rate": 8000}'}, OF_INPUT, 8000),
        ({"sample_rate": "fast", "onnxq.features": "{"}, {"config.json": [1]} | OF_INPUT, 16_000),
        ({"sample_rate": "nan"}, {"config.json": {"sampling_rate": None, "audio": 1}}, None),
        ({"sample_rate": "-1"}, {"config.json": {"sampling_rate": 10**400}}, None),
        ({}, {"other.onnx.json": {"audio": {"sample_rate": 22_050}}}, None),
    ],
)
def test_the_rate_is_the_first_that_makes_sense(metadata, files, rate, tmp_path):
    model = parsed("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "voice.onnx")
    for name, settings in files.items():
        (tmp_path / name).write_text(json.dumps(settings))
    assert sample_rate_of(load_model(tmp_path / "voice.onnx").model) == rate
