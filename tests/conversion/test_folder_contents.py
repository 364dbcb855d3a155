"""A converted folder holds what its client reads, and replaces only an earlier one."""

import json
import shutil

import pytest
from fixtures import generative as tiny

import onnxq
from onnxq.io.manifest import MANIFEST, files_in

OWN = {MANIFEST, "config.json", "model.onnx", "model.onnx_data", "tokenizer.json"}


@pytest.fixture
def lm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.save_language_model(tmp_path / "lm", external=True)


def add(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def converted(source, **options):
    result = onnxq.convert(source, precision="fp16", **options)
    estimate = result.size_bytes
    result.save("out")
    assert estimate == pytest.approx(result.size_bytes, rel=0.01)
    return source.with_name("out")


def test_the_summary_names_what_is_left_behind_and_gives_the_folders_size(lm, onnxq_cli):
    left = ["checkpoint-5/config.json", "hf_token.txt", "model.safetensors", "model_quantized.onnx"]
    add(lm, dict.fromkeys([*left, ".env"], "x" * 10**6) | {"chat_template.jinja": "{}"})
    command = "convert", "lm", "-o", "out", "--precision", "fp16"
    printed = json.loads(onnxq_cli(*command, "--json").stdout)
    out = lm.with_name("out")
    assert {*files_in(out)} == OWN | {"chat_template.jinja"}
    assert printed["left_behind"] == ["checkpoint-5/", *left[1:]]
    assert printed["size_bytes"] == sum(file.stat().st_size for file in out.iterdir())
    assert printed["original_size_bytes"] < 10**6
    assert "checkpoint-5/, hf_token.txt, model.safetensors" in onnxq_cli(*command).stdout


def test_what_the_settings_name_is_taken_through_links_but_never_from_outside(lm, tmp_path):
    paths = {"0_Bert": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "../own": "Dense"}
    modules = [{"path": x, "type": f"sentence_transformers.models.{y}"} for x, y in paths.items()]
    modules.append({"path": str(tmp_path / "own"), "type": "Dense"})
    code = {"auto_map": {"AutoTokenizer": ["words.Words", None]}}
    taken = {"modules.json": modules, "tokenizer_config.json": code, "0_Bert/vocab.txt": ""}
    taken |= {"2_Dense/model.safetensors": "", "words.py": "from .base import A", "base.py": ""}
    add(lm, taken | dict.fromkeys(["0_Bert/model.safetensors", "2_Dense/log.txt", "train.py"], ""))
    add(tmp_path, {"own/config.json": {}, "pooling/config.json": {"pooling_mode": "cls"}})
    (lm / "1_Pooling").symlink_to("../pooling")
    out = converted(lm)
    assert {*files_in(out)} == OWN | {*taken, "1_Pooling/config.json"}
    assert "cls" in (out / "1_Pooling/config.json").read_text()


@pytest.mark.parametrize("named", ["words", "words/tokenizer.json", "words/other.json"])
def test_the_named_tokenizer_takes_the_place_of_the_folders(lm, tmp_path, named):
    text = (lm / "tokenizer.json").read_text() + " "
    files = {"tokenizer.json": text, "other.json": text, "tokenizer_config.json": {}}
    add(tmp_path / "words", files | {"merges.txt": "", "notes.txt": ""})
    out = converted(lm, tokenizer=named)
    assert (out / "tokenizer.json").read_text() == text
    further = {"tokenizer_config.json"} | (set() if "other" in named else {"merges.txt"})
    assert {*files_in(out)} == OWN | further


def test_transformers_js_is_pointed_to_the_converted_graph(lm):
    add(lm, {"onnx/model_quantized.onnx": "theirs"})
    for file in lm.glob("model.onnx*"):
        file.rename(lm / "onnx" / file.name)
    config = json.loads((converted(lm) / "config.json").read_text())
    own = {"dtype": "fp32", "use_external_data_format": {"model.onnx": 1}}
    assert config == json.loads((lm / "config.json").read_text()) | {"transformers.js_config": own}
    assert [*files_in(lm.with_name("out") / "onnx")] == ["model.onnx", "model.onnx_data"]


def test_private_files_stay_private_and_a_replaced_one_keeps_its_mode(lm):
    for file in lm.iterdir():
        file.chmod(0o400)
    lm.chmod(0o700)
    out = converted(lm)
    assert {x.stat().st_mode & 0o777 for x in out.iterdir()} == {0o600}
    assert out.stat().st_mode & 0o777 == 0o700
    (out / "config.json").chmod(0o640)
    assert (converted(lm) / "config.json").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("change", [{}, {"config.json": "edited"}, {"notes.txt": "own"}])
def test_a_result_of_0_3_is_replaced_unless_it_was_changed(lm, change):
    add(lm, {"README.md": "theirs", "runs/model.safetensors": "weights"})
    # That release copied every file, and wrote no manifest.
    out = shutil.copytree(lm, converted(lm), dirs_exist_ok=True, ignore=lambda *_: OWN)
    (out / MANIFEST).unlink()
    add(out, change)
    if change:
        with pytest.raises(onnxq.OnnxqError, match=f"would lose {next(iter(change))}"):
            converted(lm)
    assert {*files_in(converted(lm, force=bool(change)))} == OWN


def test_a_float_folder_is_refused_before_the_work(lm, onnxq_cli):
    shutil.copytree(lm, lm.with_name("other"))
    (lm / "model.onnx").write_text("a model that would be refused, were it read")
    done = onnxq_cli("convert", "lm", "-o", "other", "--precision", "fp16", status=2)
    assert "which onnxq did not write" in done.stderr


def test_force_never_costs_an_input(lm, tmp_path):
    tiny.save_clips(tmp_path / "out/clips", 2)
    (tmp_path / "t.csv").write_text("file,text\nout/clips/00.wav,a\nout/clips/01.wav,b\n")
    speech = tiny.save_encoder_decoder(tmp_path / "speech")
    with pytest.raises(onnxq.OnnxqError, match="overlaps the input"):
        converted(speech, data="t.csv", force=True)
    assert len([*files_in(tmp_path / "out")]) == 2


def test_only_a_clients_own_settings_name_files(lm):
    settings = {"train_filename": "train.txt", "resume": {"path": "run", "type": "local"}}
    add(lm, {"config.json": json.loads((lm / "config.json").read_text()) | settings})
    add(lm, dict.fromkeys(["train.txt", "run/model.safetensors", "language_model/lm.bin"], ""))
    assert {*files_in(converted(lm))} == OWN
    add(lm, {"alphabet.json": {}})
    assert {*files_in(converted(lm))} == OWN | {"alphabet.json", "language_model/lm.bin"}


def test_a_result_of_0_3_is_known_when_the_graphs_lie_behind_a_link(lm, tmp_path):
    (tmp_path / "disk").mkdir()
    for file in lm.glob("model.onnx*"):
        file.rename(tmp_path / "disk" / file.name)
    (lm / "onnx").symlink_to("../disk")
    (converted(lm) / MANIFEST).unlink()
    shutil.copy(lm / "config.json", tmp_path / "out")  # That release copied it as it was.
    assert (converted(lm) / MANIFEST).exists()


def test_the_tokenizers_folder_may_hold_the_output(lm, tmp_path):
    (lm / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    assert {*files_in(converted(lm, tokenizer="."))} == OWN


def test_a_log_in_the_output_folder_is_refused_before_it_is_made(lm, onnxq_cli):
    done = onnxq_cli("convert", "lm", "-o", "out", "--log-file", "out/run.log", status=2)
    assert "would lose" in done.stderr
    assert not lm.with_name("out").exists()


def test_a_private_file_converts_to_a_private_one(lm, tmp_path):
    (lm / "model.onnx_data").chmod(0o600)
    onnxq.convert(lm / "model.onnx", precision="fp16").save("m.onnx")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("m.onnx*")] == [0o600] * 2
