"""Clips as the inputs of a model in one file."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fixtures.batch import noted
from fixtures.models import labels_of, read_all, spec
from fixtures.sound import RAW, WHISPER, chord, saved

import onnxq


@pytest.fixture
def read(tmp_path):
    for number, seconds in enumerate((1, 1, 0.5)):
        saved(tmp_path / f"clips/{number}.wav", chord(seconds))
    rows = "".join(f"clips/{n}.wav,{text}\n" for n, text in enumerate(("a", "b c", "d")))
    (tmp_path / "t.csv").write_text(f"file,text\n{rows}")

    def read(shape, *others, settings=RAW, data="t.csv", model="m.onnx", **options):
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
        (tmp_path / model).parent.mkdir(exist_ok=True)
        signal = replace(spec(shape=shape), model_file=tmp_path / model)
        return read_all(tmp_path / data, signal, *others, **options)

    return read


def test_clips_of_one_length_share_a_batch(read):
    batches = read((None, None), batch_size=4)
    assert [batch.feed["x"].shape for batch in batches] == [(2, 16000), (1, 8000)]
    assert labels_of(batches) == ["a", "b c", "d"]
    assert batches[0].names == ("clips/0.wav", "clips/1.wav")


@pytest.mark.parametrize(
    ("shape", "settings", "fed"),
    [
        ((None,), RAW, (16000,)),
        (None, RAW, (1, 16000)),
        ((None, 1, None), RAW, (1, 1, 16000)),
        ((4, 80, 200), WHISPER, (4, 80, 200)),
    ],
)
def test_features_get_the_axes_of_the_input(read, shape, settings, fed):
    first, *_ = read(shape, settings=settings, data="clips")
    assert (first.feed["x"].shape, first.labels) == (fed, None)


def test_a_fixed_length_is_padded_to_and_masked(read):
    *_, last = read((1, 20000), spec("attention_mask", "int64", (1, 20000)))
    assert last.feed["attention_mask"].dtype == np.int64
    assert last.feed["attention_mask"].tolist() == [[1] * 8000 + [0] * 12000]
    assert last.feed["x"][0, :8000].any() and not last.feed["x"][0, 8000:].any()


def test_settings_are_found_above_a_folder_of_graphs_only(read):
    assert read((None, None), model="onnx/m.onnx")
    with pytest.raises(onnxq.OnnxqError, match=r"no preprocessor_config\.json is beside.*m\.onnx"):
        read((None, None), model="other/m.onnx")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([(1, 8000)], {}, r"0\.wav is 1.00 s long, over the 0.5 s"),
        ([(1, 128, 200)], {"settings": WHISPER}, r"features of \[80, 200\].*\[1,128,200\]"),
        ([(1, None), spec("ids", "int64")], {}, "holds sound, but the model takes.*'ids'"),
        ([(1, 3, 8, 8)], {"data": "clips/0.wav"}, "holds sound, but the model takes"),
        ([(1, None)], {"settings": []}, r"preprocessor_config\.json holds no JSON object"),
    ],
)
def test_a_model_that_clips_cannot_feed_is_refused(read, inputs, options, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        read(*inputs, **options)


@pytest.mark.parametrize("data", ["clips", "t.csv"])
def test_a_batch_can_watch_the_clips(read, tmp_path, data):
    with noted() as files:
        read((1, None), data=data)
    assert {x for x in files if x.suffix == ".wav"} == {*(tmp_path / "clips").iterdir()}
