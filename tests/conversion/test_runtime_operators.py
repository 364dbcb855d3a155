"""ONNX Runtime's own operators in a 16-bit float, in graphs that state no inner types."""

import numpy as np
import onnx_ir as ir
import pytest
from graphs.judging import MIN_SQNR_DB, check_conversion, normal_feeds, parsed, worst_sqnr

import onnxq
from onnxq.conversion.refining import half
from onnxq.passes.core.protos import infer_types

_GROUPED = "GroupQueryAttention<num_heads=2, kv_num_heads=2>(h, h, h, , , last, length)"
NODES = {
    "GroupQueryAttention": f"a, keys, values = com.microsoft.{_GROUPED}",
    "MultiHeadAttention": "a = com.microsoft.MultiHeadAttention<num_heads=2>(h, h, h)",
    "RotaryEmbedding": "a = com.microsoft.RotaryEmbedding(h, places, waves, waves)",
    "SimplifiedLayerNormalization": "a = SimplifiedLayerNormalization(h, gain)",
    "SkipLayerNormalization": "a, mean = com.microsoft.SkipLayerNormalization(h, x, gain)",
    "SkipSimplifiedLayerNormalization": (
        "a = com.microsoft.SkipSimplifiedLayerNormalization(h, x, gain)"
    ),
}


def block(op):
    text = f"""g (float[1,4,32] x) => (float[1,4,32] y) {{
        g = MatMul(x, v) h = com.microsoft.FastGelu(g) {NODES[op]} t = Tanh(a) y = MatMul(t, w)}}"""
    sizes = {"last": np.int32([3]), "length": np.array(4, np.int32), "places": np.arange(4)[None]}
    model = parsed(text, v=(32, 32), w=(32, 32), gain=(32,), waves=(4, 8), **sizes)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, normal_feeds(x=(1, 4, 32))


def types_read(conversion):
    infer_types(model := ir.from_proto(conversion.model))
    return {x.op_type: x.inputs[0].dtype.name for x in model.graph if x.op_type != "Cast"}


@pytest.mark.parametrize("op", NODES)
def test_each_takes_float16_with_no_cast_around_it(op):
    model, feeds = block(op)
    result = onnxq.convert(model, precision="fp16", data=feeds[:-4])
    assert worst_sqnr(model, result.model, feeds[-4:]) > MIN_SQNR_DB["fp16"]
    assert types_read(result) == dict.fromkeys(("MatMul", "FastGelu", op, "Tanh"), "FLOAT16")
    assert [node.op_type for node in result.model.graph.node].count("Cast") == 2


def test_attention_takes_bfloat16():
    result = check_conversion(*block("GroupQueryAttention"), "bf16")
    assert set(types_read(result).values()) == {"BFLOAT16"}


def test_attention_keeps_float16_where_only_the_layers_do(monkeypatch):
    monkeypatch.setattr(half, "_WORTHWHILE_DB", -np.inf)
    monkeypatch.setattr(half, "_SOUND_FP16_DB", np.inf)
    types = types_read(check_conversion(*block("GroupQueryAttention"), "fp16"))
    assert (types["GroupQueryAttention"], types["Tanh"]) == ("FLOAT16", "FLOAT")
