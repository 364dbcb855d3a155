"""Photos that go through onnxq's reader and an export's wrapper, beside the source's processor."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from fixtures.models import read_all
from PIL import Image

import onnxq
from onnxq.data.inputs import input_specs

pytestmark = pytest.mark.hub

# The settings, and the least SQNR. OWLv2 has a filter of its own, and Donut resizes twice.
PROCESSORS = {
    "EfficientNet": ({"size": 96, "resample": 0, "rescale_offset": True}, 40),
    "Levit": ({}, 30),
    "Owlv2": ({"size": 256}, 15),
    "Donut": ({"size": {"height": 320, "width": 240}, "do_align_long_axis": True}, 20),
    # It pads, and gives a mask that the model does not read.
    "RTDetr": (
        {
            "size": {"max_height": 160, "max_width": 160},
            "do_pad": True,
            "pad_size": {"height": 160, "width": 160},
        },
        25,
    ),
    "MobileViT": ({}, 30),
    "DeiT": ({}, 30),
    "CLIP": ({}, 30),
}


@pytest.fixture
def photos(shared):
    files = sorted((shared / "data/coco/images/val").iterdir())
    shapes = {file: np.divide(*Image.open(file).size) for file in files}
    return [next(f for f in files if shapes[f] > 1.2), next(f for f in files if shapes[f] < 0.8)]


def saved(folder, kind, **settings):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained(folder)
    return processor


def sqnr_db(result, photo, expected):
    """Compare what the network inside the export is fed."""
    model = onnx.ModelProto.FromString(result.model.SerializeToString())
    name = next(node for node in model.graph.node if node.name == "pixels/scale").output[0]
    model.graph.output.add(name=name)
    (batch,) = read_all(photo, *input_specs(ir.from_proto(result.model)))
    (actual,) = ort.InferenceSession(model.SerializeToString()).run([name], batch.feed)
    assert actual.shape == expected.shape
    return 10 * np.log10(expected.var() / (np.mean((actual - expected) ** 2) + 1e-12))


@pytest.mark.parametrize("kind", PROCESSORS)
def test_transformers(tmp_path, photos, kind):
    settings, least = PROCESSORS[kind]
    processor = saved(tmp_path, kind, **settings)
    result = onnxq.export(f"hf:{tmp_path}")
    for photo in photos:
        expected = processor(Image.open(photo).convert("RGB"), return_tensors="np").pixel_values
        assert sqnr_db(result, photo, expected) > least


@pytest.mark.parametrize(
    "config",
    [
        {"input_size": (3, 224, 224), "crop_pct": 0.95},
        {"input_size": (3, 176, 176), "crop_pct": 0.875, "interpolation": "bilinear"},
        {"input_size": (3, 128, 96), "crop_pct": 0.875},
        {"input_size": (3, 96, 96), "crop_pct": 0.9, "crop_mode": "border"},
    ],
)
def test_timm(tmp_path, photos, config):
    timm = pytest.importorskip("timm")
    (tmp_path / "net.py").write_text(
        f"import torch\nnet = torch.nn.Conv2d(3, 1, 1)\nnet.pretrained_cfg = {config}"
    )
    result = onnxq.export(f"py:{tmp_path / 'net.py'}:net")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    for photo in photos:
        expected = transform(Image.open(photo).convert("RGB"))[None].numpy()
        assert sqnr_db(result, photo, expected) > 40


def test_flags_win_and_the_rest_is_still_measured(tmp_path, photos):
    saved(tmp_path, "EfficientNet", size=64, image_std=[0.47853944] * 3, resample=2)
    pixels = onnxq.export(f"hf:{tmp_path}", mean=0, fit="crop").pixels
    assert pixels.std == pytest.approx([58.395] * 3)
    assert (pixels.mean, pixels.fit, pixels.interpolation) == ((0, 0, 0), "crop", "bilinear")
    assert pixels.mismatch is None


def test_an_oblong_size_takes_photos_of_both_orientations(tmp_path, photos):
    saved(tmp_path, "Levit")
    result = onnxq.export(f"hf:{tmp_path}", size=(56, 112))
    assert result.pixels.frame == (128, 64)
    assert [onnxq.eval(result.model, data=photo).samples for photo in photos] == [1, 1]


def test_a_processor_that_trims_margins_is_refused(tmp_path):
    saved(tmp_path / "model", "Nougat", size={"height": 128, "width": 96})
    with pytest.raises(onnxq.OnnxqError, match=r"cannot reproduce.*Pass --fit"):
        onnxq.export(f"hf:{tmp_path / 'model'}")
    assert onnxq.export(f"hf:{tmp_path / 'model'}", fit="letterbox").pixels.fit == "letterbox"


def test_padding_behind_a_mask_is_left_out(tmp_path):
    size = {"shortest_edge": 64, "longest_edge": 128}
    saved(tmp_path, "Detr", size=size, pad_size={"height": 128, "width": 128})
    transformers = pytest.importorskip("transformers")
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 2}
    detr = transformers.DetrConfig(backbone_config=backbone, init_std=0.5, **sizes)
    transformers.DetrModel(detr).save_pretrained(tmp_path)
    result = onnxq.export(f"hf:{tmp_path}")
    assert (result.pixels.fit, result.to_dict()["inputs"][0]["shape"][2:]) == ("stretch", [64, 64])
