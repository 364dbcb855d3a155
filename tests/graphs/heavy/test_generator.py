"""The random models are fair, and their judge sees what it must. Nothing here runs onnxq."""

import copy
import math

import ml_dtypes
import numpy as np
import pytest
from graphs.heavy import models
from graphs.heavy.judging import MIN_SQNR_DB, WrongError, channel_sqnr, check_file, constants
from graphs.judging import normal_feeds, parsed
from onnx import numpy_helper

SEEDS = range(200)
# Rounded activations add about as much noise again as the weights, which takes 3 dB of this.
MARGIN_DB = 5


def with_float8_weights(model):
    """Round each large constant in the plainest way, with one scale."""
    model = copy.deepcopy(model)
    for tensor in constants(model.graph):
        if math.prod(tensor.dims) > 4096:
            values = numpy_helper.to_array(tensor)
            scale = float(np.abs(values).max()) / 440
            rounded = (values / scale).astype(ml_dtypes.float8_e4m3fn).astype(float) * scale
            tensor.CopyFrom(numpy_helper.from_array(rounded.astype(values.dtype), tensor.name))
    return model


@pytest.mark.sweep
def test_plain_rounding_clears_the_floor_on_every_kind_of_model():
    kinds = set()
    for seed in SEEDS:
        case = models.heavy_case(seed)
        sqnr = channel_sqnr(case.model, with_float8_weights(case.model), case.unseen)
        assert MIN_SQNR_DB["fp8"] + MARGIN_DB < sqnr < math.inf, (seed, case.kinds)
        kinds.update(case.kinds)
    steps = [s for family in (models.OPENINGS, *models.FAMILIES, models.ENDINGS) for s in family]
    assert kinds == {"float16", "float32", "float64", *(step.__name__ for step in steps)}


def test_a_seed_gives_one_model():
    first, again = models.heavy_case(3), models.heavy_case(3)
    assert first.model == again.model != models.heavy_case(4).model
    np.testing.assert_equal(first.unseen, again.unseen)


def forecast(gains=(1, 1), ending="y = Identity(sum)", name="y"):
    return parsed(
        f"""g (float[8,2] x) => (float[8,2] {name}) {{
            scaled = Mul(x, gains)
            sum = Add(scaled, offsets)
            {ending}
        }}""",
        gains=np.float32([1, 0.001]) * np.float32(gains),
        offsets=np.float32([288, 0]),
    )


@pytest.mark.parametrize("gains", [(0, 1), (1, 0)], ids=["behind an offset", "quiet"])
def test_a_lost_channel_is_half_of_the_signal(gains):
    sqnr = channel_sqnr(forecast(), forecast(gains), normal_feeds(x=(8, 2)))
    assert sqnr == pytest.approx(10 * math.log10(2), abs=0.2)


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        (forecast(ending="z = Identity(sum)", name="z"), "its ends are"),
        (forecast(ending="y = Log(scaled)"), "not finite"),
        (forecast(ending="y = Identity(missing)"), "does not run"),
    ],
    ids=["renamed", "nan", "invalid"],
)
def test_a_broken_file_is_wrong(other, complaint):
    with pytest.raises(WrongError, match=complaint):
        channel_sqnr(forecast(), other, normal_feeds(x=(8, 2)))


def test_a_file_that_has_not_shrunk_is_wrong():
    case = models.heavy_case(0)
    with pytest.raises(WrongError, match=r"^[\d.]+ bytes a weight, over 1.4$"):
        check_file(case, case.model, "int8")
