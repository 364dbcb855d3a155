"""int8 weights must not overflow the 16-bit sums of x86 CPUs without VNNI."""

import numpy as np
import onnx
import pytest
from graphs.judging import normal_feeds, parsed, session

import onnxq

# The node, the shapes of its input and weight, and the weight's axes in the kernel's order.
LAYERS = {
    "matmul": ("MatMul(x, w)", (1, 4, 33), (33, 8), (1, 0)),
    "gemm": ("Gemm <transB = 1> (x, w)", (4, 32), (8, 32), (0, 1)),
    "batched": ("MatMul(x, w)", (3, 4, 15), (3, 15, 8), (0, 2, 1)),
    "conv": ("Conv(x, w)", (1, 8, 6, 6), (16, 8, 3, 3), (0, 2, 3, 1)),
    "odd_channels": ("Conv(x, w)", (1, 3, 6, 6), (8, 3, 3, 3), (0, 2, 3, 1)),
    "grouped": ("Conv <group = 2> (x, w)", (1, 6, 9), (8, 3, 3), (0, 2, 1)),
    "depthwise": ("Conv <group = 16> (x, w)", (1, 16, 6, 6), (16, 1, 3, 3), None),
}


@pytest.mark.parametrize("gptq", [True, False])
@pytest.mark.parametrize("layer", LAYERS)
def test_no_pair_of_products_overflows(layer, gptq):
    node, inputs, shape, order = LAYERS[layer]
    unknown = ",".join("?" * len(inputs))
    text = f"g (float{list(inputs)} x) => (float[{unknown}] y) {{ y = {node} }}"
    weight = np.random.default_rng(2).uniform(-1, 1, shape).astype(np.float32)
    # Inputs near the top of their range make the largest products.
    feeds = [{"x": feed["x"] + 20} for feed in normal_feeds(x=inputs)]
    flags = {"precision": "int8", "full_integer": True, "gptq": gptq}
    model = onnxq.convert(parsed(text, w=weight), data=feeds, **flags).model

    stored = map(onnx.numpy_helper.to_array, model.graph.initializer)
    [points] = [array.astype(int) for array in stored if array.shape == shape]
    assert np.abs(points).max() > 64
    if order:
        rows = points.transpose(order)
        rows = rows.reshape(-1, rows.shape[-1]) if "MatMul" in node else rows.reshape(len(rows), -1)
        assert np.abs(rows[:, 0:-1:2] + rows[:, 1::2]).max() * 255 < 2**15
    [fused], [plain] = (session(model, optimize).run(None, feeds[0]) for optimize in (True, False))
    np.testing.assert_allclose(fused, plain, atol=np.ptp(plain) / 100)
