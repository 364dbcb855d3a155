import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.quantize.narrow_constants import NarrowConstants

POINTS = np.arange(-6, 6, dtype=np.int8).reshape(3, 4)
SCALE = np.array([0.5, 0.25, 2.0], np.float32)
FITTED = FittedWeight(POINTS, SCALE, np.zeros(3, np.int8), 0)


def graph(kind="float", dtype=np.float32):
    text = f"({kind}[3,4] x, bool c) => (y) {{h = {branch('t = Mul(x, w)')} y = Add(h, w)}}"
    model = build(text, w=(3, 4))
    weight = model.graph.initializers["w"]
    weight.const_value = ir.tensor((POINTS * SCALE[:, None]).astype(dtype), name="w")
    weight.dtype = model.graph.outputs[0].dtype = weight.const_value.dtype
    return model


@pytest.mark.parametrize(
    ("form", "restoring", "stored"),
    [(FITTED, "DequantizeLinear", "INT8"), (ir.DataType.FLOAT16, "Cast", "FLOAT16")],
)
def test_every_reader_gets_the_one_restored_constant(form, restoring, stored):
    model = graph()
    check(NarrowConstants({"w": form}), model, f"{restoring} If Mul Neg Add", tolerance=0)
    matrices = [x for x in model.graph.initializers.values() if x.shape == (3, 4)]
    assert [x.dtype.name for x in matrices] == [stored]


def test_a_float16_constant_gets_its_type_back():
    model = graph("float16", np.float16)
    check(NarrowConstants({"w": FITTED}), model, "DequantizeLinear Cast If Mul Neg Add")


def test_leaves_constants_that_are_not_named():
    check_untouched(NarrowConstants({"other": FITTED}), graph())
