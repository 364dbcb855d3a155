from fixtures.passes import build, check

from onnxq.passes.core.graph import is_float32
from onnxq.targets.qnn.passes.cast_exponents import CastExponents


def test_an_integer_exponent_becomes_a_float():
    model = build("(float[8] x) => (float[8] y) {y = Pow(x, three)}", three=3)
    check(CastExponents(), model, "Pow")
    assert is_float32(model.graph[0].inputs[1])
