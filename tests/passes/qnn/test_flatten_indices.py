import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.flatten_indices import FlattenIndices


def graph(call, indices, rows=3):
    nodes = f"g = {call}(x, indices)  m = Mul(g, w)  y = ReduceSum <keepdims = 0> (m)"
    return build(f"(float[{rows},4,2] x) => (float y) {{{nodes}}}", indices=indices, w=(2, 2))


@pytest.mark.parametrize(
    ("call", "indices", "ops"),
    [
        ("GatherND", [[[2, -1], [0, 1]]], "Reshape Gather Reshape"),
        ("GatherND", [[[1, 3, 0], [0, 1, 1]]] * 2, "Reshape Gather Reshape"),
        ("Gather <axis = 1>", [[3, 0], [-2, 1]], "Gather Reshape"),
    ],
)
def test_stored_indices_become_a_vector(call, indices, ops):
    check(FlattenIndices(), graph(call, np.array(indices)), f"{ops} Mul ReduceSum")


@pytest.mark.parametrize(
    "parts",
    [
        ("Gather <axis = 1>", [3, 0]),
        ("GatherND", [[2, 1], [0, 1]], "N"),
        ("GatherND <batch_dims = 1>", [[[1], [2]]] * 3),
    ],
)
def test_a_vector_a_dynamic_shape_and_batch_axes_stay(parts):
    check_untouched(FlattenIndices(), graph(*parts))
