"""Valid graphs of unusual form."""

import pytest
from graphs.judging import check_conversion, normal_feeds, parsed


def test_a_layer_whose_result_is_both_returned_and_read():
    text = "g (float[2,8] x) => (float[2,8] h, float[2,8] y) { h = MatMul(x, w) y = Tanh(h) }"
    check_conversion(parsed(text, w=(8, 8)), normal_feeds(x=(2, 8)), "fp16")


def test_a_layer_whose_result_only_branches_read():
    text = """g (float[1,4,8] x) => (float[1,4,8] y) <float zero = {0}> {
        h = Conv(x, w)  total = ReduceSum <keepdims = 0> (x)  up = Greater(total, zero)
        y = If(up) <
            then_branch = a () => (float[1,4,8] p) { p = Conv(h, w) },
            else_branch = b () => (float[1,4,8] q) { q = Conv(h, w) }>
    }"""
    check_conversion(parsed(text, w=(4, 4, 1)), normal_feeds(x=(1, 4, 8)), "int8")


@pytest.mark.parametrize("op_type", ["Constant", "Tanh"])
def test_skip_op_may_name_nodes_that_preparation_removes(op_type):
    text = """g (float[2,8] x) => (float[2,8] y) {
        two = Constant <value_float = 2.0> ()  unused = Tanh(x)  h = MatMul(x, w)  y = Mul(h, two)
    }"""
    check_conversion(parsed(text, w=(8, 8)), normal_feeds(x=(2, 8)), "fp16", skip_op=op_type)
