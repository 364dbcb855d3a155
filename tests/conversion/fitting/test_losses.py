import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import build

import onnxq
from onnxq.conversion import config
from onnxq.conversion.calibration.histogram import Distribution, Histogram
from onnxq.conversion.calibration.ranges import Range
from onnxq.conversion.fitting.activations import search_range
from onnxq.conversion.fitting.losses import LOSSES, histogram_divergence
from onnxq.conversion.fitting.weight_scales import search_scales
from onnxq.passes.core.formats import FORMATS


def magnitude_kl(x, y):
    p, q = (abs(side) + 0.01 * abs(x).mean() for side in (x, y))
    return np.sum(p / p.sum() * np.log(p / p.sum() * q.sum() / q))


PLAIN = {
    "mse": lambda x, y: np.square(x - y).sum(),
    "mae": lambda x, y: abs(x - y).sum(),
    "snr": lambda x, y: (np.square(x - y).sum(-1) / np.square(x).sum(-1)).sum(),
    "cos_dist": lambda x, y: 1 - np.vdot(x, y) / np.linalg.norm(x) / np.linalg.norm(y),
    "kld": magnitude_kl,
}


def tailed_samples(count=16, size=1000):
    rng = np.random.default_rng(0)
    return (rng.laplace(0.5, 1, (count, size)) * np.geomspace(1, 8, count)[:, None]).astype("f")


def searched(samples, grid, loss):
    histogram, seen = Histogram(), Range()
    for sample in samples:
        histogram.add(sample)
        seen.add(sample)
    return search_range(histogram.distribution(), seen, grid, loss, is_half=False)


@pytest.mark.parametrize("loss", ["mse", "mae", "cos_dist", "kld"])
def test_each_loss_is_its_formula(loss):
    rows = tailed_samples(3, 50).astype(np.float64)
    expected = [PLAIN[loss](row, np.rint(row)) for row in rows]
    np.testing.assert_allclose(LOSSES[loss](rows, np.rint(rows), np.ones(50)), expected, 1e-9)
    assert not LOSSES[loss](np.zeros((1, 4)), np.zeros((1, 4)), np.ones(4)).any()


@pytest.mark.parametrize("loss", ["mse", "mae", "cos_dist"])
def test_a_weight_counts_as_repeats(loss):
    row, counts = np.array([0.3, -1.6, 2.2]), np.array([5, 1, 2])
    repeated = np.repeat(row, counts)
    expected = PLAIN[loss](repeated, np.rint(repeated))
    assert LOSSES[loss](row, np.rint(row), counts) == pytest.approx(expected)


def test_the_histogram_divergence_by_hand():
    counts = np.array([1.0, 3.0, 4.0, 2.0])
    seen = Distribution(np.arange(4.0), counts, counts, np.ones(4))
    p, q = np.array([1, 3, 6]) / 10, np.array([2, 2, 4]) / 8
    merged = histogram_divergence(seen, np.array([0, 0, 2, 2]), np.arange(4) == 3)
    assert merged == pytest.approx(p @ np.log(p / q))
    assert histogram_divergence(seen, seen.values, np.zeros(4, bool)) == 0
    assert histogram_divergence(seen, seen.values, np.ones(4, bool)) == np.inf


@pytest.mark.parametrize("loss", ["mse", "mae", "snr", "cos_dist"])
@pytest.mark.parametrize(("name", "floor"), [("uint8", -np.inf), ("uint8", 0), ("int8", -np.inf)])
def test_an_activation_range_is_near_the_best_on_the_raw_values(loss, name, floor):
    grid, samples = FORMATS[name], tailed_samples().clip(floor)

    def cost(scale, zero):
        return PLAIN[loss](
            samples.astype(float), grid.fake_quantize(samples, scale, zero).astype(float)
        )

    shares = np.geomspace(1, 0.1, 16)
    ranges = {(a * samples.min(), b * samples.max()) for a in shares for b in shares}
    if grid.is_symmetric:
        tried = {(max(-low, high) / 127, 0) for low, high in ranges}
    else:
        tried = {((high - low) / 255, round(255 * low / (low - high))) for low, high in ranges}
    assert cost(*searched(samples, grid, loss)) <= 1.05 * min(cost(*pair) for pair in tried)


def test_an_entropy_range_is_near_the_best_on_even_bins_of_the_raw_values():
    samples = np.random.default_rng(0).exponential(size=(16, 10000)).astype(np.float32)
    samples[0, 0] = 100

    counts = np.histogram(samples, 255 * 64, (0, 100))[0].astype(float)

    def divergence(bins_of_a_step):
        kept = counts[: 255 * bins_of_a_step].reshape(255, -1)
        p = kept.copy()
        p[-1, -1] += counts[kept.size :].sum()
        q = np.broadcast_to(kept.mean(1, keepdims=True) + 1e-3, p.shape)
        p, q = p[p > 0] / p.sum(), q[p > 0] / q.sum()
        return p @ np.log(p / q)

    best = min(range(4, 65), key=divergence) * 100 / 64
    scale, zero = searched(samples, FORMATS["uint8"], "kld")
    assert zero == 0 and best / 2 < 255 * scale < best * 2 < 50


def test_no_loss_means_the_extremes():
    scale, zero = searched(np.array([[-1, 0.2, 4.1]], np.float32), FORMATS["uint8"], None)
    assert (scale, zero) == (pytest.approx(0.02), 50)


@pytest.mark.parametrize("loss", [None, *LOSSES])
def test_a_float_grid_leaves_room_above_the_data(loss):
    samples = tailed_samples()
    scale, zero = searched(samples, FORMATS["e4m3fn"], loss)
    assert zero == 0 and 1.99 < 448 * scale / abs(samples).max() < 4


@pytest.mark.parametrize("loss", ["mse", "mae", "cos_dist", "kld"])
@pytest.mark.parametrize(("name", "width"), [("int8", 256), ("int4", 32)])
def test_weight_scales_never_lose_to_the_extremes_and_come_near_a_dense_search(loss, name, width):
    grid, rows = FORMATS[name], tailed_samples(24, width)

    def costs(scale, zero):
        rounded = grid.fake_quantize(rows, scale[:, None], zero[:, None]).astype(float)
        return np.array(
            [PLAIN[loss](*pair) for pair in zip(rows.astype(float), rounded, strict=True)]
        )

    found = costs(*search_scales(rows, grid, loss, is_half=False))
    scale, zero = search_scales(rows, grid, None, is_half=False)
    dense = np.array([costs(scale * share, zero) for share in np.linspace(1, 0.5, 51)])
    assert (found <= dense[0] * 1.001).all()
    assert name == "int8" or found.sum() < 0.99 * dense[0].sum()
    assert np.mean(found / dense.min(0)) < 1.15


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [2.0**-80, 2.0**80])
def test_the_search_does_not_depend_on_the_size_of_the_weights(loss, size):
    rows, grid = tailed_samples(8, 64), FORMATS["int8"]
    scale, _ = search_scales(rows, grid, loss, is_half=False)
    np.testing.assert_allclose(
        search_scales(rows * size, grid, loss, is_half=False)[0], scale * size
    )


# At 8 bits, rounding hardly changes a vector's length, so `cos_dist` may choose as `mse` does.
@pytest.mark.parametrize(("precision", "distinct"), [("int4_weight", 6), ("int8", 5)])
def test_the_six_losses_give_different_models(precision, distinct):
    model = ir.to_proto(build("(float[N,64] x) => (y) {y = MatMul(x, w)}", w=(64, 64)))
    data = [{"x": x.reshape(-1, 64)} for x in tailed_samples(8, 1024)]
    weights = set()
    for loss in config.LOSSES:
        result = onnxq.convert(
            model, precision=precision, data=data, loss=loss, activations="static"
        )
        weights.add(b"".join(tensor.raw_data for tensor in result.model.graph.initializer))
        assert result.evidence.sqnr_db > 15
    assert len(weights) >= distinct


@pytest.mark.parametrize("levels", [2, 5, 17, 256])
def test_kld_keeps_the_range_of_a_tensor_with_few_distinct_values(levels):
    pixels = np.random.default_rng(levels).integers(0, levels, (8, 4096)) / (levels - 1)
    samples = ((pixels - 0.3) / 0.38).astype(np.float32)
    scale, zero = searched(samples, FORMATS["uint8"], "kld")
    rounded = (np.clip(np.round(samples / scale) + zero, 0, 255) - zero) * scale
    assert np.square(rounded - samples).sum() < 1e-3 * np.square(samples).sum()
