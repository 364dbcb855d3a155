"""Given only the folder, each client loads onnxq's graph, and answers as torch does."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from click.testing import CliRunner
from fixtures.clients import answer_of, environment, python_of
from fixtures.generative import save_clips

import onnxq
from onnxq.cli.main import cli
from onnxq.io import save

pytestmark = pytest.mark.hub

HERE = Path(__file__).parent
# Optimum's class, the pipeline of transformers.js, and what the model takes.
KINDS = {
    "embedder": ("FeatureExtraction", "feature-extraction", ["texts"]),
    "tagger": ("TokenClassification", "token-classification", ["texts"]),
    "answerer": ("QuestionAnswering", "question-answering", ["texts"]),
    "ctc": ("CTC", "automatic-speech-recognition", ["sound"]),
    "classifier": ("ImageClassification", "image-classification", ["image"]),
    "detector": ("CustomTasks", "object-detection", ["image"]),
    "clip": ("ZeroShotImageClassification", "zero-shot-image-classification", ["image", "texts"]),
    "decoder": ("CausalLM", "text-generation", ["texts"]),
    "t5": ("Seq2SeqLM", "text2text-generation", ["texts"]),
    "whisper": ("SpeechSeq2Seq", "automatic-speech-recognition", ["sound"]),
    "trocr": ("Vision2Seq", "image-to-text", ["image"]),
}
WITH_EXTERNAL_DATA = {"embedder", "clip", "t5"}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def in_python(folder, **request):
    script = HERE / "in_python.py"
    result = answer_of(python_of("optimum"), "-I", script, folder, json.dumps(request))
    assert result["is_converted"]
    return result


def in_node(folder, **request):
    modules = {"NODE_PATH": str(environment("transformers-js") / "node_modules")}
    script = HERE / "in_node.cjs"
    return answer_of("node", script, folder, json.dumps(request), env=os.environ | modules)


def command(*words):
    result = CliRunner().invoke(cli, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def sqnr_db(expected, actual):
    expected, actual = np.asarray(expected, float), np.asarray(actual, float)
    assert expected.shape == actual.shape
    return 10 * np.log10((expected**2).sum() / (((expected - actual) ** 2).sum() + 1e-30))


def tensors_of(torch, result):
    return {name: torch.tensor(x) for name, x in result["inputs"].items()}


def assert_is_graph(file, result, expected):
    """The client's answer is near torch's, and much nearer to that of this file."""
    session = ort.InferenceSession(file)
    types = {x.name: "f4" if "float" in x.type else "i8" for x in session.get_inputs()}
    own = session.run(
        None, {name: np.array(result["inputs"][name], x) for name, x in types.items()}
    )
    for output, answer in zip(session.get_outputs(), own, strict=True):
        answers = expected[output.name].detach().numpy(), answer, result["outputs"][output.name]
        # No client reads the states of padding.
        is_real = np.array(result["inputs"].get("attention_mask", 0), bool)
        place = is_real if answer.ndim == 3 and answer.shape[:2] == is_real.shape else ...
        torchs, files, clients = (np.array(x)[place] for x in answers)
        assert 20 < sqnr_db(torchs, clients) < sqnr_db(files, clients) - 10, output.name


def assert_generates(torch, module, result):
    """Each token is torch's own choice, or was nearly so."""
    inputs, tokens = tensors_of(torch, result), torch.tensor(result["outputs"]["tokens"])
    if not module.config.is_encoder_decoder:
        first, logits = inputs["input_ids"].shape[1], module(tokens).logits
    else:
        start = module.generation_config.decoder_start_token_id
        if tokens[0, 0] != start:  # transformers leaves Whisper's out.
            tokens = torch.hstack([torch.tensor([[start]]), tokens])
        first, logits = 1, module(**inputs, decoder_input_ids=tokens).logits
    logits, chosen = logits[0, first - 1 : -1], tokens[0, first:]
    assert len(chosen) > 2
    assert (logits.amax(1) - logits[range(len(chosen)), chosen] < 0.2 * logits.std()).all()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_loads_in_optimum_and_transformers_js(torch, kind, tmp_path, monkeypatch):
    from fixtures import pretrained

    head, task, takes = KINDS[kind]
    module, out = pretrained.save_model(kind, tmp_path / "saved"), tmp_path / "out"
    (tmp_path / "texts.txt").write_text("\n".join(pretrained.sentences(300)))
    np.sin(np.arange(8000, dtype=np.float32) ** 1.2).tofile(tmp_path / "sound")
    data = {
        "texts": tmp_path / "texts.txt",
        "image": pretrained.save_pictures(tmp_path / "pictures", 16),
        "sound": save_clips(tmp_path / "clips"),
    }
    samples = {
        "texts": pretrained.sentences(1 if module.can_generate() else 3, seed=1),
        "image": str(data["image"] / "0.png"),
        "sound": str(tmp_path / "sound"),
    }
    if kind in WITH_EXTERNAL_DATA:
        monkeypatch.setattr(save, "_MAX_INLINE_BYTES", 0)
    if kind == "clip":
        rows = (f"pictures/{n}.png,{x}" for n, x in enumerate(pretrained.sentences(16)))
        (tmp_path / "captions.csv").write_text("\n".join(["file,text", *rows]))
        data["image"] = tmp_path / "captions.csv"
    source = f"hf:{tmp_path / 'saved'}"
    onnxq.convert(source, precision="int8", data=data[takes[0]], samples=8).save(out)
    files = {x.name for x in out.glob("*")}
    assert "model.safetensors" not in files
    assert bool([*out.glob("onnx/*.onnx_data")]) == (kind in WITH_EXTERNAL_DATA)

    request = {name: samples[name] for name in takes}
    results = [in_python(out, head=head, **request), in_node(out, task=task, **request)]
    module = module.bert if kind == "embedder" else module
    for result in results:
        if module.can_generate():
            assert_generates(torch, module, result)
        else:
            assert_is_graph(out / "onnx/model.onnx", result, module(**tensors_of(torch, result)))
    assert len({str(result["inputs"].get("input_ids")) for result in results}) == 1

    if kind == "clip":
        expected = module(**tensors_of(torch, results[1]))
        for tower, name in (("Text", "texts"), ("Vision", "image")):
            result = in_node(out, model=f"CLIP{tower}ModelWithProjection", **{name: samples[name]})
            assert_is_graph(out / f"onnx/{tower.lower()}_model.onnx", result, expected)
    if kind == "embedder":
        from safetensors.torch import load_file

        dense = load_file(tmp_path / "saved/2_Dense/model.safetensors")["linear.weight"]
        pooled = mean_pooled(module, tensors_of(torch, results[0]))
        answer = in_python(out, name="SentenceTransformer", **request)["answer"]
        assert sqnr_db((pooled @ dense.T).tanh(), answer) > 25


def mean_pooled(module, inputs):
    mask = inputs["attention_mask"][..., None]
    return (module(**inputs).last_hidden_state.detach() * mask).sum(1) / mask.sum(1)


def cosines(expected, actual):
    first, second = (
        np.divide(x, np.linalg.norm(x, axis=1, keepdims=True)) for x in (expected, actual)
    )
    return (first * second).sum(1)


@pytest.fixture
def reviews(shared):
    rows = (shared / "data/text/sst2_train.tsv").read_text().splitlines()[1:97]
    return [row.partition("\t")[0] for row in rows]


@pytest.mark.parametrize(
    "words",
    [
        ["hf:sentence-transformers/all-MiniLM-L6-v2"],
        ["hf:Xenova/all-MiniLM-L6-v2", "--target", "web"],
    ],
)
def test_minilm(torch, words, reviews, tmp_path):
    import transformers

    (data := tmp_path / "sentences.txt").write_text("\n".join(reviews[8:]))
    flags = "-o", (out := tmp_path / "minilm"), "--precision", "int8", "--samples", 16
    report = command("convert", *words, *flags, "--data", data)
    assert (report["task"], report["verdict"]) == ("embedding", "good")
    assert report["size_bytes"] < 0.3 * report["original_size_bytes"]

    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    result = in_node(out, task="feature-extraction", texts=reviews[:8])
    inputs = tensors_of(torch, result)
    assert_is_graph(out / "onnx/model.onnx", result, module(**inputs))
    answer = in_python(out, name="SentenceTransformer", texts=reviews[:8])["answer"]
    assert cosines(mean_pooled(module, inputs).numpy(), np.array(answer)).min() > 0.995


def test_a_reranker_from_its_float_folder(torch, reviews, tmp_path):
    import transformers

    name, origin, out = "cross-encoder/ms-marco-MiniLM-L6-v2", tmp_path / "fp32", tmp_path / "out"
    pairs = [(" ".join(reviews[n - n % 2].split()[:5]), text) for n, text in enumerate(reviews)]
    rows = (",".join(re.sub('[,"]', "", x) for x in pair) for pair in pairs[8:])
    (data := tmp_path / "pairs.csv").write_text("\n".join(["query,passage", *rows]))
    exported = command("export", f"hf:{name}", "-o", f"{origin}/")
    assert [x["name"] for x in exported["graphs"]["onnx/model.onnx"]["outputs"]] == ["logits"]
    flags = "--data", data, "--samples", 16
    assert command("convert", origin, "-o", out, "--precision", "int8", *flags)["task"] == "ranking"
    assert command("compare", origin, out, *flags)["task"] == "ranking"

    module = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = module(**tokenizer(pairs[:8], padding=True, return_tensors="pt")).logits.detach()
    assert (
        sqnr_db(expected[:, 0], in_python(out, name="CrossEncoder", texts=pairs[:8])["answer"]) > 30
    )
    result = in_node(out, task="text-classification", texts=reviews[:4])
    assert_is_graph(out / "onnx/model.onnx", result, module(**tensors_of(torch, result)))
