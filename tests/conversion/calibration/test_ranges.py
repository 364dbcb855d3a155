import numpy as np
import pytest

from onnxq.conversion.calibration.ranges import ChannelProfile, Range


def profile_of(runs, axis):
    profile = ChannelProfile(axis)
    for values in runs:
        profile.add(np.asarray(values, np.float32))
    return profile


def test_a_range_holds_the_finite_extremes():
    seen = Range(tracks_faintest=True)
    for values in ([], [np.nan, np.inf]):
        seen.add(np.array(values, np.float32))
    assert not seen.is_seen and seen.peak == 0
    for values in ([0.0, 3.0, np.nan], [-np.inf, -5.0, -0.25], [0.0]):
        seen.add(np.array(values, np.float32))
    assert (seen.low, seen.high, seen.peak, seen.faintest) == (-5, 3, 5, 0.25)


@pytest.mark.parametrize("axis", [1, -1])
def test_a_profile_matches_direct_reductions(axis):
    runs = np.random.default_rng(0).normal(1, 1, (5, 2, 3, 4))
    profile = profile_of(runs, axis)
    by_channel = np.array([np.moveaxis(run, axis, 0).reshape(run.shape[axis], -1) for run in runs])
    assert profile.is_usable
    np.testing.assert_allclose(profile.energy, np.square(by_channel).mean((0, 2)), 1e-5)
    np.testing.assert_allclose(profile.heights, by_channel.max(2).clip(0), 1e-5)
    np.testing.assert_allclose(profile.depths, (-by_channel.min(2)).clip(0), 1e-5)


def test_many_runs_take_bounded_room_and_lose_no_extreme():
    runs = np.random.default_rng(0).normal(size=(500, 1, 3))
    profile = profile_of(runs, 1)
    assert len(profile.heights) < 100
    np.testing.assert_allclose(profile.heights.max(0), runs.max((0, 1)), 1e-6)


@pytest.mark.parametrize(
    "runs", [[], [[[0, 0]]], [[[1, np.inf]]], [[1, 2]], [[[1, 2]], [[1, 2, 3]], [[1, 2]]]], ids=str
)
def test_a_profile_without_steady_finite_channels_is_unusable(runs):
    assert not profile_of(runs, 1).is_usable
