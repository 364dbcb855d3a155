"""The scripts in models/, and the models that they go with."""

import csv
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from PIL import Image

import onnxq

MODELS = Path(__file__).parents[2] / "models"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def recipe(tmp_path):
    """Run a script in `tmp_path`, and return the calib.pickle that it wrote there."""

    def run(name, *arguments):
        command = [sys.executable, MODELS / name, *map(str, arguments)]
        subprocess.run(command, cwd=tmp_path, check=True)
        return pickle.loads((tmp_path / "calib.pickle").read_bytes())

    return run


def top1(model, data):
    (scores,) = ort.InferenceSession(model).run(["output"], {"input": data["input"]})
    return np.mean(scores.argmax(1) == data["label"])


def test_demo_model_reads_held_out_digits(recipe, tmp_path):
    calibration = recipe("digits_data.py", tmp_path)["input"]
    test = np.load(tmp_path / "test.npz")
    assert calibration.dtype == np.uint8
    assert len(calibration) >= 160
    assert {x.tobytes() for x in calibration}.isdisjoint(x.tobytes() for x in test["input"])
    assert top1(MODELS / "digits.onnx", test) > 0.97


def test_demo_model_is_the_export_of_its_float_model(onnxq_cli, tmp_path):
    onnxq_cli("export", MODELS / "digits_float.onnx", "--mean", 0.3, "--std", 0.38)
    graph = onnx.load(MODELS / "digits.onnx").graph
    assert onnx.load(tmp_path / "origin.onnx").graph == graph
    layers = [node.name for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert layers == [*(f"Conv_{number}" for number in range(7)), "Gemm_0"]


def test_imagenet_recipe_defaults_to_the_calibration_set(shared, recipe):
    data = recipe("imagenet_data.py")
    assert {k: (v.dtype, v.shape) for k, v in data.items()} == {
        "input": (np.uint8, (128, 3, 224, 224))
    }
    folder = shared / "data/imagenet"
    last = list(csv.DictReader((folder / "train.csv").read_text().splitlines()))[127]
    with Image.open(folder / last["file"]) as image:
        np.testing.assert_array_equal(data["input"][-1].transpose(1, 2, 0), image.convert("RGB"))


@pytest.mark.hub
def test_training_gives_a_good_demo_model(recipe, tmp_path):
    recipe("digits_data.py", tmp_path)
    recipe("train_digits.py", tmp_path)
    assert top1(tmp_path / "digits.onnx", np.load(tmp_path / "test.npz")) > 0.97


@pytest.mark.hub
def test_pretrained_resnet_classifies_raw_pixels(shared, recipe):
    data = recipe("imagenet_data.py", shared / "data/imagenet/val.csv", "--count", 100, "--labels")
    result = onnxq.export("timm:resnet18.a1_in1k")
    assert top1(result.model.SerializeToString(), data) > 0.7


@pytest.mark.hub
def test_text_recipe_feeds_the_exported_model(shared, recipe):
    import torch
    import transformers

    table = shared / "data/text/sst2_dev.tsv"
    data = recipe("text_data.py", "sst2", table, "--count", 4, "--tokenizer", MINILM)
    session = ort.InferenceSession(onnxq.export(f"hf:{MINILM}").model.SerializeToString())
    assert {value.name for value in session.get_inputs()} == data.keys()
    assert data["input_ids"].shape == (4, 64)

    module = transformers.AutoModel.from_pretrained(MINILM)
    expected = module(**{name: torch.tensor(array) for name, array in data.items()})
    (actual,) = session.run(["last_hidden_state"], data)
    np.testing.assert_allclose(actual, expected.last_hidden_state.detach(), atol=1e-4)
