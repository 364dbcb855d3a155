import numpy as np
import pytest
from fixtures.detectors import FORMS, corners_of, laid_out, pictures, replaying, scene
from fixtures.judged import judged
from fixtures.models import parsed
from PIL import Image

import onnxq
from onnxq.data.boxes import Boxes
from onnxq.tasks.config import LAYOUT_NAMES
from onnxq.tasks.detection.layouts import LAYOUTS
from onnxq.tasks.detection.overlap import overlaps, unsuppressed

DATA = pictures(16)


def detector(form, boxes=None, objectness=1.0):
    own, sureness, classes = scene()
    return replaying(
        **laid_out(form, own if boxes is None else boxes, sureness * objectness, classes)
    )


def labelled(numbering=lambda classes: classes):
    boxes, objectness, classes = scene()
    for picture, box, sureness, odds in zip(DATA, boxes, objectness, classes, strict=True):
        sure = sureness[:, 0] > 0.5
        truth = Boxes(corners_of(box[sure]), numbering(odds[sure].argmax(1)), np.ones(3))
        yield {"input": picture[None], "label": _one(truth)}


def _one(item):
    labels = np.empty(1, object)
    labels[0] = item
    return labels


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_is_recognized_and_decoded_to_the_true_boxes(form):
    score = judged(detector(form), detector(form), labelled())
    assert (score.task, score.verdict) == ("detection", "good")
    assert score.assumption.split(",")[0].endswith(f"layout {form.split()[0]}")
    assert score.agreement == 100 and "all 96 that the two models find" in score.finding
    assert score.metrics == {"map": pytest.approx(100)}


@pytest.mark.parametrize("form", FORMS)
def test_a_detector_that_finds_nothing_is_broken(form):
    score = judged(detector(form), detector(form, objectness=0.2), DATA)
    assert (score.verdict, score.agreement) == ("broken", 0)


def test_every_gate_fails_on_a_broken_model_whatever_its_limit():
    models = detector("yolov5"), detector("yolov5", objectness=0.2)
    with pytest.raises(onnxq.OnnxqError, match="broken: the scores keep only") as failure:
        onnxq.compare(*models, data=DATA, min_sqnr=30)
    assert failure.value.comparison.sqnr_db > 30


def test_boxes_that_still_overlap_but_have_moved_are_degraded():
    boxes, *_ = scene()
    score = judged(
        detector("yolov8"), detector("yolov8", boxes + np.array([0.5, 0, 0, 0])), labelled()
    )
    assert (score.agreement, score.verdict) == (100, "degraded")
    assert 60 < score.metrics["map"] < 90


def test_agreement_counts_the_boxes_of_both_models():
    boxes, *_ = scene()
    boxes[:4, 9, 0] += 20
    score = judged(detector("ssd"), detector("ssd", boxes), DATA)
    assert score.agreement == pytest.approx(100 * (96 - 8) / 96)
    assert score.agreement_interval[0] < score.agreement < score.agreement_interval[1]
    assert {change.number for change in score.changes} == {0, 1, 2, 3}


@pytest.mark.parametrize("numbering", [lambda x: x + 1, lambda x: 10 * x + 7], ids=["1", "sparse"])
def test_labels_may_number_the_classes_otherwise(numbering):
    score = judged(detector("yolox"), detector("yolox"), labelled(numbering))
    assert score.metrics["map"] == pytest.approx(100)


def test_with_no_boxes_to_compare_the_verdict_is_unknown():
    score = judged(detector("yolox", objectness=0.1), detector("yolox", objectness=0.05), DATA)
    assert (score.verdict, score.agreement) == ("unknown", None)


def test_an_unknown_layout_is_a_signal_with_a_hint_until_it_is_named():
    table = laid_out("yolov5", *scene())["y"][:, :-1]
    model = replaying(y=np.concatenate([table, table * 0], 1))
    score = judged(model, model, DATA)
    assert (score.task, score.agreement) == ("signal", None)
    assert "--task detection:LAYOUT" in score.assumption
    assert judged(model, model, DATA, task="Detection:YOLOv5").agreement == 100
    with pytest.raises(onnxq.OnnxqError, match=r"detection:detr needs .* gives y \[1, 166, 11\]"):
        judged(model, model, DATA, task="detection:detr")


@pytest.mark.parametrize("form", ["sigmoid detr", "plain scores"])
def test_a_detector_of_one_class_that_finds_nothing_is_broken(form):
    def model(factor):
        boxes, scores, _ = scene()
        scores = scores * factor
        if form == "plain scores":
            return replaying(boxes=corners_of(boxes), scores=scores[..., 0])
        return replaying(a=np.log(scores / (1 - scores)), b=np.clip(boxes / 64, 0, 1))

    score = judged(model(1), model(0.1), DATA)
    assert (score.task, score.verdict, score.agreement) == ("detection", "broken", 0)


def test_boxes_in_an_unknown_layout_pass_for_no_other_task():
    boxes, scores, _ = scene()
    model = replaying(offsets=boxes - 30, scores=scores[..., 0])
    assert "no layout" in judged(model, model, DATA).assumption


def test_lists_of_another_length_count_as_errors():
    def thresholded(least):
        boxes, objectness, _ = scene(1)
        return parsed(
            """g (uint8[1,3,64,64] input) => (float[n,4] boxes, int64[n] labels, float[n] scores) {
                p = Cast<to=1>(input) m = ReduceMin<keepdims=0>(p) z = Mul(m, zero) s = Add(all, z)
                keep = Greater(s, least) boxes = Compress<axis=0>(corners, keep)
                labels = Compress<axis=0>(ones, keep) scores = Compress<axis=0>(s, keep)
            }""",
            corners=corners_of(boxes[0]).astype(np.float32),
            all=objectness[0, :, 0].astype(np.float32),
            ones=np.ones(boxes.shape[1], np.int64),
            zero=np.float32(0),
            least=np.float32(least),
        )

    score = judged(thresholded(0.5), thresholded(0.99), DATA)
    assert (score.task, score.verdict, score.agreement) == ("detection", "broken", 0)
    assert score.sqnr_db <= 0 and score.centered_sqnr_db <= 0


@pytest.mark.parametrize("seed", range(5))
def test_suppression_keeps_what_a_plain_loop_keeps(seed):
    rng = np.random.default_rng(seed)
    corners = corners_of(rng.uniform([20, 20, 10, 10], [26, 26, 20, 20], (60, 4)))
    boxes = Boxes(corners, rng.integers(2, size=60), rng.uniform(0.1, 1, 60))

    def iou(a, b):
        both = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return both / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - both)

    kept = []
    for index in np.argsort(-boxes.scores):
        rivals = (corners[k] for k in kept if boxes.classes[k] == boxes.classes[index])
        kept += [index] * all(iou(corners[index], rival) <= 0.65 for rival in rivals)
    order = np.argsort(-boxes.scores)
    np.testing.assert_array_equal(order[unsuppressed(boxes.take(order))], kept)
    assert overlaps(corners, corners)[0, 1] == pytest.approx(iou(*corners[:2]))
    assert 2 < len(kept) < 60


def test_the_option_offers_every_layout():
    assert tuple(LAYOUTS) == LAYOUT_NAMES


def _points(x, y, width, height):
    return [(x + dx * width, y + dy * height) for dx, dy in ((0, -0.2), (0.1, 0), (-0.1, 0.2))]


def _outline(x, y, width, height):
    return [x - width / 2, y, x, y - height / 2, x + width / 2, y, x, y + height / 2]


YOLO_ROWS = {
    "boxes": lambda *box: box,
    "confidence last": lambda *box: [*box, 0.9],
    "confidence first": lambda *box: [0.9, *box],
    "oriented": _outline,
    "oriented, confidence": lambda *box: [*_outline(*box), 0.9],
    "polygons among boxes": lambda *box: box if box[0] < 0.5 else [*_outline(*box), *box[:2]],
    "one key point": lambda *box: [*box, *box[:2]],
    "pose of two numbers": lambda *box: [*box, *np.ravel(_points(*box)), 0, 0],
    "pose of three": lambda *box: [*box, *np.ravel([(*x, 2) for x in _points(*box)])],
    "pose, all occluded": lambda *box: [*box, *np.ravel([(*x, 1) for x in _points(*box)[:2]])],
}


def yolo_set(root, row_of, numbering=int):
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for number, sample in enumerate(labelled()):
        picture, [truth] = sample["input"][0], sample["label"]
        Image.fromarray(picture.transpose(1, 2, 0)).save(root / f"images/{number:02}.png")
        starts, ends = np.hsplit(truth.corners / picture.shape[-1], 2)
        boxes = zip(truth.classes, np.hstack([(starts + ends) / 2, ends - starts]), strict=True)
        rows = (" ".join(map(str, [numbering(kind), *row_of(*box)])) for kind, box in boxes)
        (root / f"labels/{number:02}.txt").write_text("\n".join(rows))
    return root / "images"


@pytest.mark.parametrize("form", YOLO_ROWS)
def test_each_kind_of_yolo_row_gives_its_box(tmp_path, form):
    score = judged(detector("yolov8"), detector("yolov8"), yolo_set(tmp_path, YOLO_ROWS[form]))
    assert (score.metrics["map"], score.label_problem) == (pytest.approx(100), None)


@pytest.mark.parametrize(
    ("row_of", "numbering", "cause"),
    [
        (lambda x, y, w, h: [x - w / 2, y - h / 2, w, h], int, "a centre and a size"),
        (YOLO_ROWS["boxes"], lambda kind: {0: 1, 1: 0}.get(kind, kind), "another order"),
    ],
)
def test_boxes_that_the_original_does_not_fit_are_doubted(tmp_path, row_of, numbering, cause):
    result = onnxq.eval(detector("yolov8"), data=yolo_set(tmp_path, row_of, numbering))
    assert cause in result.label_problem


def test_a_bad_point_among_polygons_is_named_and_not_taken_for_a_key_point(tmp_path):
    data = yolo_set(tmp_path, _outline)
    (tmp_path / "labels/05.txt").write_text("1 0.1 0.1 0.2 0.1 40 0.3")
    with pytest.raises(onnxq.OnnxqError, match=r"05\.txt, line 1: 40 is not a share"):
        judged(detector("yolov8"), detector("yolov8"), data)


def test_a_detector_with_low_scores_fits_its_labels():
    shy = detector("yolov5", objectness=0.25)
    score = judged(shy, shy, labelled(lambda classes: classes + 1), task="detection")
    assert (score.metrics["map"], score.label_problem) == (pytest.approx(100), None)
