import numpy as np
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.condition.set_constants import SetConstants

TEXT = f"(float[2,3] x, bool c) => (float[2,3] y) {{y = {branch('t = MatMul(x, w)')}}}"


def test_a_constant_gets_its_new_content_and_a_clone_keeps_the_old():
    weight = np.arange(9, dtype=np.float32).reshape(3, 3)
    original = build(TEXT, w=-weight)
    like = build(TEXT, w=weight)
    check(SetConstants({"w": weight}), original.clone(), "If MatMul Neg", like=like, settles=False)
    np.testing.assert_array_equal(original.graph.initializers["w"].const_value.numpy(), -weight)


def test_no_names_change_nothing():
    check_untouched(SetConstants({}), build(TEXT, w=(3, 3)))
