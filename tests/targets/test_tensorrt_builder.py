"""NVIDIA's builder has the last word on onnxq's files, and on what `inspect` forecasts for them."""

import sys
from importlib import import_module

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures import tensorrt
from fixtures.digits import sqnr_db
from fixtures.passes import ops
from graphs.judging import parsed, session
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

import onnxq

PRECISIONS = ("fp16", "int8", "fp8", "nvfp4", "int4_weight")
# TensorRT's documents list the operator, and only its sibling lacks it.
ONLY_RTX_REFUSES = {"non_max_suppression"}


@pytest.fixture(scope="module", params=["hard_graphs", "field_graphs"])
def cases(shared, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shared / "hard_graphs")
        patch.setattr(sys, "dont_write_bytecode", True)
        return import_module(request.param).CASES


@pytest.mark.sweep
def test_the_forecast_is_what_the_builder_says(cases):
    """Each graph as it is, in int8, and in one other precision by turns."""
    misses, others = {}, [name for name in PRECISIONS if name != "int8"]
    for turn, (name, make) in enumerate(cases.items()):
        case, flags = make(), {"target": "tensorrt", "gptq": False}
        models = {"original": case.model}
        for precision in ("int8", others[turn % len(others)]):
            # ONNX Runtime has no RandomUniformLike at the opset that nvfp4 needs.
            taken = "fp8" if (name, precision) == ("random_like", "nvfp4") else precision
            models[taken] = onnxq.convert(
                case.model, precision=taken, data=case.feeds, **flags
            ).model
        answers = {kind: tensorrt.build(model, case.feeds[-1]) for kind, model in models.items()}
        for kind, answer in answers.items():
            foreseen = onnxq.inspect(models[kind], target="tensorrt").is_refused
            is_refused = isinstance(answer, str)
            is_newly_refused = is_refused and not isinstance(answers["original"], str)
            if is_newly_refused or is_refused != (foreseen or name in ONLY_RTX_REFUSES):
                misses[name, kind] = answer
    assert cases and not misses


def decoder():
    """A layer as `export --cache` writes it: grouped heads, rotation, a mask and a cache."""
    text = """g (
        int64[B,T] ids, float[B,T,8] cos, float[B,T,8] sin, float[B,1,T,S] mask,
        float[B,2,P,16] past_key, float[B,2,P,16] past_value
    ) => (float[B,T,256] logits, float[B,2,S,16] key, float[B,2,S,16] value) {
        x = Gather(table, ids)  n = RMSNormalization(x, gain)
        q = MatMul(n, query_w)  k = MatMul(n, key_w)  v = MatMul(n, value_w)
        rq = RotaryEmbedding <num_heads = 4> (q, cos, sin)
        rk = RotaryEmbedding <num_heads = 2> (k, cos, sin)
        a, key, value = Attention <q_num_heads = 4, kv_num_heads = 2, scale = 0.02> (
            rq, rk, v, mask, past_key, past_value)
        o = MatMul(a, out_w)  h = Add(x, o)  head = Transpose(table)  logits = MatMul(h, head)
    }"""
    weights = {"query_w": (64, 64), "key_w": (64, 32), "value_w": (64, 32), "out_w": (64, 64)}
    model = parsed(text, 23, table=(256, 64), gain=np.ones(64, np.float32), **weights)
    rng, angles = np.random.default_rng(0), np.arange(3, 9)[None, :, None] * 0.5 ** np.arange(8)
    fixed = {"cos": np.cos(angles), "sin": np.sin(angles)}
    fixed["mask"] = np.triu(np.full((1, 1, 6, 9), np.finfo(np.float32).min), 4)

    def feed():
        floats = fixed | {f"past_{x}": rng.normal(size=(1, 2, 3, 16)) for x in ("key", "value")}
        return {"ids": rng.integers(0, 256, (1, 6))} | {
            k: x.astype("f4") for k, x in floats.items()
        }

    return model, [feed() for _ in range(17)]


def test_a_decoders_attention_is_refused_with_advice_that_works():
    model, feeds = decoder()
    problems = onnxq.inspect(model, target="tensorrt").problems
    assert "Attention" in tensorrt.build(model, feeds[0])
    assert problems and all("--precision fp32 --target tensorrt" in x.message for x in problems)
    mended = onnxq.convert(model, precision="fp32", target="tensorrt", data=feeds[:-1]).model
    tensorrt.assert_builds(mended, feeds[0])
    for pair in zip(*(session(x).run(None, feeds[-1]) for x in (model, mended)), strict=True):
        assert np.array_equal(*pair) or sqnr_db(*pair) > 100


@pytest.mark.sweep
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_decoder_is_built(precision):
    model, feeds = decoder()
    result = onnxq.convert(model, precision=precision, target="tensorrt", data=feeds)
    assert not onnxq.inspect(result.model, target="tensorrt").is_refused
    assert precision in {layer.precision for layer in result.plan.layers.values()}
    tensorrt.assert_builds(result.model, feeds[0])


def test_an_attention_that_tensorrt_takes_stays_whole():
    text = "g (T q, T k, T v) => (T y) { y = Attention(q, k, v) }".replace("T", "float[1,2,8,16]")
    result = onnxq.convert(parsed(text, 23), precision="fp16", target="tensorrt")
    assert "Attention" in ops(ir.from_proto(result.model))
    tensorrt.assert_builds(result.model)


@pytest.mark.hub
def test_an_exported_decoder_is_built(tmp_path):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 96, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "saved")
    words = Tokenizer(WordLevel({f"w{n}": n for n in range(96)}, unk_token="w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "saved")
    onnxq.export(f"hf:{tmp_path / 'saved'}", cache=True).save(tmp_path / "float")
    assert onnxq.inspect(tmp_path / "float", target="tensorrt").is_refused
    result = onnxq.convert(tmp_path / "float", precision="fp16", target="tensorrt")
    result.save(tmp_path / "half")
    assert not onnxq.inspect(tmp_path / "half", target="tensorrt").is_refused
    model = onnx.load(tmp_path / "half/model.onnx")
    sizes = {"input_ids": (1, 4), "position_ids": (1, 4), "attention_mask": (1, 7)}
    feed = {x.name: np.empty(sizes.get(x.name, (1, 2, 3, 16))) for x in model.graph.input}
    tensorrt.assert_builds(model, feed)
