from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.store_shapes import StoreShapes

TEXT = """(float[{},3,4] x) => (int64[2] y) {{
    s = Shape <start = -2> (x)  n = Size(x)  y = Add(s, n)
}}"""


def test_a_static_shape_is_stored():
    check(StoreShapes(), build(TEXT.format(2)), "Identity Identity Add")


def test_a_dynamic_one_is_not():
    check_untouched(StoreShapes(), build(TEXT.format("N")))
