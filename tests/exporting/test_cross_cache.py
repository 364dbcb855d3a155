"""A decoder gains its cross-attention cache, whatever form its attention has."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures.passes import build, check_untouched, feeds, run

from onnxq.exporting.generative.cross_cache import CacheCrossAttention

FUSED = "mixed = Attention(q, keys, values)"
PLAIN = """turned = Transpose<perm=[0,1,3,2]>(keys)  scores = MatMul(q, turned)
    shares = Softmax(scores)  mixed = MatMul(shares, values)"""


def decoder(attention, part="encoder"):
    text = f"""(float[2,2,1,4] q, float[2,2,5,4] states) => (logits, keys, values) {{
        keys = MatMul(states, wk)  values = MatMul(states, wv)
        {attention}  logits = MatMul(mixed, wo) }}"""
    model = build(text, opset=23, wk=(4, 4), wv=(4, 4), wo=(4, 4))
    for value, kind in zip(model.graph.outputs[1:], ("key", "value"), strict=True):
        value.name = f"present.0.{part}.{kind}"
    return model


@pytest.mark.parametrize("attention", [FUSED, PLAIN], ids=["fused", "plain"])
def test_a_cached_step_reads_the_past_and_not_the_encoder(attention):
    model = decoder(attention)
    feed = feeds(model)[0]
    logits, keys, values = expected = run(model, feed)
    CacheCrossAttention()(model)
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert [node.op_type for node in model.graph] == ["If", "MatMul"]
    names = [name for graph in model.graphs() for name in graph.initializers]
    assert sorted(name for name in names if name.startswith("w")) == ["wk", "wo", "wv"]

    def step(is_cached, keys, values, **changes):
        past = {"past_key_values.0.encoder.key": keys, "past_key_values.0.encoder.value": values}
        return run(model, feed | past | changes | {"use_cache_branch": np.array([is_cached])})

    for got, want in zip(step(False, keys[:, :, :0], values[:, :, :0]), expected, strict=True):
        np.testing.assert_array_equal(got, want)
    cached, *presents = step(True, keys, values, states=feed["states"] * 0)
    np.testing.assert_array_equal(cached, logits)
    assert [array.shape for array in presents] == [(2, 2, 0, 4)] * 2


def test_leaves_a_model_with_no_cross_attention():
    check_untouched(CacheCrossAttention(), decoder(FUSED, part="decoder"))
