import numpy as np
import pytest
from fixtures.fp4 import FP4

from onnxq.conversion.fitting.other_weights import _suits_lookups
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.quantization import FittedWeight


@pytest.mark.parametrize(("grid", "is_shared"), [(FORMATS["int4"], True), (FP4, False)])
def test_a_look_up_shares_only_blocks_that_a_cast_to_int8_keeps(grid, is_shared):
    weight = FittedWeight(grid.store(np.ones((4, 16))), np.ones((4, 2), "f4"), None, 1, 8)
    assert _suits_lookups(weight, max_opset=None) == is_shared
