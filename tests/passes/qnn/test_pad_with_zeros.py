import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.pad_with_zeros import PadWithZeros


def pad(fill):
    return build("(float[3] x) => (float[6] y) {y = Pad(x, pads, fill)}", pads=[1, 2], fill=fill)


def test_the_number_is_taken_off_and_added_back():
    check(PadWithZeros(), pad(-2.0), "Sub Pad Add")


@pytest.mark.parametrize("fill", [0.0, -np.inf, -1e9, np.finfo(np.float32).min])
def test_zero_and_what_would_swamp_the_input_stay(fill):
    check_untouched(PadWithZeros(), pad(fill))
