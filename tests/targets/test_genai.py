"""`--target genai`. Tiny random models generate in the runtime itself."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from exporting.test_cache import GROUPED, SIZES, TOKENS, save_tokenizer
from fixtures.clients import output_of, python_of
from fixtures.generative import save_encoder_decoder, save_language_model
from targets.networks import plain_network

import onnxq

WIDE = {"hidden_size": 64, "max_position_embeddings": 256, "initializer_range": 0.2}
DECODER = GROUPED | WIDE | {"head_dim": 16, "intermediate_size": 96}
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.5] * 8,
    "long_factor": [4.0] * 8,
    "original_max_position_embeddings": 64,
}
CAPPED = {"sliding_window": 4, "attn_logit_softcapping": 20.0, "query_pre_attn_scalar": 16}
# The sizes, and the RotaryEmbedding nodes that stay.
FAMILIES = {
    "llama": (DECODER | {"tie_word_embeddings": True}, 0),
    "qwen2": (DECODER, 0),
    "gemma2": (DECODER | CAPPED, 0),
    "gemma3_text": (DECODER | {"sliding_window": 4}, 0),
    "phi3": (DECODER | {"original_max_position_embeddings": 64, "rope_parameters": LONG_ROPE}, 0),
    "phi": (DECODER | {"head_dim": 32, "hidden_size": 128, "partial_rotary_factor": 0.5}, 0),
    "gpt_neox": (SIZES | WIDE | {"intermediate_size": 96}, 4),
    "gpt2": (SIZES | WIDE, 0),
}
LAYER_NORMED = ("phi", "gpt_neox", "gpt2")
TEXT = [
    " ".join(f"w{x}" for x in row) for row in np.random.default_rng(0).integers(3, 96, (64, 32))
]


def export(folder, family, sizes):
    torch = pytest.importorskip("torch")
    import tokenizers
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TOKENS | sizes)
    module = transformers.AutoModelForCausalLM.from_config(config)
    for name, bias in module.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(bias, std=0.2)
    module.save_pretrained(folder / "saved")
    save_tokenizer(folder / "saved")
    tokenizer = tokenizers.Tokenizer.from_file(file := str(folder / "saved/tokenizer.json"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(file)
    onnxq.export(f"hf:{folder / 'saved'}", cache=True).save(folder / "float")
    return folder / "float"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return export(tmp_path_factory.mktemp("llama"), "llama", FAMILIES["llama"][0])


def convert(source, output, precision="fp32", **flags):
    flags = {"target": "genai", "data": TEXT, "samples": 8, "max_length": 16, "force": True} | flags
    result = onnxq.convert(source, precision=precision, **flags)
    result.save(output)
    return result


def shares_cache(folder):
    settings = json.loads((folder / "genai_config.json").read_text())
    return settings["search"]["past_present_share_buffer"]


def assert_alike_in_genai(first, second):
    output_of(
        python_of("genai"), "-I", Path(__file__).with_name("steps_in_genai.py"), first, second
    )
    expected, actual = (np.load(f"{folder}.npz") for folder in (first, second))
    for case, logits in expected.items():
        assert np.isfinite(logits).all()
        np.testing.assert_allclose(actual[case], logits, rtol=0, atol=1e-3, err_msg=case)


@pytest.mark.hub
@pytest.mark.parametrize("family", FAMILIES)
def test_a_shared_cache_gives_the_originals_logits(family, llama, tmp_path):
    sizes, rotations = FAMILIES[family]
    source = llama if family == "llama" else export(tmp_path, family, sizes)
    result = convert(source, tmp_path / "out")
    counts = Counter(node.op_type for node in result.model.graph.node)
    assert (counts["GroupQueryAttention"], counts["RotaryEmbedding"]) == (2, rotations)
    assert counts["SkipSimplifiedLayerNormalization"] == 4 * (family not in LAYER_NORMED)
    assert shares_cache(tmp_path / "out") and not shares_cache(source)
    assert_alike_in_genai(source, tmp_path / "out")


@pytest.mark.hub
def test_the_other_commands_take_a_result_of_mixed_precision(llama, tmp_path):
    out, plan, flags = tmp_path / "out", tmp_path / "plan.json", {"skip": "MatMul_1", "loss": "mse"}
    result = convert(llama, out, "int4_weight", save_plan=plan, centering=False, **flags)
    layers = [node for node in result.model.graph.node if node.op_type == "GroupQueryAttention"]
    assert [bool(node.input[1]) for node in layers] == [True, False]
    assert "SkipSimplifiedLayerNormalization" in {x.op_type for x in result.model.graph.node}
    assert not onnxq.inspect(out, target="genai").problems

    onnxq.convert(llama, plan=plan, data=TEXT, force=True).save(tmp_path / "again")
    for name in ("model.onnx", "genai_config.json"):
        assert (tmp_path / "again" / name).read_bytes() == (out / name).read_bytes()

    convert(llama, tmp_path / "cpu", "int4_weight", target="cpu", centering=False, **flags)
    own, plain = (onnxq.compare(llama, x, data=TEXT[:8]) for x in (out, tmp_path / "cpu"))
    assert not own.unmatched and not own.unmatched_converted
    assert [x.name for x in own.layers] == [x.name for x in plain.layers]
    assert own.kl == pytest.approx(plain.kl, rel=0.02)
    output_of(python_of("genai"), "-I", Path(__file__).with_name("steps_in_genai.py"), out)


@pytest.mark.hub
def test_a_folder_that_optimum_wrote_stays_right_and_says_why(llama, tmp_path):
    exporter = python_of("optimum"), "-m", "optimum.exporters.onnx"
    saved, task = (
        shutil.copytree(llama.with_name("saved"), tmp_path / "s"),
        "text-generation-with-past",
    )
    shutil.copy(llama / "tokenizer_config.json", saved)
    output_of(*exporter, "-m", saved, "--task", task, tmp_path / "optimum")
    result = convert(tmp_path / "optimum", tmp_path / "out")
    assert any("will copy the cache" in x and "into a Concat" in x for x in result.warnings)
    assert not shares_cache(tmp_path / "out")
    assert_alike_in_genai(llama, tmp_path / "out")


@pytest.mark.hub
def test_a_folder_that_the_builder_wrote_keeps_its_settings(llama, tmp_path):
    builder = python_of("genai"), "-m", "onnxruntime_genai.models.builder"
    places = "-i", llama.with_name("saved"), "-o", tmp_path / "built", "-c", tmp_path / "cache"
    output_of(*builder, *places, "-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false")
    shutil.copy(llama / "tokenizer.json", tmp_path / "built")
    result = convert(tmp_path / "built", tmp_path / "out")
    before, after = (x / "genai_config.json" for x in (tmp_path / "built", tmp_path / "out"))
    assert json.loads(before.read_text()) == json.loads(after.read_text())
    assert shares_cache(tmp_path / "out") and not any("copy" in x for x in result.warnings)
    assert_alike_in_genai(tmp_path / "built", tmp_path / "out")


@pytest.mark.hub
def test_one_command_takes_a_checkpoint_to_a_folder_that_generates(llama, tmp_path):
    convert(f"hf:{llama.with_name('saved')}", out := tmp_path / "out")
    assert (out / "onnx/model.onnx").exists() and shares_cache(out)
    assert_alike_in_genai(llama, out)


def test_a_decoder_without_a_mask_keeps_its_attention(tmp_path):
    result = convert(save_language_model(tmp_path / "lm"), tmp_path / "out")
    assert "GroupQueryAttention" not in {node.op_type for node in result.model.graph.node}
    assert any("no attention_mask" in warning for warning in result.warnings)
    assert not shares_cache(tmp_path / "out")
    [problem] = onnxq.inspect(tmp_path / "out", target="genai").problems
    assert problem.severity == "slow" and "no attention_mask" in problem.message


def test_what_the_runtime_cannot_load_is_refused_before_any_work(tmp_path):
    onnx.save(plain_network()[0], tmp_path / "net.onnx")
    endless = save_language_model(tmp_path / "endless")
    (endless / "config.json").write_text("{}")
    for source, reason in {
        tmp_path / "net.onnx": "no decoder with a key/value cache",
        save_language_model(tmp_path / "lm") / "model.onnx": "a single file",
        save_encoder_decoder(tmp_path / "t5", takes_sound=False): "an encoder-decoder",
        endless: "no eos_token_id",
    }.items():
        with pytest.raises(onnxq.OnnxqError, match=f"cannot load .*{reason}.*--target cpu"):
            onnxq.convert(source, target="genai", data=tmp_path / "never read.txt")
    assert onnxq.inspect(tmp_path / "net.onnx", target="genai").is_refused


@pytest.mark.hub
@pytest.mark.hosts
def test_the_runtime_itself_gives_the_verdict_the_words_and_the_speed(llama, tmp_path):
    evidence = convert(llama, tmp_path / "out", "int4_weight").evidence
    assert (evidence.verified_with.runtime, evidence.verified_with.emulated) == (
        "onnxruntime-genai",
        False,
    )
    assert evidence.decode_tokens_per_second > 0 < evidence.original_latency_ms
    own, plain = (
        onnxq.compare(llama, tmp_path / "out", data=TEXT[:8], provider=x) for x in (None, "CPU")
    )
    assert own.verified_with.runtime != plain.verified_with.runtime
    assert own.kl == pytest.approx(plain.kl, rel=1e-3)
    assert own.texts and own.texts == plain.texts
