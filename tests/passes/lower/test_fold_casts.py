import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.tensorrt.fold_casts import FoldCasts

ROUND = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Cast<to=10>(d)"
FILL = "n = Shape(x) f = ConstantOfShape<value = float[1] {%s}>(n) y = Cast<to=10>(f)"


def graph(nodes, outputs="y", opset=21, s=0.25):
    return build(f"(float[8] x) => ({outputs}) {{{nodes}}}", opset, s=s, z=np.int8(0))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (graph(ROUND), "QuantizeLinear DequantizeLinear"),
        (graph(ROUND, "y, d"), "QuantizeLinear DequantizeLinear DequantizeLinear"),
        (graph(FILL % 0.5), "Shape ConstantOfShape"),
    ],
)
def test_the_maker_writes_the_type_itself(model, expected):
    check(FoldCasts(), model, expected, tolerance=0)


@pytest.mark.parametrize(
    "model", [graph(ROUND, s=0.1), graph(ROUND, opset=17), graph(FILL % -1e9), graph(FILL % 0.1)]
)
def test_leaves_numbers_and_opsets_that_have_no_float16(model):
    check_untouched(FoldCasts(), model)
