"""Every command judges a model with a state as it runs in a stream."""

import numpy as np
import pytest
from fixtures.models import parsed, random_weight

import onnxq


def smoother(memory):
    return parsed(
        """g (float[1,8] x, float[1,8] in_7) => (float[1,8] y, float[1,8] out_2) {
            kept = Mul(in_7, memory) out_2 = Add(kept, x) y = MatMul(out_2, w)}""",
        memory=np.float32(memory),
        w=random_weight(0, (8, 8)),
    )


@pytest.mark.parametrize("zeros", [{}, {"in_7": np.zeros((1, 8), np.float32)}])
def test_a_fault_in_the_use_of_a_state_shows_even_if_the_data_holds_it_at_zero(zeros):
    models, data = (
        (smoother(0.9), smoother(0)),
        [{"x": x} | zeros for x in random_weight(1, (32, 1, 8))],
    )
    for result in (onnxq.compare(*models, data=data), onnxq.eval(*models, data=data).models[1]):
        assert result.verdict == "broken" and [x["outputs"] for x in result.heads] == [["y"]]


@pytest.mark.parametrize("shape", ["1,cache_len,8", "B,L,8"])
def test_a_state_of_a_dynamic_size_takes_that_of_the_datas_zeros(shape):
    first, second = (
        parsed(
            f"""g (float[1,5,8] x, float[{shape}] k) => (float[1,5,8] y, float[{shape}] r) {{
                kept = Mul(k, memory) r = Add(kept, x) y = MatMul(r, w)}}""",
            memory=np.float32(memory),
            w=random_weight(0, (8, 8)),
        )
        for memory in (0.9, 0)
    )
    data = [{"x": x, "k": 0 * x} for x in random_weight(1, (200, 1, 5, 8))]
    assert onnxq.compare(first, second, data=data).verdict == "broken"
    assert "'k' from 'r'" in onnxq.convert(first, data=data, precision="int8").warnings[0]
