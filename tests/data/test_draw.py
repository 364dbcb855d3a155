"""Samples come from across any source whose length is known."""

import pickle
from itertools import islice

import numpy as np
import pytest
from fixtures.batch import noted
from fixtures.models import PIXELS, joined, labels_of, save_colour, spec

from onnxq.data.config import DataConfig
from onnxq.data.draw import Draw
from onnxq.data.source import DataSource

NUMBERS = np.arange(1000, dtype=np.float32)[:, None]
INPUT = spec(shape=(1, 1))


def parts(data, stops, model_input=INPUT, draw=None):
    return DataSource(DataConfig.of(data=data)).parts([model_input], stops, draw or Draw())


def first(count, length):
    return np.array([*islice(Draw().order(length), count)])


@pytest.mark.parametrize("length", [0, 1, 2, 7, 160, 1000])
def test_every_sample_comes_once(length):
    assert sorted(Draw().order(length)) == list(range(length))


def test_the_order_is_the_one_that_stored_plans_count_on():
    assert first(8, 1000).tolist() == [856, 468, 84, 706, 322, 947, 557, 177]


@pytest.mark.parametrize("length", [160, 256, 1000, 1597, 50_000, 10**12])
def test_sorted_and_periodic_classes_are_all_drawn(length):
    calibration, held_out = np.split(first(160, length), [128])
    assert set(calibration * 32 // length) == set(range(32))
    assert set(held_out * 8 // length) == set(range(8))
    assert all(len(set(calibration % period)) == period for period in range(2, 17))
    assert all(len(set(held_out % period)) == period for period in range(2, 5))


FORMS = {
    "array": lambda: NUMBERS,
    "labelled": lambda: {"x": NUMBERS, "label": NUMBERS[:, 0]},
    "listed rows": lambda: {"x": [*NUMBERS]},
    "feeds": lambda: [{"x": row[None]} for row in NUMBERS],
    "stacks": lambda: [{"x": stack} for stack in np.split(NUMBERS, 4)],
    "stacks that each hold every class": lambda: [NUMBERS[n::100] for n in range(100)],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_drawn_from_throughout(tmp_path, form):
    (tmp_path / "data.pickle").write_bytes(pickle.dumps(FORMS[form]()))
    calibration, held_out = parts(tmp_path / "data.pickle", [64, 96])
    numbers = joined([*calibration, *held_out])[:, 0]
    assert len(set(numbers)) == 96
    assert set(numbers[:64] // 100) == set(range(10))
    if form == "labelled":
        assert labels_of(calibration) == numbers[:64].tolist()


def test_samples_that_are_not_drawn_are_not_read():
    feeds = [None] * 1000
    for index in first(8, 1000):
        feeds[index] = {"x": NUMBERS[index : index + 1]}
    assert len(parts(feeds, [8])[0]) == 8


def test_a_generator_keeps_its_order_and_is_read_no_further():
    rows = iter(NUMBERS[:, None])
    assert joined(parts(rows, [3])[0]).tolist() == [[0], [1], [2]]
    assert next(rows) == 3


@pytest.mark.parametrize("form", [list, iter])
def test_a_recorded_span_gives_the_same_samples_of_data_that_has_grown(form):
    [batches] = parts(form(NUMBERS[:, None]), [52], draw=Draw(50))
    assert joined(batches)[:, 0].tolist() == [*first(50, 50), 50, 51]


@pytest.mark.parametrize("source", ["flat", "flat/table.csv", "classes"])
def test_images_are_drawn_from_throughout(tmp_path, source):
    folder = tmp_path / ("classes/many" if source == "classes" else "flat")
    names = [f"{number:02}.png" for number in range(30)]
    for number, name in enumerate(names):
        save_colour(folder / name, number // 10)
    (folder / "table.csv").write_text("\n".join(names))
    save_colour(tmp_path / "classes/rare/black.png", None)
    with noted() as read:
        [batches] = parts(tmp_path / source, [6], PIXELS)
    colours = {tuple(pixel) for pixel in joined(batches, "input")[:, :, 0, 0]}
    assert len(colours) == (4 if source == "classes" else 3)
    # `onnxq batch` watches just these.
    assert [x.name for x in read if x.suffix == ".png"] == [batch.names[0] for batch in batches]
