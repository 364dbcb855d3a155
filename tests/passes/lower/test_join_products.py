import ml_dtypes
import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.core.metadata import lowered_forms
from onnxq.passes.lower.join_products import JoinProducts, PartProducts

NAMES = [f"MatMul_{n}" for n in range(3)]
PRODUCT = "DequantizeLinear MatMul"


def products(dtypes, last="c = Neg(p2)"):
    """Return three products of one tensor, with these types of weight."""
    rng, constants, nodes = np.random.default_rng(0), {"bias": (5,)}, []
    for n, (dtype, width) in enumerate(zip(dtypes, (7, 3, 5), strict=True)):
        is_blocked = dtype == ml_dtypes.int4
        constants[f"w{n}"] = rng.integers(-8, 8, (32, width)).astype(dtype)
        constants[f"s{n}"] = (2, width) if is_blocked else (width,)
        settings = "axis=0, block_size=16" if is_blocked else "axis=1"
        nodes.append(f"d{n} = DequantizeLinear<{settings}>(w{n}, s{n}) p{n} = MatMul(x, d{n})")
    text = f"(float[N,32] x) => (a, b, c) {{{' '.join(nodes)} a = Neg(p0) b = Neg(p1) {last}}}"
    return build(text, **constants)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8])
def test_products_of_one_tensor_are_joined_and_can_be_parted_again(dtype):
    model = products([dtype] * 3)
    check(JoinProducts(NAMES), model, f"{PRODUCT} Split Neg Neg Neg")
    check(PartProducts(lowered_forms(model).joined), model, f"{PRODUCT} " * 3 + "Neg Neg Neg")
    parted = {x.name: x.outputs[0].name for x in model.graph if x.op_type == "MatMul"}
    assert parted == {f"MatMul_{n}": f"p{n}" for n in range(3)}


def test_two_level_scales_are_joined_as_they_are_stored():
    rng, constants, nodes = np.random.default_rng(0), {}, []
    for n, width in enumerate((7, 3)):
        constants[f"w{n}"] = rng.integers(-8, 8, (32, width)).astype(ml_dtypes.int4)
        constants |= {f"c{n}": rng.integers(-99, 99, (2, width), np.int8), f"o{n}": (1, width)}
        nodes.append(
            f"f{n} = Cast<to=1>(c{n}) s{n} = Mul(f{n}, o{n}) "
            f"d{n} = DequantizeLinear<axis=0, block_size=16>(w{n}, s{n}) p{n} = MatMul(x, d{n})"
        )
    text = f"(float[N,32] x) => (a, b) {{{' '.join(nodes)} a = Neg(p0) b = Neg(p1)}}"
    model = build(text, **constants)
    check(JoinProducts(NAMES), model, f"Cast Mul {PRODUCT} Split Neg Neg")
    check(PartProducts(lowered_forms(model).joined), model, f"Cast Mul {PRODUCT} " * 2 + "Neg Neg")


def test_a_product_of_other_bits_or_with_a_bias_stays_alone():
    model = products([np.int8, np.int8, ml_dtypes.int4])
    check(JoinProducts(NAMES), model, f"{PRODUCT} Split {PRODUCT} Neg Neg Neg")
    check_untouched(JoinProducts(NAMES[1:]), products([np.int8] * 3, "c = Add(p2, bias)"))
