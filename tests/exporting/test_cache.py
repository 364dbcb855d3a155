"""`export --cache` on tiny random models of several families, with no download."""

import json
from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest
from click.testing import CliRunner

import onnxq
from onnxq.cli.main import cli

pytestmark = pytest.mark.hub

WORDS = 96
TOKENS = {"vocab_size": WORDS, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SIZES | {"num_key_value_heads": 2, "intermediate_size": 48, "initializer_range": 0.2}
WHISPER = SIZES | {
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "max_source_positions": 10,
    "decoder_start_token_id": 1,
    "init_std": 0.2,
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def saved(torch, tmp_path):
    """Return a function that saves a model of a family, and returns it with its source."""
    import transformers

    def save(family, head="CausalLM", dtype=torch.float32, **sizes):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **TOKENS | sizes)
        builder = getattr(transformers, f"AutoModelFor{head}")
        module = builder.from_config(config, attn_implementation="eager").to(dtype)
        module.save_pretrained(tmp_path / "saved")
        return module.float().eval(), f"hf:{tmp_path / 'saved'}"

    return save


def command(source, output, *flags):
    result = CliRunner().invoke(cli, ["export", source, "--cache", "-o", str(output), *flags])
    assert result.exit_code == 0, result.output
    return result


def save_tokenizer(folder):
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(WORDS)}, unk_token="w0")
    backend = tokenizers.Tokenizer(words)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)


def logits_by_step(path, tokens, **context):
    """Feed a prompt of 9 and then single tokens, as a runtime that knows only the layout would."""
    session = ort.InferenceSession(path)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    past = {
        name: np.zeros((len(tokens), shape[1], 0, shape[3]), np.float32)
        for name, shape in shapes.items()
        if name.startswith("past_key_values.")
    }
    steps, start = [], 0
    for end in range(9, tokens.shape[1] + 1):
        feed = context | {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones_like(tokens[:, :end]),
            "position_ids": np.tile(np.arange(start, end), (len(tokens), 1)),
            "use_cache_branch": np.array([start > 0]),
        }
        logits, *presents = session.run(
            None, {k: x for k, x in (feed | past).items() if k in shapes}
        )
        past = {k: x if x.size else past[k] for k, x in zip(past, presents, strict=True)}
        steps.append(logits)
        start = end
    return np.concatenate(steps, axis=1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=0, atol=2e-4)


def assert_stored_once(path):
    tensors = [x.const_value for g in ir.load(path).graphs() for x in g.initializers.values()]
    matrices = [np.sort(x.numpy(), axis=None).tobytes() for x in tensors if len(x.shape) == 2]
    assert len(set(matrices)) == len(matrices)


PROMPTS = np.random.default_rng(1).integers(3, WORDS, (4, 14))
FUSED = {"Attention": 2, "Softmax": 0, "Gemm": 0}
ROTARY = FUSED | {"RotaryEmbedding": 4}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.5] * 4, "long_factor": [2.0] * 4}
FAMILIES = {
    # The one Transpose is that of the tied table.
    "llama": (GROUPED | {"tie_word_embeddings": True}, ROTARY | {"Transpose": 1, "Cos": 1}),
    "gpt2": (SIZES, FUSED | {"Transpose": 1, "Gelu": 2}),
    "gemma3_text": (
        GROUPED | {"head_dim": 16, "sliding_window": 4},
        ROTARY | {"Transpose": 1, "RMSNormalization": 13},
    ),
    "phi3": (
        GROUPED | {"max_position_embeddings": 8192, "rope_parameters": LONG_ROPE},
        ROTARY | {"Transpose": 0},
    ),
    # Its code has no attention interface, and it takes no positions.
    "bloom": (SIZES, {"Attention": 0, "Softmax": 2}),
    # Its sinks are beyond the operator, and it has experts.
    "gpt_oss": (
        GROUPED | {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
        {"Attention": 0},
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_decoder_steps_as_torch_does(torch, saved, tmp_path, family):
    sizes, operators = FAMILIES[family]
    module, source = saved(family, **sizes)
    result = onnxq.export(source, cache=True)
    result.save(tmp_path / "lm")

    path = tmp_path / "lm" / "model.onnx"
    assert_close(logits_by_step(path, PROMPTS), module(torch.tensor(PROMPTS)).logits)
    assert_stored_once(path)
    counts = Counter(node.op_type for node in result.model.graph.node)
    assert {name: counts[name] for name in operators} == operators
    assert {node.domain for node in result.model.graph.node} == {""}


def test_the_command_writes_a_whole_folder(torch, saved, tmp_path):
    _, source = saved("llama", dtype=torch.bfloat16, **GROUPED)
    save_tokenizer(tmp_path / "saved")
    report = json.loads(command(source, f"{tmp_path}/lm/", "--json").stdout)

    files = {file.name: file for file in (tmp_path / "lm").iterdir()}
    settings = ["config", "genai_config", "generation_config", "tokenizer", "tokenizer_config"]
    assert report["files"] == [f"{name}.json" for name in settings]
    assert set(files) == {"model.onnx", ".onnxq.json", *report["files"]}
    assert report["size_bytes"] == sum(file.stat().st_size for file in files.values())
    assert (report["task"], report["check"]["cached_steps"]) == ("language-model", 4)
    assert report["inputs"][3] == {
        "name": "past_key_values.0.key",
        "type": "float32",
        "shape": ["batch_size", 2, "past_sequence_length", 8],
    }
    assert json.loads(files["config.json"].read_text())["dtype"] == "float32"
    tokenizer = json.loads(files["tokenizer_config.json"].read_text())
    assert tokenizer["tokenizer_class"] == "PreTrainedTokenizerFast"
    names = [node.name for node in ir.load(files["model.onnx"]).graph]
    assert "/model/layers/1/self_attn/Attention" in names
    assert len(set(names)) == len(names)


def test_whisper(torch, saved, tmp_path):
    import transformers

    module, source = saved("whisper", "SpeechSeq2Seq", **WHISPER)
    transformers.WhisperFeatureExtractor().save_pretrained(tmp_path / "saved")
    summary = command(source, folder := tmp_path / "whisper")
    assert "past_key_values.*.encoder.*: float32 [batch_size, 4," in summary.stdout
    assert "has no tokenizer to store" in summary.stderr
    assert (folder / "preprocessor_config.json").is_file()

    sound = np.random.default_rng(0).standard_normal((4, 80, 20), np.float32)
    (states,) = ort.InferenceSession(folder / "encoder_model.onnx").run(
        None, {"input_features": sound}
    )
    path = folder / "decoder_model_merged.onnx"
    expected = module(torch.tensor(sound), decoder_input_ids=torch.tensor(PROMPTS)).logits
    assert_close(logits_by_step(path, PROMPTS, encoder_hidden_states=states), expected)
    assert_stored_once(path)


def test_t5_heeds_the_padding_of_its_source(torch, saved, tmp_path):
    module, source = saved("t5", "Seq2SeqLM", d_kv=8, d_ff=48, decoder_start_token_id=0, **SIZES)
    onnxq.export(source, cache=True).save(folder := tmp_path / "t5")

    mask = (np.arange(14) < np.array([[14], [3], [9], [1]])).astype(np.int64)
    feed = {"input_ids": PROMPTS, "attention_mask": mask}
    (states,) = ort.InferenceSession(folder / "encoder_model.onnx").run(None, feed)
    context = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    actual = logits_by_step(folder / "decoder_model_merged.onnx", PROMPTS, **context)
    tokens = torch.tensor(PROMPTS)
    assert_close(actual, module(tokens, torch.tensor(mask), decoder_input_ids=tokens).logits)


@pytest.mark.parametrize(
    ("family", "head", "message"),
    [
        ("mamba", "CausalLM", "is not a key and a value for each layer"),
        ("bert", "SequenceClassification", "does not generate text"),
    ],
)
def test_a_model_with_no_key_value_cache_is_refused(saved, family, head, message):
    _, source = saved(family, head, **SIZES)
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.export(source, cache=True)


def test_a_graph_that_is_wrong_only_on_cached_steps_is_refused(saved, monkeypatch):
    module, source = saved("llama", **GROUPED | {"num_hidden_layers": 1})
    norm = type(module.model.norm)
    forward = norm.forward
    # Tracing records only the branch for several tokens.
    monkeypatch.setattr(
        norm, "forward", lambda self, x: forward(self, x) * (2 if x.shape[1] == 1 else 1)
    )
    with pytest.raises(onnxq.OnnxqError, match=r"cached step 1, in a batch of 3: it has an SQNR"):
        onnxq.export(source, cache=True)
