import pytest
from fixtures.passes import branch, build, check, check_untouched, parse

from onnxq.passes.simplify.store_constants import StoreConstants


@pytest.mark.parametrize(
    ("attribute", "op"),
    [
        ("value = float[3] {1, 2, 3}", "Mul"),
        ("value_float = 2.5", "Mul"),
        ("value_floats = [1.0, 2.0, 3.0]", "Mul"),
        ("value_int = 2", "Gather"),
        ("value_ints = [2, 0]", "Gather"),
    ],
)
def test_a_constant_becomes_an_initializer_of_the_same_name(attribute, op):
    model = build(f"(float[3] x) => (y) {{k = Constant<{attribute}>() y = {op}(x, k)}}")
    check(StoreConstants(), model, op)
    assert list(model.graph.initializers) == ["k"]


def test_weights_stop_being_inputs_and_the_file_format_allows_it():
    model = build("(float[3] x, float[3] w) => (y) {y = Mul(x, w)}", opset=8, w=(3,))
    model.ir_version = 3
    check(StoreConstants(), model, "Mul")
    assert [value.name for value in model.graph.inputs] == ["x"]
    assert model.ir_version == 4


def test_each_graph_stores_its_own():
    choice = branch("i = Constant<value_float=3.0>() t = Mul(x, i)", "e = Mul(x, k)")
    text = f"(float[3] x, bool c) => (y) {{k = Constant<value_float=2.0>() y = {choice}}}"
    model = build(text)
    check(StoreConstants(), model, "If Mul Mul")
    assert [list(graph.initializers) for graph in model.graphs()] == [["k"], ["i"], []]


def test_drops_what_no_output_needs():
    model = parse("(float[3] x) => (float[3] y) {dead = Mul(x, w) y = Sin(x)}", w=(3,))
    check(StoreConstants(), model, "Sin")
    assert not model.graph.initializers


@pytest.mark.parametrize(
    "node", ["Constant<value_float=2.0>()", branch("t = Constant<value_float=2.0>()")]
)
def test_a_constant_that_is_an_output_stays_a_node(node):
    check_untouched(StoreConstants(), build(f"(float x, bool c) => (y) {{y = {node}}}"))
