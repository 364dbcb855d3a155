import pytest
from fixtures.passes import branch, check, check_untouched, parse

from onnxq.passes.core.graph import all_values
from onnxq.passes.simplify.name_nodes import NameNodes, aliases_of


def chain(*names):
    text = "(float[3] x) => (float[3] y) {h = Sin(x) i = Cos(h) j = Sin(i) y = Sin(j)}"
    model = parse(text)
    for node, name in zip(model.graph, names, strict=True):
        node.name = name
    return model


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["", "", "", ""], ["Sin_0", "Cos_0", "Sin_1", "Sin_2"]),
        (["a", "a", "b", "a"], ["a", "Cos_0", "b", "Sin_2"]),
        (["", "", "Sin_0", ""], ["Sin_3", "Cos_0", "Sin_0", "Sin_2"]),
        (["", "Sin_0", "Sin_3", "Sin_3"], ["Sin_4", "Sin_0", "Sin_3", "Sin_2"]),
    ],
)
def test_names_nodes_without_taking_a_real_name(given, expected):
    model, naming = chain(*given), NameNodes()
    check(naming, model, "Sin Cos Sin Sin", like=chain(*"abcd"), settles=False)
    assert [node.name for node in model.graph] == list(naming.aliases) == expected
    assert len(set(naming.aliases.values())) == 4
    check_untouched(NameNodes(), model)


def test_distinct_names_stay_and_get_aliases():
    model, naming = chain("a", "b", "Sin_7", "d"), NameNodes()
    check_untouched(naming, model)
    assert naming.aliases == {"a": "Sin_0", "b": "Cos_0", "Sin_7": "Sin_7", "d": "Sin_2"}
    assert list(aliases_of(model).values()) == list(naming.aliases.values())


def test_sibling_subgraphs_stop_sharing_tensor_names():
    choice = branch("h = Sin(x) t = Neg(h)", "h = Cos(x) e = Neg(h)")
    model = parse(f"(float[3] x, bool c) => (float[3] y) {{y = {choice}}}")
    check(NameNodes(), model, "If Sin Neg Cos Neg", settles=False)
    names = [value.name for value in all_values(model)]
    assert len(set(names)) == len(names)
    assert [n.name for n in model.graph.all_nodes() if n.op_type == "Neg"] == ["Neg_0", "Neg_1"]
    check_untouched(NameNodes(), model)
