import numpy as np
import pytest

from onnxq.conversion.fitting.gptq import round_by_gptq, round_in_blocks
from onnxq.conversion.fitting.scales import parameters_for
from onnxq.passes.core.formats import FORMATS

PLENTY = 10**12


def problem(grid, groups, columns, rows=600):
    """Return weights, correlated inputs of uneven size, and a scale and zero for each output."""
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(groups, 12, columns)).astype(np.float32)
    x = rng.normal(size=(groups, rows, 3)) @ rng.normal(size=(groups, 3, columns))
    x = (x + 0.5 * rng.normal(size=x.shape)) * rng.uniform(0.5, 2, columns)
    ends = weight.min(-1, keepdims=True), weight.max(-1, keepdims=True)
    return weight, x.astype(np.float32), *parameters_for(*ends, grid, is_half=False)


def products(x):
    return (x.swapaxes(1, 2) @ x / x.shape[1])[:, None]


def textbook(weight, scale, zero, grid, hessian, order=None):
    """Round a column, move the others by the inverse Hessian, and eliminate the column from it."""
    weight, points = weight.astype(np.float64), np.zeros(weight.shape)
    scale, zero = (np.broadcast_to(numbers, weight.shape) for numbers in (scale, zero))
    diagonal = np.diag(hessian).astype(np.float64)
    inverse = np.linalg.inv(hessian + 0.01 * diagonal.mean() * np.eye(len(hessian)))
    for i in np.argsort(-diagonal) if order is None else order:
        points[:, i] = grid.round(weight[:, i] / scale[:, i] + zero[:, i])
        error = weight[:, i] - (points[:, i] - zero[:, i]) * scale[:, i]
        weight -= np.outer(error, inverse[i] / inverse[i, i])
        inverse -= np.outer(inverse[:, i], inverse[i] / inverse[i, i])
    return points


@pytest.mark.parametrize("name", ["int8", "int4", "e4m3fn"])
@pytest.mark.parametrize(("groups", "columns"), [(1, 150), (2, 20), (16, 9)])
def test_agrees_with_the_textbook(name, groups, columns):
    grid = FORMATS[name]
    weight, x, scale, zero = problem(grid, groups, columns)
    points = round_by_gptq(weight, scale, zero, grid, products(x), PLENTY)
    cases = zip(weight, scale, zero, products(x), strict=True)
    expected = [textbook(w, s, z, grid, hessian[0]) for w, s, z, hessian in cases]
    # A near tie may fall the other way in float32, and sends the rest of its row elsewhere.
    assert (points == expected).all(-1).mean() > 0.9


def test_blocks_of_columns_are_rounded_apart_with_their_own_scales():
    grid = FORMATS["int4"]
    weight, x, scale, zero = problem(grid, 1, 19)
    scale, zero = scale * np.linspace(1, 2, 19, dtype=np.float32), np.repeat(zero, 19, -1)
    whole = products(np.pad(x, [(0, 0), (0, 0), (0, 1)]))[0, 0]
    blocks = np.array([[whole[:10, :10], whole[10:, 10:]]])
    points = round_by_gptq(weight, scale, zero, grid, blocks, PLENTY)
    for part in (slice(0, 10), slice(10, 19)):
        w, s, z = (array[0, :, part] for array in (weight, scale, zero))
        assert (points[0, :, part] == textbook(w, s, z, grid, whole[part, part])).mean() > 0.95


@pytest.mark.parametrize("name", ["int8", "int4", "e4m3fn"])
@pytest.mark.parametrize(("rows", "share"), [(300, 0.4), (10, 0.9)])
def test_beats_nearest_rounding_on_unseen_inputs(name, rows, share):
    grid = FORMATS[name]
    weight, x, scale, zero = problem(grid, 1, 48)
    kept = weight.copy()
    points = round_by_gptq(weight, scale, zero, grid, products(x[:, :rows]), rows)

    def error(restored):
        return np.square((restored - weight)[0] @ x[0, 300:].T).sum()

    assert error((points - zero) * scale) < share * error(grid.fake_quantize(weight, scale, zero))
    np.testing.assert_array_equal(grid.round(points), points)
    np.testing.assert_array_equal(weight, kept)


@pytest.mark.parametrize("variances", [np.zeros(8), np.arange(8)])
def test_silent_or_unrelated_inputs_give_nearest_rounding(variances):
    grid = FORMATS["int8"]
    weight, _, scale, zero = problem(grid, 1, 8)
    correlations = np.diag(variances).astype(np.float32)[None, None]
    points = round_by_gptq(weight, scale, zero, grid, correlations, 100)
    np.testing.assert_array_equal(points, np.rint(weight / scale))


def in_blocks(weight, x, grid, stretches, size=16):
    blocks = np.split(np.arange(weight.shape[-1]), range(size, weight.shape[-1], size))

    def scales(low, high, _):
        return parameters_for(*(np.outer(stretches, x) for x in (low, high)), grid, is_half=False)

    points, *each = round_in_blocks(weight[0], blocks, scales, grid, products(x)[0, 0], PLENTY)
    return points, *(np.repeat(x, size, 1)[:, : weight.shape[-1]] for x in each), blocks


@pytest.mark.parametrize("name", ["int4", "int4_symmetric", "nvfp4"])
def test_rounding_in_blocks_is_the_textbooks_on_the_scales_that_it_chose(name):
    grid = FORMATS[name]
    weight, x, *_ = problem(grid, 1, 150)
    points, scale, zero, blocks = in_blocks(weight, x, grid, [1, 0.9, 0.8])
    energy = np.square(x[0]).mean(0)
    blocks.sort(key=lambda block: -energy[block].mean())
    order = np.concatenate([block[np.argsort(-energy[block])] for block in blocks])
    expected = textbook(weight[0], scale, zero, grid, products(x)[0, 0], order)
    assert (points == expected).all(-1).mean() > 0.9


def test_each_output_takes_the_scale_that_leaves_it_the_least_error():
    grid, stretches = FORMATS["int4"], [1.1, 1, 0.9, 0.8]
    weight, x, *_ = problem(grid, 1, 16)
    hessian = products(x)[0, 0] + 0.01 * np.square(x).mean() * np.eye(16)

    def errors(tried):
        points, scale, zero, _ = in_blocks(weight, x, grid, tried)
        error = (points - zero) * scale - weight[0]
        return np.sum(error @ hessian * error, 1)

    each = np.array([errors([one]) for one in stretches])
    assert len({*each.argmin(0)}) > 1
    np.testing.assert_allclose(errors(stretches), each.min(0), rtol=1e-4)
