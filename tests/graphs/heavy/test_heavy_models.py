"""Random models of the kinds that people bring. `benchmarks/heavy_graphs.py` runs any number."""

import pytest
from graphs.heavy.judging import check_case, precision_for
from graphs.heavy.models import heavy_case


@pytest.mark.sweep
@pytest.mark.parametrize(("seed", "precision"), [(s, precision_for(s)) for s in range(200)])
def test_a_model_shrinks_and_keeps_its_signal(seed, precision):
    case = heavy_case(seed)
    print("Kinds:", *case.kinds)
    check_case(case, precision)
