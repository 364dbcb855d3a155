import numpy as np
from fixtures.passes import build, check, check_untouched

from onnxq.passes.core.graph import array_of
from onnxq.targets.qnn.passes.round_multipliers import RoundMultipliers

BEFORE, AFTER = np.float32(1.3e-4), np.float32(4.7e-4)


def layer(zero_point):
    text = """(float[3,4] x) => (float[3,5] y) {
        p = QuantizeLinear(x, before, z)  a = DequantizeLinear(p, before, z)
        b = DequantizeLinear <axis = 1> (w, scales)  m = MatMul(a, b)
        q = QuantizeLinear(m, after, z)  y = DequantizeLinear(q, after, z)
    }"""
    rng = np.random.default_rng(0)
    weight = {"w": rng.integers(-127, 128, (4, 5), np.int8), "scales": rng.uniform(1e-3, 1e-2, 5)}
    return build(text, before=BEFORE, after=AFTER, z=zero_point, **weight)


def test_each_multiplier_becomes_a_float16_number():
    model = layer(np.uint16(30000))
    ops = "QuantizeLinear DequantizeLinear DequantizeLinear MatMul QuantizeLinear DequantizeLinear"
    check(RoundMultipliers(), model, ops, tolerance=1e-3)
    multipliers = array_of(model.graph[2].inputs[1]).astype(float) * BEFORE / AFTER
    np.testing.assert_allclose(multipliers, multipliers.astype(np.float16).astype(float), 2e-7)


def test_an_8_bit_layer_stays():
    check_untouched(RoundMultipliers(), layer(np.uint8(100)))
