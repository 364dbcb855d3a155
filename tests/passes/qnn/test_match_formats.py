import numpy as np
from fixtures.passes import build, check, check_untouched

from onnxq.passes.core.plan import Plan
from onnxq.targets.qnn.passes.match_formats import MatchFormats

ROUNDING = "QuantizeLinear DequantizeLinear"


def graph(op_type):
    text = f"""(float[4,4] x) => (float[4,4] y) {{
        p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)  b = DequantizeLinear(w, s, z)
        m = {op_type}(a, {"a" if op_type == "MatMul" else "b"})
        q = QuantizeLinear(m, s, z)  y = DequantizeLinear(q, s, z)
    }}"""
    return build(text, s=0.05, z=np.uint8(100), w=np.arange(90, 106, dtype=np.uint8).reshape(4, 4))


def matching(**node_formats):
    return MatchFormats(Plan("int8", "w8a16", node_formats=node_formats))


def grids(model, op_type):
    [node] = (x for x in model.graph if x.op_type == op_type)
    [rounding] = node.outputs[0].consumers()
    ends = [*(value.producer() for value in node.inputs), rounding]
    return [end.inputs[2].dtype.bitwidth for end in ends]


def test_a_wide_node_gets_conversions_and_its_constant_is_stored_wide():
    model = graph("Add")
    ops = f"{ROUNDING} {ROUNDING} DequantizeLinear Add {ROUNDING} {ROUNDING}"
    check(matching(Add_0="uint16"), model, ops)
    assert grids(model, "Add") == [16, 16, 16]


def test_the_right_operand_of_a_product_keeps_8_bits():
    model = graph("MatMul")
    ops = f"{ROUNDING} {ROUNDING} MatMul {ROUNDING} {ROUNDING}"
    check(matching(MatMul_0="uint16"), model, ops, tolerance=0.02)
    assert grids(model, "MatMul") == [16, 8, 16]


def test_matching_formats_stay():
    check_untouched(matching(Add_0="uint8"), graph("Add"))
