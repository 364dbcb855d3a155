"""How samples are split, ordered and augmented."""

import numpy as np
import pytest

from onnxq import OnnxqError
from onnxq.data.batches import Batch
from onnxq.data.draw import Draw
from onnxq.data.inputs import InputSpec
from onnxq.finetuning.corpus import Corpus, split
from onnxq.finetuning.training.augment import augmented, image_input


def numbered(count):
    return Corpus(lambda index: Batch({"x": np.array([index])}, 1), [None] * count, True)


def numbers_in(items):
    return [int(item.feed["x"][0]) for item in items]


@pytest.mark.parametrize(
    ("count", "held"), [(4, 1), (100, 25), (160, 32), (1000, 100), (9000, 512)]
)
def test_held_out_samples_neither_calibrate_nor_train(count, held):
    parts = split(numbered(count), 128, Draw())
    drawn = list(Draw().order(count))
    calibration = numbers_in(parts.samples.calibration)
    assert calibration == [index for index in drawn if index not in parts.held_out][:128]
    assert numbers_in(parts.samples.verification) == parts.held_out
    assert len(set(parts.held_out)) == held
    assert count < 256 or calibration == drawn[:128]
    assert sorted(parts.training + parts.held_out) == list(range(count))


def test_held_out_samples_span_classes_that_come_in_runs_or_in_turns():
    held_out = np.array(split(numbered(1000), 1024, Draw()).held_out)
    assert set(held_out // 100) == set(held_out % 10) == set(range(10))


def test_a_run_from_before_samples_were_drawn_keeps_its_split():
    parts = split(numbered(1000), 128, Draw(0))
    assert numbers_in(parts.samples.calibration) == list(range(128))
    assert parts.held_out == sorted(128 + np.random.RandomState(0).permutation(872)[:100])


def test_too_little_data_is_refused():
    with pytest.raises(OnnxqError, match="has 3 sample"):
        split(numbered(3), 128, Draw())


@pytest.mark.hub
def test_each_epoch_has_every_sample_once_whatever_the_workers():
    from onnxq.finetuning.training.loader import Loader

    def drawn(seed, workers):
        loader = Loader(numbered(50), list(range(10, 40)), None, seed, workers)
        batches = loader.batches(range(first, first + 4) for first in range(0, 60, 4))
        return [number for items in batches for number in numbers_in(items)]

    order = drawn(0, 1)
    assert sorted(order[:30]) == sorted(order[30:]) == list(range(10, 40))
    assert order[:30] != order[30:]
    assert order == drawn(0, 4) != drawn(1, 4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_images_are_cropped_and_flipped_across_only(dtype, order):
    down, across = np.mgrid[:40, :48] * 5
    image = np.array([[across, down, across * 0 + 7]], dtype).transpose(order)
    spec, rng, flips = InputSpec("x", np.dtype(dtype), image.shape), np.random.default_rng(0), 0
    assert image_input([spec], {"x": image}, keeps_labels=True) == spec
    areas = []
    for _ in range(60):
        changed = augmented({"x": image}, spec, rng)["x"]
        assert (changed.shape, changed.dtype) == (image.shape, image.dtype)
        x, y, flat = changed.transpose(np.argsort(order))[0].astype(float)
        np.testing.assert_allclose(flat, 7, 1e-5)
        assert y[-1, 0] > y[0, 0]
        flips += x[0, 0] > x[0, -1]
        areas.append(np.ptp(x) * np.ptp(y) / (across.max() * down.max()))
    assert 15 < flips < 45
    assert 0.3 < min(areas) < 0.5 < 0.8 < max(areas) <= 1


def test_labelled_images_that_are_no_photographs_are_left_alone():
    digit = {"x": np.zeros((1, 1, 28, 28), np.uint8)}
    spec = InputSpec("x", np.dtype(np.uint8), (None, 1, 28, 28))
    assert image_input([spec], digit, keeps_labels=True) is None
    assert image_input([spec], digit, keeps_labels=False) == spec
