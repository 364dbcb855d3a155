"""The original gets the layers that a conversion made of its nodes, so that each has its pair."""

import numpy as np
import pytest
from graphs.judging import normal_feeds, parsed

import onnxq

FEEDS = normal_feeds(8, x=(2, 32, 32))


@pytest.mark.parametrize(
    ("nodes", "stored", "layers"),
    [
        ('v = Reshape(w, square) y = Einsum<equation="btd,ed->bte">(x, v)', (1024,), 1),
        ("v = Transpose(w) y = MatMul(v, x)", (32, 32), 1),
        ("y = com.microsoft.Attention<num_heads=2>(x, w, b)", (32, 96), 3),
        ("v = Transpose(w) y = com.microsoft.Attention<num_heads=2>(x, v, b)", (96, 32), 3),
    ],
)
def test_compare_measures_every_layer_of_the_plan(nodes, stored, layers):
    text = f"g (float[2,32,32] x) => (float[2,32,32] y) {{{nodes}}}"
    model = parsed(text, w=stored, b=(96,), square=np.array([32, 32]))
    model.opset_import.add(domain="com.microsoft", version=1)
    result = onnxq.convert(model, precision="int8_weight")
    comparison = onnxq.compare(model, result.model, data=FEEDS)
    assert len(comparison.layers) == layers
    assert [x.alias for x in comparison.layers] == [x.alias for x in result.plan.layers.values()]
    assert 30 < comparison.layers[0].isolated.rank < 60
