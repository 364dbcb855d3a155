import numpy as np
import pytest

from onnxq.conversion.calibration.histogram import Histogram


def distribution_of(samples):
    histogram = Histogram()
    for sample in samples:
        histogram.add(np.asarray(sample, np.float32))
    return histogram.distribution()


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_holds_every_value_to_under_a_percent(size):
    samples = np.random.default_rng(0).standard_t(3, (300, 50)) * size
    seen = distribution_of(samples)
    restored = np.repeat(seen.values, seen.counts.astype(int))
    np.testing.assert_allclose(restored, np.sort(samples.ravel()), 2**-7)
    assert (seen.widths > 0).all() and (seen.widths <= abs(seen.values) * 2**-7).all()


def test_how_values_are_split_into_samples_does_not_change_the_counts():
    values = np.random.default_rng(0).normal(size=6000)
    whole, parts = distribution_of([values]), distribution_of(values.reshape(300, -1))
    np.testing.assert_array_equal(whole.values, parts.values)
    np.testing.assert_array_equal(whole.counts, parts.counts)


def test_shares_give_a_quiet_sample_the_same_say_as_a_loud_one():
    seen = distribution_of([[1.0] * 4, [100.0] * 8])
    assert seen.counts.tolist() == [4, 8]
    np.testing.assert_allclose(seen.shares * [1, 100**2], 1)


def test_a_large_sample_is_thinned_evenly_over_its_channels():
    seen = distribution_of([np.tile(2.0 ** np.arange(8), (2**14, 1))])
    np.testing.assert_allclose(seen.counts, np.full(8, 2**14), 0.01)


def test_leaves_out_zero_and_what_is_not_finite():
    seen = distribution_of([[0.0, -0.0, np.nan, np.inf, -np.inf, -2.0], [], [0.0], [np.nan]])
    np.testing.assert_allclose(seen.values, [-2], 0.01)
    assert seen.counts.tolist() == [1]
    assert distribution_of([]).values.size == 0
