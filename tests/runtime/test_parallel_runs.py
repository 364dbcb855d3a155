from concurrent.futures import ThreadPoolExecutor

import pytest
from fixtures.digits import DIGITS, pixels
from fixtures.passes import build

import onnxq
from onnxq.conversion.calibration import observe
from onnxq.runtime import cores
from onnxq.runtime.parallel_runs import parallelism_for, side_by_side
from onnxq.runtime.session import Runtime


@pytest.mark.parametrize("at_once", [1, 2, 3])
@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_each_tensor_comes_in_the_order_of_the_runs(at_once, count):
    runs = ((number, iter([{name: number} for name in "abc"])) for number in range(count))
    with ThreadPoolExecutor(2) as pool:
        steps = list(side_by_side(runs, at_once, pool))
    for name in "abc":
        found = [(tag, seen[name]) for tag, seen in steps if name in seen]
        assert found == [(number, number) for number in range(count)]


def test_random_draws_and_few_runs_keep_to_one_lane(monkeypatch):
    monkeypatch.setattr(cores, "available", lambda: 8)
    plain, random = (
        build(f"(float[2] x) => (y) {{y = {op}(x)}}") for op in ("Relu", "RandomUniformLike")
    )
    assert parallelism_for(plain, Runtime(), 128) == (2, 4)
    assert parallelism_for(plain, Runtime(), 4) == parallelism_for(random, Runtime(), 128) == (1, 0)


def test_at_once_change_no_byte_of_a_conversion(monkeypatch):
    files = []
    for at_once in (1, 2):
        monkeypatch.setattr(observe, "parallelism_for", lambda *_, at_once=at_once: (at_once, 1))
        files.append(onnxq.convert(DIGITS, precision="int8", data={"input": pixels()[:40]}).model)
    assert files[0] == files[1]
