import itertools

import pytest
from fixtures.passes import assert_same_outputs, build, check, check_untouched, ops

from onnxq.targets.qnn.passes.pick_nearest import PickNearest

MODES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
ROUNDINGS = ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor")


def resize(settings, scale, rows=6):
    nodes = f"r = Resize <{settings}> (x, , scales)  y = Neg(r)"
    text = f"(float[1,2,{rows},7] x) => (float[A,B,C,D] y) {{{nodes}}}"
    return build(text, scales=[1.0, 1.0, scale, scale])


@pytest.mark.parametrize("scale", [0.5, 1.5, 1.7, 2.0, 3.0])
def test_every_kind_picks_the_values_that_it_did(scale):
    for mode, rounding in itertools.product(MODES, ROUNDINGS):
        settings = f'coordinate_transformation_mode = "{mode}", nearest_mode = "{rounding}"'
        PickNearest()(model := resize(settings, scale))
        assert_same_outputs(model, resize(settings, scale))
        is_plain = model.graph[0].attributes.get_string("nearest_mode") == "floor"
        assert ops(model) == ("Resize Neg" if is_plain else "Gather Gather Neg")


def test_one_that_repeats_stays_a_resize():
    check(PickNearest(), resize('mode = "nearest"', 2.0), "Resize Neg")


def test_a_linear_or_dynamic_one_stays():
    check_untouched(PickNearest(), resize('mode = "linear"', 1.5))
    check_untouched(PickNearest(), resize('mode = "nearest"', 1.5, rows="H"))
