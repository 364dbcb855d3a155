"""onnxruntime-genai and Optimum generate from converted folders of real models."""

import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from fixtures.clients import answer_of, output_of, python_of

import onnxq
from onnxq.data.config import DataConfig
from onnxq.generation.generator import Generator
from onnxq.generation.graphs import Graphs
from onnxq.generation.prompts import Prompts
from onnxq.generation.signature import Context
from onnxq.runtime.session import Runtime
from onnxq.tasks.speech_to_text import word_errors

pytestmark = pytest.mark.hub

CLIPS = Path("/usr/share/pocketsphinx/test/data")
PROMPT = "The capital of France is"
QUICK = {"samples": 16, "max_length": 32}


def generated(runtime, *arguments):
    script = Path(__file__).with_name("generate_with.py")
    return answer_of(python_of(runtime), "-I", script, *arguments)


def own_generator(folder):
    [chain, *_] = Graphs(folder).chains(DataConfig.of())
    return Generator(chain, [Runtime().open(x.model, x.label) for x in chain.models])


def own_tokens(folder):
    generator = own_generator(folder)
    tokens = generator.chain.tokenizer.backend.encode(PROMPT).ids
    return [*tokens, *islice(generator.write(generator.advance(Context(), np.array([tokens]))), 12)]


def test_genai_generates_from_its_builders_folder_in_int4(shared, tmp_path):
    flags = "-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", "fp32", "-e", "cpu"
    builder = python_of("genai"), "-m", "onnxruntime_genai.models.builder", *flags
    places = "-o", tmp_path / "fp32", "-c", tmp_path / "cache"
    output_of(*builder, *places, "--extra_options", "hf_token=false")
    text = shared / "data/text/wikitext2_valid.txt"
    result = onnxq.convert(tmp_path / "fp32", precision="int4_weight", data=text, **QUICK)
    result.save(out := tmp_path / "int4")
    assert result.size_bytes < 0.17 * result.original_size_bytes and result.evidence.kl < 0.3
    tokens = generated("genai", "genai", out, PROMPT)
    assert tokens == own_tokens(out)[: len(tokens)]
    # After PROMPT alone, the original itself gives " Paris" only 47%. After this, nearly 100%.
    tokens = generated("genai", "genai", out, f"The capital of Italy is Rome. {PROMPT}")
    assert f"{PROMPT} Paris" in own_generator(out).chain.text_of(tokens)


def test_both_runtimes_generate_from_an_export_in_int8(shared, tmp_path):
    onnxq.export("hf:distilbert/distilgpt2", cache=True).save(tmp_path / "lm")
    text = shared / "data/text/wikitext2_valid.txt"
    result = onnxq.convert(tmp_path / "lm", precision="int8", data=text, **QUICK)
    result.save(out := tmp_path / "int8")
    assert result.evidence.verdict == "good" and result.evidence.kl < 0.05
    expected = own_tokens(out)
    assert generated("optimum", "causal", out, PROMPT) == expected
    assert generated("genai", "genai", out, PROMPT) == expected


def test_optimum_transcribes_with_a_published_whisper_in_int8(tmp_path):
    from huggingface_hub import snapshot_download

    if not CLIPS.is_dir():
        pytest.skip("needs Debian's pocketsphinx-testdata")
    wanted = ["*.json", "*.txt", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]
    folder = tmp_path / "whisper"
    shutil.copytree(snapshot_download("Xenova/whisper-tiny", allow_patterns=wanted), folder)
    result = onnxq.convert(folder, precision="int8", data=CLIPS / "cards")
    result.save(out := tmp_path / "int8")
    assert result.size_bytes < 0.3 * result.original_size_bytes

    unseen = sorted(CLIPS.glob("librivox/*.wav"))
    before, after = (generated("optimum", "speech", x, *unseen) for x in (folder, out))
    errors, words = np.sum([*map(word_errors, before, after)], 0)
    assert errors < 0.1 * words
    chain = own_generator(folder).chain
    prompts = Prompts(DataConfig.of(data=CLIPS / "librivox"), chain=chain, runtime=Runtime())
    assert [chain.text_of(x.feed["decoder_input_ids"][0]) for x in prompts.batches()] == before


def test_optimum_translates_with_its_own_merged_export_in_int4(tmp_path):
    exporter = python_of("optimum"), "-m", "optimum.exporters.onnx"
    output_of(*exporter, "-m", "google-t5/t5-small", "--no-constant-folding", tmp_path / "t5")
    for spare in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        (tmp_path / "t5" / spare).unlink()
    things = "house", "garden", "street", "river", "book", "child", "city", "table"
    texts = [
        f"translate English to German: The {x} is {y}." for x in things for y in ("old", "far")
    ]
    result = onnxq.convert(tmp_path / "t5", precision="int4_weight", data=texts)
    result.save(out := tmp_path / "int4")
    assert result.size_bytes < 0.22 * result.original_size_bytes
    tokens = generated("optimum", "text", out, "translate English to German: The dog is small.")
    assert "Hund" in own_generator(out).chain.text_of(tokens)
