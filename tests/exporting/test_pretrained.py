"""`hf:ID` as a model, on a stand-in for the Hub. A published graph needs no torch."""

import json
import shutil

import huggingface_hub
import pytest
from click.testing import CliRunner
from fixtures import generative as tiny

import onnxq
from onnxq.cli.main import cli
from onnxq.io.manifest import MANIFEST, files_in

SOURCE = "hf:someone/tiny"
UNREAD = ["README.md", "model.safetensors", "onnx/model_quantized.onnx"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Return the one repository's folder. Its downloads go to `cache` beside it."""
    repository, cache = tmp_path / "repository", tmp_path / "cache"

    def listing(name):
        if name != "someone/tiny" or not repository.exists():
            raise OSError("404 Client Error")
        return [*files_in(repository)]

    def download(_, file):
        (cache / file).parent.mkdir(parents=True, exist_ok=True)
        return (
            cache / file
            if (cache / file).exists()
            else shutil.copy(repository / file, cache / file)
        )

    def cached(_, file):
        return str(cache / file) if (cache / file).exists() else None

    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.chdir(tmp_path)
    (repository / "onnx").mkdir(parents=True)
    for name in UNREAD:
        (repository / name).write_text("not for onnxq")
    return repository


def run(*words, status=0):
    result = CliRunner().invoke(cli, words)
    assert result.exit_code == status, result.output
    return result


def test_only_the_float_graph_is_downloaded_and_goes_where_clients_look(hub, tmp_path):
    tiny.save_language_model(hub, external=True)
    report = json.loads(run("convert", SOURCE, "--precision", "fp16", "--json").stdout)
    settings = {"config.json", "tokenizer.json"}
    assert {*files_in(tmp_path / "cache")} == settings | {"model.onnx", "model.onnx_data"}
    assert (report["model"], report["output"]) == (SOURCE, "tiny.fp16")
    assert report["left_behind"] == UNREAD
    graph = {"onnx/model.onnx", "onnx/model.onnx_data"}
    assert {*files_in(tmp_path / "tiny.fp16")} == settings | graph | {MANIFEST}
    config = json.loads((tmp_path / "tiny.fp16/config.json").read_text())
    assert config["transformers.js_config"]["use_external_data_format"] == {"model.onnx": 1}


def test_every_command_takes_the_id_as_the_original_and_then_works_offline(hub, tmp_path):
    tiny.save_language_model(hub)
    options = {"data": tiny.save_text(tmp_path / "text.txt"), "samples": 2}
    onnxq.convert(SOURCE, precision="fp16", **options).save("out")
    shutil.rmtree(hub)
    assert onnxq.compare(SOURCE, "out", **options).to_dict()["sqnr_db"] > 40
    assert [x.path for x in onnxq.eval(SOURCE, "out", **options).models] == [SOURCE, "out"]
    assert onnxq.inspect(SOURCE).parameters == onnxq.inspect("out").parameters


def test_of_several_decoders_the_merged_one_is_taken(hub, tmp_path):
    for is_merged in (True, False):
        tiny.save_encoder_decoder(hub, takes_sound=False, is_merged=is_merged, graphs_in="onnx")
    config = json.loads((hub / "config.json").read_text())
    config |= {"is_encoder_decoder": True, "num_layers": 2}
    (hub / "config.json").write_text(json.dumps(config))
    onnxq.convert(SOURCE, precision="fp16").save("out")
    graphs = ["decoder_model_merged.onnx", "encoder_model.onnx"]
    assert [*files_in(tmp_path / "cache/onnx")] == [*files_in(tmp_path / "out/onnx")] == graphs
    assert json.loads((tmp_path / "out/config.json").read_text())["num_decoder_layers"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["convert", "hf:someone/tiyn"], "Cannot find hf:someone/tiyn on the Hub"),
        (["export", "hf:someone/tiyn", "-o", "out/"], "Check the id"),
        (["convert", SOURCE], "such as hf://someone/tiny/onnx/model_quantized.onnx"),
        (["convert", SOURCE, "--data", "txet.txt"], "txet.txt does not exist"),
        (["convert", SOURCE, "-o", "small.onnx"], "Leave out the .onnx"),
        (["convert", "hf:./absent"], "absent is not a folder"),
        (["convert", "timm:resnet18", "-o", "out/"], "is a folder. Name a file"),
        (["export", SOURCE, "-o", "out/", "--size", "64"], "Leave out --size"),
    ],
)
def test_what_cannot_be_converted_is_refused_before_any_download(hub, tmp_path, words, message):
    assert message in " ".join(run(*words, status=2).output.split())
    assert [*tmp_path.iterdir()] == [hub]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("family", "sizes", "message"),
    [
        ("mamba", {"hidden_size": 8, "num_hidden_layers": 1}, "name a file with -o"),
        ("informer", {"prediction_length": 2}, "export the .pt2 file"),
        ("their_own", None, "For a model with its own code"),
    ],
)
def test_an_architecture_that_cannot_be_exported_says_what_to_do(tmp_path, family, sizes, message):
    transformers = pytest.importorskip("transformers")
    if sizes:
        config = transformers.AutoConfig.for_model(family, **sizes)
        builder = transformers.AutoModelForCausalLM if family == "mamba" else transformers.AutoModel
        builder.from_config(config).save_pretrained(tmp_path)
    else:
        config = {"model_type": family, "auto_map": {"AutoConfig": "code.Config"}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.hub
def test_a_model_of_timm_gives_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("convert", "timm:resnet18.a1_in1k", "--precision", "fp16")
    [file] = tmp_path.iterdir()
    assert file.name == "resnet18.a1_in1k.fp16.onnx"
    assert onnxq.inspect(file).inputs[0].type == "uint8"
