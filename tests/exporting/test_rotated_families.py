"""Rotation finds its streams in what a real exporter writes, and changes no answer."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import run
from fixtures.rotation import SCHEME, rotated_draft

import onnxq
from onnxq.conversion.preparation.prepare import prepare
from onnxq.runtime.named import named_copy
from onnxq.runtime.session import Runtime

pytestmark = pytest.mark.hub

TOKENS = {"vocab_size": 96, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE = SIZES | {"intermediate_size": 512}
GROUPED = WIDE | {"num_key_value_heads": 1, "head_dim": 16}
T5 = SIZES | {"d_kv": 16, "d_ff": 512, "num_decoder_layers": 2, "decoder_start_token_id": 0}
FAMILIES = {
    "qwen3": ("CausalLM", GROUPED | {"tie_word_embeddings": True}, True),
    "gemma": ("CausalLM", GROUPED, True),
    "gemma2": ("CausalLM", GROUPED, False),  # A norm follows each branch.
    "gpt2": ("CausalLM", SIZES | {"n_inner": 512}, True),
    "gpt_neox": ("CausalLM", WIDE, True),
    "t5": ("Seq2SeqLM", T5, True),
}


def feed_for(model):
    rng, feed = np.random.default_rng(0), {}
    for value in model.graph.inputs:
        sizes = [x if isinstance(x, int) else 3 * (1 + str(x).count("+")) for x in value.shape]
        low = int("mask" in value.name)
        values = rng.integers(low, 2 if low else 9, sizes)
        is_float = value.dtype.is_floating_point()
        feed[value.name] = (rng.normal(size=sizes) if is_float else values).astype(
            value.dtype.numpy()
        )
    return feed


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_answers_as_before(family, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    head, sizes, is_rotated = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TOKENS | sizes)
    module = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    for vector in (x for x in module.parameters() if x.ndim == 1):
        vector.data += torch.randn_like(vector) / 4  # Gains start at one, and biases at zero.
    module.save_pretrained(tmp_path / "saved")
    onnxq.export(f"hf:{tmp_path / 'saved'}", cache=True).save(tmp_path / "float")
    paths = list((tmp_path / "float").rglob("*.onnx"))
    assert paths
    for original in map(ir.load, paths):
        named = named_copy(original, family)
        draft = rotated_draft(
            prepare(named, SCHEME.opset, Runtime(), family, SCHEME.precision).model
        )
        assert bool(draft.plan.rotations) == is_rotated
        feed = feed_for(original)
        for actual, expected in zip(run(draft.model, feed), run(original, feed), strict=True):
            np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max(initial=0))
