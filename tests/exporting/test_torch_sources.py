"""Exporting small torch models that are built here, with no download."""

import json
import runpy
import shutil

import numpy as np
import onnxruntime as ort
import pytest

import onnxq

pytestmark = pytest.mark.hub

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 32), np.uint8)
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
NETS = """
import torch
from torch import nn

print("importing")

def build(classes=4):
    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*stem, nn.Flatten(), nn.Dropout(), nn.Linear(8, classes))

def number():
    return 1

class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

class Unfaithful(nn.Module):
    def forward(self, x):
        return x * 2 if torch.compiler.is_exporting() else x * 3

class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids):
        return self.table(ids).mean(1)
"""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def nets(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(NETS)
    return runpy.run_path("nets.py")


def run(result, **feed):
    return ort.InferenceSession(result.model.SerializeToString()).run(None, feed)[0]


def in_torch(module, mean, std):
    import torch

    floats = (PIXELS / 255 - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))
    with torch.no_grad():
        return module.eval()(torch.tensor(floats, dtype=torch.float32))


def assert_close(actual, expected):
    expected = np.asarray(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


def test_python_module_with_a_training_checkpoint(torch, nets, onnxq_cli, tmp_path):
    module = nets["build"]()
    state = {f"module.{name}": tensor for name, tensor in module.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, "best.pt")
    flags = ["--size", 32, "--mean", 0.5, "--std", 0.25, "--layout", "nhwc", "--json"]
    done = onnxq_cli("export", "py:nets:build", "--checkpoint", "best.pt", *flags)

    assert json.loads(done.stdout)["inputs"][0]["shape"] == ["batch", 32, 32, 3]
    feed = {"input": PIXELS.transpose(0, 2, 3, 1)}
    (output,) = ort.InferenceSession("origin.onnx").run(["output"], feed)
    assert_close(output, in_torch(module, 0.5, 0.25))
    assert b"nets.py" not in (tmp_path / "origin.onnx").read_bytes()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("py:nets.py", "not of the form"),
        ("py:absent:build", "Cannot import absent"),
        ("py:nets.py:biuld", "no 'biuld'.*build"),
        ("py:nets.py:number", "returned 'int'"),
        ("py:nets.py:Branching", "torch cannot export"),
        ("py:nets.py:Unfaithful", "does not match torch"),
        ("py:nets.py:Tokens", "does not run on float32"),
        ("timm:resnet_18", "resnet18"),
        ("torchvision:resnet_18", "resnet18"),
        ("torchvision:resnet18.V9", "IMAGENET1K_V1"),
        ("hf:./absent", "not a folder"),
    ],
)
def test_bad_sources_are_refused(nets, source, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.export(source, size=8)


def test_bad_checkpoints_are_refused(torch, nets, tmp_path):
    torch.save(nets["build"](7).state_dict(), "seven.pt")
    torch.save(nets["build"](), "whole.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "seven.pt").read_bytes()[:200])
    messages = {
        "seven.pt": r"6.weight \[7, 8\] for \[4, 8\]",
        "whole.pt": "Python objects",
        "cut.pt": "Cannot read the checkpoint",
        "absent.pt": "not a file",
    }
    for name, message in messages.items():
        with pytest.raises(onnxq.OnnxqError, match=message):
            onnxq.export("py:nets.py:build", checkpoint=name)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2_takes_any_batch(torch, nets, is_dynamic):
    module = nets["build"]().eval()
    example = torch.zeros(2 if is_dynamic else 1, 3, 32, 32)
    shapes = ({0: torch.export.Dim.DYNAMIC},) if is_dynamic else None
    torch.export.save(torch.export.export(module, (example,), dynamic_shapes=shapes), "net.pt2")
    result = onnxq.export("net.pt2", **IMAGENET)
    assert result.to_dict()["inputs"][0]["shape"] == ["batch", 3, 32, 32]
    assert_close(run(result, input=PIXELS), in_torch(module, **IMAGENET))


def test_pt2_keeps_integer_inputs(torch, nets):
    module, ids = nets["Tokens"](), torch.arange(10).reshape(5, 2)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(module, (ids[:2],), dynamic_shapes=shapes), "net.pt2")
    assert_close(run(onnxq.export("net.pt2"), ids=ids.numpy()), module(ids).detach())
    with pytest.raises(onnxq.OnnxqError, match="takes no images"):
        onnxq.export("net.pt2", mean=0.5)


def test_torchvision_takes_its_class_count_from_the_checkpoint(torch, tmp_path):
    from torchvision.models import resnet18

    module = resnet18(num_classes=7)
    torch.save(module.state_dict(), tmp_path / "best.pt")
    result = onnxq.export("torchvision:resnet18", checkpoint=tmp_path / "best.pt", size=32)
    assert_close(run(result, input=PIXELS), in_torch(module, **IMAGENET))


def test_timm_takes_its_class_count_from_the_checkpoint(torch, tmp_path):
    import safetensors.torch
    import timm

    module = timm.create_model("test_vit", num_classes=7, img_size=32)
    safetensors.torch.save_file(module.state_dict(), tmp_path / "best.safetensors")
    result = onnxq.export("timm:test_vit", checkpoint=tmp_path / "best.safetensors", size=32)
    config = module.pretrained_cfg
    assert_close(run(result, input=PIXELS), in_torch(module, config["mean"], config["std"]))
    assert (result.to_dict()["task"], result.pixels.fit) == ("classification", "crop")


TINY = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def test_hf_image_model_reads_its_processor(torch, tmp_path):
    import transformers

    config = transformers.ViTConfig(image_size=32, **TINY)
    module = transformers.ViTForImageClassification(config)
    module.save_pretrained(tmp_path)
    mean, std = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
    transformers.ViTImageProcessor(size=32, image_mean=mean, image_std=std).save_pretrained(
        tmp_path
    )
    result = onnxq.export(f"hf:{tmp_path}")
    assert_close(run(result, input=PIXELS), in_torch(module, mean, std).logits)
    assert (result.pixels.fit, result.pixels.resize) == ("stretch", None)
    assert result.to_dict()["task"] == "classification"


def test_hf_text_model_carries_its_tokenizer_and_no_path(torch, tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    config = transformers.BertConfig(vocab_size=8, max_position_embeddings=16, **TINY)
    transformers.BertModel(config).save_pretrained(folder := tmp_path / "bert")
    transformers.BertTokenizer({x: n for n, x in enumerate(words)}).save_pretrained(folder)
    result = onnxq.export(f"hf:{folder}")
    assert result.to_dict()["task"] == "embedding"
    assert str(folder).encode() not in result.model.SerializeToString()
    shutil.rmtree(folder)
    (tmp_path / "a.txt").write_text("good film\n" + "bad " * 40)
    assert onnxq.eval(result.model, data=tmp_path / "a.txt", batch_size=2).samples == 2


@pytest.mark.parametrize("is_overruled", [False, True])
def test_hf_tokenizer_is_named_only_if_its_file_is_exact(
    torch, tmp_path, monkeypatch, is_overruled
):
    import tokenizers
    import transformers

    from onnxq.exporting import hf_metadata

    words = {x: n for n, x in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "text"])}
    transformers.BertTokenizer(words).save_pretrained(tmp_path)
    own = transformers.BertTokenizer(words, do_lower_case=not is_overruled, truncation_side="left")
    monkeypatch.setattr(hf_metadata, "load_tokenizer", lambda _: own)
    monkeypatch.setattr(hf_metadata, "finder_of", lambda _: tmp_path.joinpath)
    entry = hf_metadata.tokenizer_entries("a/b", transformers.BertConfig())["onnxq.tokenizer"]
    assert (entry == "a/b") != is_overruled
    if is_overruled:
        stored = tokenizers.Tokenizer.from_str(entry)
        assert (stored.encode("Text").ids, stored.truncation["direction"]) == ([2, 1, 3], "left")


def test_hf_ctc_model_carries_its_features_and_its_vocabulary(torch, tmp_path):
    import transformers
    from fixtures.sound import saved

    stem = {"conv_dim": [8, 8], "conv_stride": [10, 8], "conv_kernel": [10, 8]}
    sizes = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "vocab_size": 8}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**stem, **sizes, **TINY))
    weights = {k: x for k, x in model.state_dict().items() if "masked_spec_embed" not in k}
    model.save_pretrained(folder := tmp_path / "ctc", state_dict=weights)
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C"]
    (folder / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    result = onnxq.export(f"hf:{folder}")
    shutil.rmtree(folder)
    clip = saved(tmp_path / "a.wav")
    assert onnxq.eval(result.model, data=clip).models[0].task == "speech-to-text"


def test_hf_language_model_with_a_checkpoint_gives_logits_alone(torch, tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_head=2, n_layer=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "gpt")
    tuned = transformers.GPT2LMHeadModel(config).eval()
    torch.save(tuned.state_dict(), tmp_path / "best.pt")
    result = onnxq.export(f"hf:{tmp_path / 'gpt'}", checkpoint=tmp_path / "best.pt")

    assert [output["shape"] for output in result.to_dict()["outputs"]] == [["batch", "length", 50]]
    assert not result.model.metadata_props
    for shape in [(1, 1), (1, 40), (4, 5)]:
        ids = np.random.default_rng(0).integers(0, 50, shape)
        output = run(result, input_ids=ids, attention_mask=np.ones_like(ids))
        assert_close(output, tuned(torch.tensor(ids)).logits.detach())


def test_hf_refuses_the_checkpoint_of_a_deeper_model(torch, tmp_path):
    import transformers

    shallow, deep = (
        transformers.BertModel(transformers.BertConfig(**TINY | {"num_hidden_layers": layers}))
        for layers in (1, 2)
    )
    shallow.save_pretrained(tmp_path / "bert")
    torch.save(deep.state_dict(), tmp_path / "deep.pt")
    with pytest.raises(onnxq.OnnxqError, match=r"unexpected \(encoder.layer.1"):
        onnxq.export(f"hf:{tmp_path / 'bert'}", checkpoint=tmp_path / "deep.pt")


def test_nodes_are_named_after_their_modules(nets):
    model = onnxq.export("py:nets.py:build", size=32, **IMAGENET).model
    names = [node.name for node in model.graph.node]
    assert {"/0/Conv", "/6/Gemm"} <= set(names)
    assert len(set(names)) == len(names)
