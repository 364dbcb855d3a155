import numpy as np
import pytest
from fixtures.passes import build, run

from onnxq.conversion.calibration.moments import Moments
from onnxq.passes.core.layers import Layer

EVERY_ROW = 10**6


def layer_model(node, shape, weight):
    return build(f"(float[{','.join(map(str, shape))}] x) => (y) {{y = {node}(x, w)}}", w=weight)


def moments_of(model, runs, rows=EVERY_ROW, widest=64):
    moments = Moments(Layer(model.graph[0]), rows, widest)
    for values in runs:
        moments.add(values)
    moments.flush()
    return moments.sums()


def normal(*shape):
    return np.random.default_rng(0).normal(0.5, 1, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("attributes", "groups", "kernel"),
    [
        ("", 1, (1, 1)),
        (", pads=[1,0,2,1], strides=[2,1]", 1, (3, 2)),
        (", dilations=[2,1], pads=[1,1,1,1]", 2, (3, 3)),
        (', auto_pad="SAME_UPPER", strides=[2,2]', 4, (2, 3)),
        (', auto_pad="SAME_LOWER", strides=[2,2]', 1, (2, 3)),
        (', auto_pad="VALID", strides=[3]', 2, (3,)),
        ("", 1, (2, 1, 2)),
    ],
)
def test_a_conv_has_the_moments_of_its_patches(attributes, groups, kernel):
    node, shape = f"Conv<group={groups}{attributes}>", (2, 4, *(7, 6, 3)[: len(kernel)])
    columns = 4 // groups * np.prod(kernel)
    # With one filter for each tap, the runtime's own Conv writes out the patches.
    taps = np.tile(np.eye(columns), (groups, 1)).reshape(-1, 4 // groups, *kernel)
    model, runs = layer_model(node, shape, taps), normal(3, *shape)
    patches = np.concatenate([run(model, {"x": x})[0] for x in runs])
    patches = np.moveaxis(patches, 1, 0).reshape(groups, columns, -1)

    moments = moments_of(model, runs)
    assert moments.rows == patches.shape[-1]
    np.testing.assert_allclose(moments.mean, patches.mean(-1), atol=1e-5)
    products = patches @ patches.swapaxes(1, 2) / moments.rows
    np.testing.assert_allclose(moments.correlations(centered=False)[:, 0], products, atol=1e-5)


def test_wide_rows_keep_the_blocks_on_the_diagonal():
    runs = normal(4, 2, 100, 10)
    moments = moments_of(layer_model("MatMul", (2, 100, 10), (10, 3)), runs, widest=4)
    rows = np.pad(runs.reshape(-1, 10), [(0, 0), (0, 2)])
    for centered, whole in ((False, rows.T @ rows / 800), (True, np.cov(rows.T, bias=True))):
        blocks = [whole[start : start + 4, start : start + 4] for start in (0, 4, 8)]
        atol = 5e-3 if centered else 1e-5
        np.testing.assert_allclose(moments.correlations(centered=centered), [blocks], atol=atol)


def test_a_constant_input_has_no_negative_variance():
    runs = np.full((20, 500, 4), 1234.567, np.float32)
    moments = moments_of(layer_model("Gemm", (500, 4), (4, 3)), runs)
    assert (moments.correlations(centered=True) > 0).all()


def test_a_choice_of_rows_is_repeatable_and_representative():
    model, runs = layer_model("MatMul", (1000, 4), (4, 3)), np.sort(normal(8, 1000, 4), axis=1)
    first, second = (moments_of(model, runs, rows=100, widest=0) for _ in range(2))
    assert first.rows == 800 and first.correlations(centered=False) is None
    np.testing.assert_array_equal(first.mean, second.mean)
    np.testing.assert_allclose(first.mean[0], runs.mean((0, 1)), atol=0.15)


@pytest.mark.parametrize(
    "values", [np.zeros((0, 4)), np.full((2, 4), np.nan), np.full((2, 4), 1e30)]
)
def test_empty_or_overflowing_inputs_are_unusable(values):
    with np.errstate(all="ignore"):
        moments = moments_of(layer_model("MatMul", ("N", 4), (4, 3)), [values.astype(np.float32)])
    assert moments is None
