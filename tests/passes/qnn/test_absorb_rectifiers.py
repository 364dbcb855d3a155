import numpy as np
import pytest
from fixtures.passes import build, check

from onnxq.targets.qnn.passes.absorb_rectifiers import AbsorbRectifiers

ROUNDING = "QuantizeLinear DequantizeLinear"


@pytest.mark.parametrize(
    ("rectifier", "top", "zero_point", "ops"),
    [
        ("Relu(m)", 9.0, 0, f"Mul {ROUNDING}"),
        ("Clip(m, zero, two)", 2.0, 0, f"Mul {ROUNDING}"),
        ("Clip(m, zero, two)", 3.0, 0, f"Mul {ROUNDING} {ROUNDING}"),
        ("Relu(m)", 9.0, 40, f"Mul {ROUNDING} {ROUNDING}"),
    ],
)
def test_rounding_clips_as_the_rectifier_did(rectifier, top, zero_point, ops):
    text = f"""(float[64] x) => (float[64] y) {{
        m = Mul(x, two)  r = {rectifier}  q = QuantizeLinear(r, s, z)  y = DequantizeLinear(q, s, z)
    }}"""
    model = build(text, two=2.0, zero=0.0, s=top / 255, z=np.uint8(zero_point))
    check(AbsorbRectifiers(), model, ops, tolerance=0.01 if ops.count("Dequ") > 1 else 1e-5)
