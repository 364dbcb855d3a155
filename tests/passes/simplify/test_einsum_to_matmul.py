import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.einsum_to_matmul import EinsumToMatMul


def einsum(equation, given, stored, operands="x, w"):
    text = f'(float[{given}] x) => (y) {{y = Einsum<equation="{equation}">({operands})}}'
    return build(text, w=stored)


@pytest.mark.parametrize(
    ("equation", "given", "stored", "expected"),
    [
        ("btd,de->bte", "N,5,32", (32, 40), "MatMul"),
        ("...d, ed -> ...e", "N,5,32", (40, 32), "MatMul"),
        ("d,de->e", "32", (32, 40), "MatMul"),
        ("bdt,de->bet", "N,32,5", (32, 40), "Transpose MatMul Transpose"),
        ("btd,da", "N,5,32", (32, 40), "MatMul Transpose"),
        ("btd,kdh->bhtk", "N,5,32", (8, 32, 4), "MatMul Reshape Transpose"),
        ("bhtk,ekh->bte", "N,4,5,8", (32, 8, 4), "Transpose Reshape MatMul"),
    ],
)
def test_a_product_with_a_weight_becomes_a_matmul_of_that_name(equation, given, stored, expected):
    model = einsum(equation, given, stored)
    check(EinsumToMatMul(), model, expected)
    assert model.graph.node("Einsum_0").op_type == "MatMul"


def test_the_weight_may_come_first():
    check(EinsumToMatMul(), einsum("ed,btd->bte", "N,5,32", (40, 32), "w, x"), "MatMul")


def test_a_subgraph_may_use_an_outer_weight():
    choice = branch('t = Einsum<equation="bd,ed->be">(x, w)')
    model = build(f"(float[2,32] x, bool c) => (y) {{y = {choice}}}", w=(32, 32))
    check(EinsumToMatMul(), model, "If MatMul Neg")


@pytest.mark.parametrize(
    ("equation", "given", "stored"),
    [
        pytest.param("bgd,gde->bge", "N,2,32", (2, 32, 32), id="batched weight"),
        pytest.param("btd,de->be", "N,5,32", (32, 32), id="summed on one side"),
        pytest.param("bd,de->be", "N,1", (32, 32), id="broadcast"),
        pytest.param("bdd,de->be", "N,32,32", (32, 32), id="diagonal"),
        pytest.param("bd,de->be", "N,4", (4, 4), id="small"),
    ],
)
def test_leaves_what_is_no_plain_product(equation, given, stored):
    check_untouched(EinsumToMatMul(), einsum(equation, given, stored))
