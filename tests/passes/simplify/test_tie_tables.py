import numpy as np
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.tie_tables import TieTables

TABLE = np.random.default_rng(0).normal(size=(6, 4))


def language_model(head):
    text = "(int64[2,3] ids) => (y) { x = Gather(table, ids)  y = MatMul(x, head) }"
    return build(text, table=TABLE, head=head)


def test_the_copy_goes():
    model = language_model(TABLE.T)
    check(TieTables(), model, "Gather Transpose MatMul")
    assert list(model.graph.initializers) == ["table"]


def test_leaves_a_head_of_its_own():
    check_untouched(TieTables(), language_model(TABLE.T + np.eye(4, 6)))
