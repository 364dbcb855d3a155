import base64
import io
import re
import wave
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from fixtures.detectors import SIDE, pictures, replaying
from fixtures.models import parsed
from onnx import helper, numpy_helper
from PIL import Image
from tokenizers import Tokenizer, models

from onnxq.analysis.answers import Change
from onnxq.analysis.config import CompareConfig
from onnxq.analysis.reporting.samples import boxes, sound
from onnxq.analysis.reporting.samples.canvas import BADGE_SIZE, Canvas
from onnxq.analysis.reporting.samples.changes import changed_heads
from onnxq.analysis.reporting.samples.pictures import pixels_of
from onnxq.analysis.scoring import Scorer
from onnxq.data.batches import Batch
from onnxq.data.boxes import Boxes
from onnxq.io.load import load_model
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime

PIXELS = np.random.default_rng(0).integers(256, size=(2, 40, 50, 3), dtype=np.uint8)


def heads_shown(original, other, batch, task=None, tokenizer=None):
    scorer = Scorer(load_model(original), Spool([batch]), Runtime(), CompareConfig.of(task=task))
    other = load_model(other)
    return list(changed_heads(scorer, scorer.score(other.model, "the other"), other, tokenizer))


def shown(*arguments):
    [head] = heads_shown(*arguments)
    return head.samples


def replayed(before, after, task, **metadata):
    """Return what is shown of two models that give these rows."""
    helper.set_model_props(original := replaying(y=before), metadata)
    batch = Batch({"input": pictures(len(before))}, len(before))
    return shown(original, replaying(y=after), batch, task)


def content_of(url):
    return io.BytesIO(base64.b64decode(url.partition(",")[2]))


def numbers_in(answer, kind):
    paths = " ".join(shape.path for shape in answer.shapes if shape.kind == kind)
    return np.array(re.findall(r"[ML](\S+) ([-\d.]+)", paths), float)


def lines_of(sample):
    return [[line.text for line in answer.lines] for answer in sample.contrast.answers]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "feed",
    [PIXELS, PIXELS / 1, PIXELS / 255, (PIXELS / 255 - [0.48, 0.45, 0.4]) / [0.22, 0.23, 0.2]],
    ids=["uint8", "float", "unit", "normalized"],
)
def test_every_form_of_input_gives_the_picture_back(feed, axes):
    batch = Batch({"x": feed.transpose(axes)}, 2)
    assert np.abs(pixels_of(batch, 1) - PIXELS[1].astype(int)).max() <= 2
    assert pixels_of(batch, 2) is None


def test_a_tagger_shows_the_tokens_that_changed():
    def tagger(tags):
        model = parsed("g (int64[N,L] ids) => (float[N,L,3] logits) { logits = Gather(t, ids) }")
        table = np.float32([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]])[tags]
        model.graph.initializer.append(numpy_helper.from_array(table, "t"))
        return model

    batch = Batch({"ids": np.array([[0, 1, 2], [1, 3, 0]])}, 2, names=("a b c", "b d a"))
    [sample] = shown(tagger([0, 1, 2, 0]), tagger([0, 1, 2, 2]), batch, None)
    assert (sample.name, sample.contrast.note, sample.picture) == (
        "b d a",
        "1 of 3 tokens changed",
        None,
    )
    assert lines_of(sample) == [["token 2 (id 3): class 0, 80%"], ["token 2 (id 3): class 2, 80%"]]


def test_an_embedder_shows_the_cosine_and_both_models_neighbours():
    before = np.eye(6) + np.arange(6) / 100
    after = np.vstack([before[:5], [0.8, 0, 0, 0, 0, 0.6]])
    first, *_ = replayed(before, after, "embedding")
    cosine = before[5] @ after[5] / np.linalg.norm(before[5])
    assert first.name == "Batch 1, row 6" and first.contrast.note.endswith(f"{cosine:.4f}")
    old, new = ([(x.text[:14], x.kind) for x in side.lines] for side in first.contrast.answers)
    assert old == [("Batch 1, row 5", "lost"), ("Batch 1, row 4", "lost"), ("Batch 1, row 3", "")]
    assert new[0] == ("Batch 1, row 1", "new")


def test_tags_are_lost_and_new_by_name():
    before, after = np.array([[0.9, 0.8, 0.1]]), np.array([[0.9, 0.2, 0.7]])
    [sample] = replayed(before, after, "multi-label", names="['sky', 'sea', 'sun']")
    assert sample.contrast.note == "1 lost, 1 new, 1 kept"
    assert lines_of(sample) == [
        ["sea, 80% (now 20%)", "sky, 90%"],
        ["sun, 70% (was 10%)", "sky, 90%"],
    ]


def test_a_rank_is_among_the_same_models_scores():
    before = np.array([[4.0], [3], [2], [1]])
    first, *_ = replayed(before, np.array([[10.0], [13], [12], [11]]), "ranking")
    assert first.contrast.note == "among 4 samples"
    assert lines_of(first) == [["place 1", "score 4"], ["place 4", "score 10"]]


@pytest.mark.parametrize("where", ["beside", "given", "nowhere"])
def test_a_span_is_in_words_if_the_tokenizer_is_at_hand(where, tmp_path):
    def reader(first, last):
        model = parsed(
            "g (int64[N,L] ids) => (float[N,L] start, float[N,L] end) "
            "{ start = Gather(s, ids) end = Gather(e, ids) }"
        )
        tables = np.eye(4, dtype=np.float32)[[first, last]] * 20
        model.graph.initializer.extend(map(numpy_helper.from_array, tables, "se"))
        return model

    words = Tokenizer(models.WordLevel({"who": 0, "Ada": 1, "Lovelace": 2, "did": 3}, "who"))
    file = tmp_path / ("tokenizer.json" if where == "beside" else "words.json")
    words.save(str(file))
    onnx.save(reader(1, 2), original := tmp_path / "model.onnx")
    batch, given = Batch({"ids": np.array([[0, 3, 1, 2]])}, 1), str(file) * (where == "given")
    [sample] = shown(original, reader(3, 3), batch, None, given or None)
    expected = [["“Ada Lovelace”", "tokens 3 to 4, 100%"], ["“did”", "tokens 2 to 2, 100%"]]
    assert lines_of(sample) == [x[where == "nowhere" :] for x in expected]


def test_the_deciding_head_is_first_and_only_its_own_classes_are_named():
    kinds, grades = (np.eye(n)[np.arange(40) % n] * (1 - 0.01 * n) + 0.01 for n in (2, 4))
    original = replaying(kind=kinds, grade=grades)
    helper.set_model_props(original, {"names": repr([*"abcd"])})
    other = replaying(kind=np.vstack([kinds[1], kinds[1:]]), grade=grades[::-1])
    first, second = heads_shown(original, other, Batch({"input": pictures(40)}, 40))
    assert (first.task.reads, len(first.samples)) == (("grade",), 3)
    assert lines_of(first.samples[0]) == [["a, 97%"], ["d, 97%"]]
    assert lines_of(second.samples[0]) == [["class 0, 99%"], ["class 1, 99%"]]


@pytest.mark.parametrize("unit", [1, SIDE, 10_000], ids=["shares", "pixels", "neither"])
def test_coordinates_are_drawn_if_they_fit_the_picture(unit):
    before = np.random.default_rng(0).uniform(0.2, 0.7, (8, 5, 2))
    after = before.copy()
    after[2, 3, 0] += 0.25
    [sample] = replayed(before * unit, after * unit, "keypoints")
    assert [line[0][:10] for line in lines_of(sample)] == ["point 3 at"] * 2
    if unit > SIDE:
        assert sample.contrast.aspect is None and sample.contrast.note == "1 of 5 points changed"
        return
    assert sample.contrast.note.endswith("by up to 16 pixels")
    converted = sample.contrast.answers[1]
    assert numbers_in(converted, "point") == pytest.approx(100 * after[2], abs=0.06)
    move = 100 * np.array([before[2, 3], after[2, 3]])
    assert numbers_in(converted, "move") == pytest.approx(move, abs=0.06)


def test_a_peak_that_vanishes_leaves_a_cross():
    before = np.zeros((2, 2, 8, 8))
    before[:, 0, 1, 6] = before[:, 1, 4, 4] = 1
    [sample] = replayed(before, before * [[[[1]], [[1]]], [[[0]], [[1]]]], "keypoints")
    assert lines_of(sample) == [["point 0 at x 52, y 12"], ["point 0 is not seen"]]
    assert [shape.kind for shape in sample.contrast.answers[1].shapes] == ["cross", "point"]


def box_view(expected, actual):
    context = SimpleNamespace(
        run_of=lambda _: SimpleNamespace(image_shape=(3, 100, 200)), class_name=str
    )
    return boxes.boxes(Change(1, None, 0, 0, expected, actual), context)


def test_a_box_that_turns_is_lost_and_drawn_as_it_is_turned():
    flat = np.array([[60.0, 40, 140, 60]]), np.zeros(1), np.ones(1)
    view = box_view(*(Boxes(*flat, angles=np.array([x])) for x in (0, np.pi / 2)))
    assert (view.note, view.aspect) == ("1 lost, 1 new, 0 kept", 2)
    assert numbers_in(view.answers[1], "new").tolist() == [[55, 5], [55, 45], [45, 45], [45, 5]]


def test_points_and_masks_follow_their_box_in_any_order():
    corners = np.array([[0.0, 0, 100, 100], [100, 0, 200, 100]])
    points = np.array([[[10.0, 10, 1], [20, 20, 1]], [[150, 50, 1], [160, 60, 0]]])
    masks = np.array([[[1, 1, 0, 0]], [[0, 0, 1, 1]]], bool)
    expected = Boxes(corners, np.zeros(2), np.ones(2), points=points, masks=masks)
    actual = expected.take(np.array([1, 0]))
    actual.points[0, 0, 0], actual.points[1, 1, 2], actual.masks[0, 0, 3] = 158, 0, False
    view = box_view(expected, actual)
    assert view.note.split("; ") == [
        "0 lost, 0 new, 2 kept with a mean IoU of 1.00",
        "1 of 3 key points are lost",
        "key points moved by 4.0 pixels on average",
        "25% of the masks' pixels changed",
    ]
    before, after = (np.asarray(Image.open(content_of(x.mask)))[0] for x in view.answers)
    assert (before[:3] == after[:3]).all() and before[3, 3] > before[2, 3] > 0
    nothing = expected.take(np.zeros(2, bool))
    assert box_view(expected, nothing).note.startswith("2 lost, 0 new, 0 kept")
    assert box_view(nothing, expected).note.startswith("0 lost, 2 new, 0 kept")


def test_a_second_box_on_one_object_is_new():
    one = Boxes(np.array([[0.0, 0, 50, 50]]), np.zeros(1), np.ones(1))
    assert box_view(one, one.take(np.array([0, 0]))).note.startswith("0 lost, 1 new, 1 kept")


@pytest.mark.parametrize(("height", "count"), [(300, 12), (100, 12), (9, 7), (4, 0)])
def test_badges_stay_in_the_picture_and_apart(height, count):
    canvas = Canvas(100, height)
    for place in np.random.default_rng(0).normal(100, 3, (12, 2)):
        canvas.badge("lost", "", place)
    spots = np.array([(x.left, x.top) for x in canvas.answer([]).badges]).reshape(-1, 2)
    assert (
        len(spots) >= count and (spots >= 0).all() and (spots + BADGE_SIZE <= [100, height]).all()
    )
    assert (abs(spots[:, None] - spots) <= BADGE_SIZE).all(2).sum() == len(spots)


def heard(answer):
    with wave.open(content_of(answer.sound)) as file:
        return file.getframerate(), np.frombuffer(file.readframes(10**7), np.int16)


@pytest.mark.parametrize(("gain", "ratio"), [(0.5, 0.5), (0, 0), (2, 2), (1e30, 4)])
def test_both_clips_have_one_gain_which_keeps_the_original_audible(gain, ratio):
    tone = np.sin(np.arange(4096) / 9)[None] * 300
    view = sound.clips(Change(1, None, 0, 0, tone, tone * gain), SimpleNamespace(sample_rate=None))
    (rate, first), (_, second) = map(heard, view.answers)
    assert (rate, view.note) == (16_000, "16,000 Hz is assumed")
    assert np.corrcoef(first, tone[0])[0, 1] > 0.99999 and first.max() > 5000
    assert second.max() / first.max() == pytest.approx(ratio, abs=0.001)


def test_a_long_sound_is_cut_to_the_part_and_channel_that_changed():
    before = np.tile(np.sin(np.arange(10**6) / 9), (2, 1))
    after = before.copy()
    after[1, -100:] = 0
    view = sound.clips(Change(1, None, 0, 0, before, after), SimpleNamespace(sample_rate=10_000))
    assert view.note == "10,000 Hz, channel 2 of 2"
    assert view.answers[1].lines[0].text == "73.8 s to 100.0 s of 100.00 s"
    assert len(samples := heard(view.answers[1])[1]) == 2**18 and not samples[-100:].any()


def test_few_sounds_are_embedded():
    tones = np.sin(np.arange(4096) / np.arange(2, 10)[:, None])
    assert len(replayed(tones, tones / 2, "audio")) == 3


def test_a_users_own_answers_are_shown_in_brief(tmp_path):
    (task := tmp_path / "own.py").write_text(
        "def decode(outputs): return outputs['y'].tolist()\ndef agree(a, b): return a == b"
    )
    pair = (replaying(y=np.full((1, 5000), x)) for x in (1, 2))
    [sample] = shown(*pair, Batch({"input": pictures(1)}, 1), task)
    assert lines_of(sample) == [["[1, 1, 1, 1, 1, 1, ...]"], ["[2, 2, 2, 2, 2, 2, ...]"]]
