"""Images reach a graph in the Hub's layout as its own processor would prepare them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxq
from onnxq.data.beside import read_object
from onnxq.data.config import DataConfig
from onnxq.data.source import DataSource
from onnxq.exporting.pictures import photo
from onnxq.io.load import load_model

IMAGES = "float[batch,channels,height,width] pixel_values"
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_normalize": True}
COLOUR = np.array([255, 51, 0])


def feeds(folder, settings, picture=None, inputs=IMAGES, **options):
    text = f'<ir_version: 10, opset_import: ["" : 20]> g ({inputs}) => (float y)'
    model = onnx.parser.parse_model(text + "{ y = ReduceSum<keepdims=0>(pixel_values) }")
    for name in ("onnx", "images"):
        (folder / name).mkdir()
    onnx.save(model, folder / "onnx/model.onnx")
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    (picture or Image.new("RGB", (50, 40), tuple(COLOUR))).save(folder / "images/red_car.png")
    source = DataSource(DataConfig.of(**{"data": folder / "images"} | options))
    model = load_model(folder / "onnx/model.onnx").model
    return [batch.feed for batch in source.batches(source.inputs_of(model))]


@pytest.mark.parametrize(
    ("settings", "size", "colour"),
    [
        ({"size": 16} | HALVES, (16, 16), [1, -0.6, -1]),
        ({"size": {"height": 8, "width": 12}, "do_rescale": False}, (8, 12), COLOUR),
        ({"size": 20, "do_center_crop": True, "crop_size": 16}, (16, 16), [1, 0.2, 0]),
        ({"size": {"shortest_edge": 8}, "do_flip_channel_order": True}, (8, 8), [0, 0.2, 1]),
    ],
)
def test_the_settings_give_the_size_and_the_colours(tmp_path, settings, size, colour):
    [feed] = feeds(tmp_path, settings)
    expected = np.broadcast_to(np.reshape(colour, (3, 1, 1)), (1, 3, *size))
    np.testing.assert_allclose(feed["pixel_values"], expected.astype("f4"), atol=1e-6, strict=True)


def test_a_mask_of_pixels_hides_nothing(tmp_path):
    [feed] = feeds(tmp_path, {"size": 16}, inputs=f"{IMAGES}, int64[batch,64,64] pixel_mask")
    np.testing.assert_array_equal(feed["pixel_mask"], np.ones((1, 64, 64), "i8"), strict=True)


@pytest.mark.parametrize("settings", [{}, {"size": "large"}, {"size": 8, "image_mean": 0}])
def test_settings_that_do_not_tell_are_named(tmp_path, settings):
    with pytest.raises(onnxq.OnnxqError, match=r"preprocessor_config\.json does not give .*\.npz"):
        feeds(tmp_path, settings)


@pytest.mark.parametrize(
    ("table", "words"), [(None, "a photo of red car"), ("of a car", "of a car")]
)
def test_two_towers_get_an_image_with_its_caption_or_its_name(tmp_path, caplog, table, words):
    from tokenizers import Tokenizer, models, pre_tokenizers

    known = ["?", "a", "photo", "of", "red", "car"]
    tokenizer = Tokenizer(models.WordLevel({x: n for n, x in enumerate(known)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "pairs.csv").write_text(f"file,text\nimages/red_car.png,{table}\n")
    data = tmp_path / ("pairs.csv" if table else "images")
    [feed] = feeds(tmp_path, {"size": 8}, inputs=f"int64[n,length] input_ids, {IMAGES}", data=data)
    assert feed["input_ids"].tolist() == [[*map(known.index, words.split())]]
    assert feed["pixel_values"].shape == (1, 3, 8, 8)
    assert ("has no captions" in caplog.text) == (not table)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_published_settings_are_read_as_transformers_reads_them(tmp_path, name):
    from huggingface_hub import hf_hub_download

    transformers, picture = pytest.importorskip("transformers"), photo((400, 300), "RGB")
    settings = read_object(Path(hf_hub_download(name, "preprocessor_config.json")))
    [feed] = feeds(tmp_path, settings, picture)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    expected = processor(picture, return_tensors="pt").pixel_values.numpy()
    assert feed["pixel_values"].shape == expected.shape
    assert np.abs(feed["pixel_values"] - expected).mean() < 0.02
