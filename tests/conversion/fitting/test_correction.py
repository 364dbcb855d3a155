from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from onnxq.conversion.fitting.cholesky import cholesky, solve
from onnxq.conversion.fitting.correction import Rows, regress

RUNS, ROWS, COLUMNS = 16, 200, 12


@pytest.mark.parametrize("width", [1, 9, 128, 300])
def test_factors_and_solutions_are_numpys(width):
    rng = np.random.default_rng(width)
    x, sides = rng.normal(size=(2, width, 2 * width + 4)), rng.normal(size=(2, width, 5))
    lower = cholesky((x @ x.mT).astype(np.float32))
    np.testing.assert_allclose(lower, np.linalg.cholesky(x @ x.mT), atol=1e-3)
    expected = np.linalg.solve(x @ x.mT, sides)
    np.testing.assert_allclose(solve(lower, sides.astype(np.float32)), expected, atol=1e-5)


def regressed(inputs, errors, *, centered=False, scales=False, widest=COLUMNS):
    """Both are [runs, channels, rows]."""

    def rows_of(fold):
        x, e = (np.hstack(y[list(fold)])[None].astype(np.float32) for y in (inputs, errors))
        return Rows(x, e, [x] * scales)

    with ThreadPoolExecutor(1) as pool:
        return regress(rows_of, len(inputs), widest, pool, centered=centered, is_of_inputs=False)


def problem(seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(RUNS, COLUMNS, ROWS)), rng.normal(size=(5, COLUMNS)), rng


@pytest.mark.parametrize("centered", [False, True])
def test_the_correction_is_a_part_of_the_least_squares_one(centered):
    inputs, slopes, rng = problem()
    errors = slopes @ inputs + 0.1 * rng.normal(size=(RUNS, 5, ROWS)) + 7 * centered
    sums, correction = regressed(inputs + centered, errors, centered=centered)
    np.testing.assert_allclose(correction.slopes[0], 0.65 * slopes, atol=0.08)
    np.testing.assert_allclose(correction.mean.ravel(), errors.mean((0, 2)), atol=1e-4)
    x = np.hstack(inputs + centered)
    np.testing.assert_allclose(sums.gram[0, 0], x @ x.T, rtol=1e-3, atol=0.1)


def test_a_correction_that_the_held_back_samples_do_not_bear_out_is_dropped():
    inputs, slopes, _ = problem()
    errors = slopes @ inputs
    errors[::8] *= -1
    assert not regressed(inputs, errors)[1].slopes.any()


@pytest.mark.parametrize(("runs", "widest"), [(1, COLUMNS), (RUNS, 4)])
def test_there_is_none_with_one_sample_or_with_parted_columns(runs, widest):
    inputs, slopes, _ = problem()
    sums, correction = regressed(inputs[:runs], slopes @ inputs[:runs], widest=widest)
    assert sums.rows == runs * ROWS and not correction.slopes.any()


def test_a_loud_row_does_not_drown_the_others():
    inputs, slopes, _ = problem()
    errors = slopes @ inputs
    inputs[..., 0] *= 1000
    errors[..., 0] = 0
    heeded, drowned = (regressed(inputs, errors, scales=x)[1].slopes[0] for x in (True, False))
    assert np.abs(heeded - 0.65 * slopes).max() < 0.2 < np.abs(drowned - 0.65 * slopes).max()


def test_rows_that_are_not_finite_are_of_no_use():
    inputs, slopes, _ = problem()
    assert regressed(inputs * np.nan, slopes @ inputs) is None
