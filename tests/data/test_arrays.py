"""Arrays, dicts and iterables are converted where their meaning is plain, and refused otherwise."""

import itertools

import numpy as np
import pytest
from fixtures.models import PIXELS, joined, labels_of, read_all, read_batches, spec

from onnxq import OnnxqError

ROWS = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param({"x": ROWS}, id="dict"),
        pytest.param(ROWS, id="unnamed"),
        pytest.param({"x": ROWS.astype(np.float64)}, id="float64"),
        pytest.param({"x": ROWS.astype(">f4")}, id="big-endian"),
        pytest.param({"x": np.asfortranarray(ROWS)}, id="fortran"),
        pytest.param({"x": ROWS.tolist()}, id="nested lists"),
        pytest.param({"x": list(ROWS)}, id="list of rows"),
        pytest.param({"x": ROWS[:, None]}, id="stacked batches of one"),
        pytest.param({"x": ROWS, "source": "camera", "ids": np.arange(2)}, id="extra keys"),
        pytest.param([{"x": row} for row in ROWS], id="no batch axis"),
        pytest.param([{"x": ROWS[:2]}, {"x": ROWS[2:]}], id="complete feeds"),
    ],
)
def test_every_form_gives_the_same_rows(data):
    batches = read_all(data, batch_size=2)
    np.testing.assert_array_equal(joined(batches), ROWS, strict=True)
    assert batches and all(batch.feed["x"].flags.c_contiguous for batch in batches)


def test_int32_is_widened():
    batches = read_all(ROWS.astype(np.int32), spec(dtype="int64"))
    np.testing.assert_array_equal(joined(batches), ROWS.astype(np.int64), strict=True)


def test_last_batch_is_partial_and_labels_follow():
    batches = read_all({"x": ROWS, "label": np.arange(5)}, batch_size=2)
    assert [batch.count for batch in batches] == [2, 2, 1]
    assert labels_of(batches) == [0, 1, 2, 3, 4]


def test_fixed_batch_is_filled_with_repeats():
    batches = read_all({"x": ROWS, "label": np.arange(5)}, spec(shape=(4, 3)), batch_size=2)
    assert [(batch.count, batch.padding) for batch in batches] == [(4, 0), (1, 3)]
    np.testing.assert_array_equal(batches[1].feed["x"], ROWS[[4, 4, 4, 4]])
    assert labels_of(batches) == [0, 1, 2, 3, 4]


def test_batch_ends_at_a_stop():
    assert [batch.count for batch in read_all(ROWS, batch_size=4, stops=[3])] == [3, 2]


def test_batch_ends_where_shapes_change():
    data = {"x": [np.ones(3), np.ones(3), np.ones(7)]}
    batches = read_all(data, spec(shape=(None, None)), batch_size=8)
    assert [batch.feed["x"].shape for batch in batches] == [(2, 3), (1, 7)]


def test_scalar_input_is_shared_by_all_samples():
    batches = read_all({"x": ROWS, "rate": 16000}, spec(), spec("rate", "int64", ()), batch_size=3)
    assert [(batch.count, batch.feed["rate"].tolist()) for batch in batches] == [
        (3, 16000),
        (2, 16000),
    ]


def test_pairs_from_a_loader_give_labels():
    assert labels_of(read_all([(ROWS[:2], np.array([4, 5])), (ROWS[2], 6)])) == [4, 5, 6]


def test_text_reaches_a_string_input():
    batches = read_all(np.array([["été"], ["b"]]), spec(dtype=object, shape=(None, 1)))
    assert joined(batches).tolist() == [["été"], ["b"]]


def test_samples_are_read_only_when_needed():
    counter = itertools.count()
    endless = ({"x": np.full(3, index)} for index in counter)
    assert next(read_batches(endless, [spec()], batch_size=4)).count == 4
    assert next(counter) == 4


def test_callers_array_is_not_shared():
    assert not np.shares_memory(read_all(ROWS)[0].feed["x"], ROWS)


def test_raw_pixels_for_a_float_input_get_a_warning(caplog):
    read_all(np.zeros((1, 3, 8, 8), np.uint8), spec(shape=(None, 3, 8, 8)))
    assert "normalize" in caplog.text


@pytest.mark.parametrize(
    ("data", "inputs", "message"),
    [
        (
            np.zeros((2, 8, 8, 3), np.uint8),
            [PIXELS],
            r"'input' got uint8 \[2,8,8,3\], but takes uint8 \[\?,3,8,8\].*NHWC.*\(0, 3, 1, 2\)",
        ),
        (np.full((2, 3, 8, 8), 0.5), [PIXELS], "0–1 floats: multiply by 255"),
        (np.full((2, 3, 8, 8), 256), [PIXELS], "none is rounded or wrapped"),
        (np.full((1, 3), 2**31), [spec(dtype="int32")], "none is rounded or wrapped"),
        (np.full((1, 3), 1.5), [spec(dtype="int64")], "whole numbers"),
        (np.full((1, 3), 1e60), [spec()], "overflow"),
        (np.where(ROWS == 7, np.nan, ROWS), [spec(dtype="int64")], "sample 2: input 'x' got NaN"),
        (np.full((1, 3), np.inf), [spec()], "infinity"),
        (np.array([["a", "b", "c"]]), [spec()], "tokenized"),
        (np.zeros((0, 3)), [spec()], "no samples"),
        ([], [spec()], "no samples"),
        (np.zeros((2, 4)), [spec()], r"got float64 \[2,4\], but takes float32 \[\?,3\]"),
        ({"X": ROWS, "y": ROWS}, [spec()], "no array for the input 'x'.*'X', 'y'"),
        (ROWS, [spec(), spec("y")], "no input names"),
        ({"x": ROWS, "y": ROWS[:2]}, [spec(), spec("y")], "different numbers of samples"),
        ({"x": ROWS, "label": [1, 2]}, [spec()], "5 samples but 2 labels"),
        (7, [spec()], "of type int"),
    ],
)
def test_refusal_names_the_cause(data, inputs, message):
    with pytest.raises(OnnxqError, match=message):
        read_all(data, *inputs)
