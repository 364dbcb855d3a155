import numpy as np
import pytest

from onnxq.passes.core.orthogonal import Orthogonal


@pytest.mark.parametrize("width", [2, 7, 64, 96, 576, 960, 1031])
def test_it_is_orthogonal_and_keeps_the_mean(width):
    q = Orthogonal(width, 0)
    matrix = q.apply(np.eye(width)).astype(np.float64)
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(width), atol=1e-6)
    np.testing.assert_allclose(matrix.sum(axis=1), 1, atol=1e-5)
    rng = np.random.default_rng(0)
    x, gains = rng.normal(size=(70, width, 2)).astype(np.float32), rng.normal(size=width)
    expected = np.einsum("acb,c,cd->adb", x, gains, matrix)
    np.testing.assert_allclose(q.apply(x, 1, gains), expected, atol=1e-5)
    np.testing.assert_allclose(q.undo(q.apply(x, 1), 1), x, atol=1e-5)


@pytest.mark.parametrize("width", [576, 768, 1024])
def test_it_is_flatter_than_a_random_rotation(width):
    random, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))
    assert np.abs(Orthogonal(width, 0).apply(np.eye(width))).max() < 0.8 * np.abs(random).max()


def test_a_seed_keeps_its_matrix():
    """Saved plans and files hold only the seed."""
    x = np.arange(12.0)
    np.testing.assert_allclose(
        Orthogonal(12, 0).apply(x)[:4], [-1.3509, 4.4226, 8.4641, 5.8453], atol=1e-4
    )
    assert not np.allclose(Orthogonal(12, 1).apply(x), Orthogonal(12, 0).apply(x))
