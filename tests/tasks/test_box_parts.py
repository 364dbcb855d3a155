"""Everything beside a detector's boxes counts, and only on the rows that matter."""

import numpy as np
import pytest
from fixtures.detectors import CELLS, SIDE, corners_of, pictures, replaying, scene
from fixtures.judged import judged
from onnx import helper, numpy_helper

from onnxq.data.boxes import Boxes
from onnxq.tasks.detection.overlap import box_ious

DATA, RNG = pictures(16), np.random.default_rng(0)
BOXES, SURENESS, CLASSES = scene()
BOXES[..., 2] *= 2
SCORES, CORNERS, SHAPE = SURENESS * CLASSES, corners_of(BOXES), BOXES.shape[:2]
BEST = np.stack([SCORES.max(-1), SCORES.argmax(-1)], -1)
PLACES = BOXES[:, :, None, :2] + RNG.uniform(-3, 3, (*SHAPE, 5, 2))
POINTS = np.concatenate([PLACES, RNG.uniform(0.5, 1, (*SHAPE, 5, 1))], -1)
ANGLES, VECTORS = RNG.uniform(-0.7, 2.3, (*SHAPE, 1)), RNG.normal(size=(*SHAPE, 8))
PROTOTYPES, MAPS = RNG.normal(size=(16, 8, 32, 32)), RNG.normal(size=(*SHAPE, 28, 28))


def joined(*parts):
    return np.concatenate([x.reshape(*SHAPE, -1) for x in parts], -1)


def raw(*extras):
    return joined(BOXES, SCORES, *extras).swapaxes(1, 2)


def top(values):
    """The five best rows, of which the last two are padding."""
    order = np.argsort(-BEST[..., 0], axis=1)[:, :5]
    rows = values[np.arange(16)[:, None], order]
    rows[:, 3:] = 0
    return rows


LISTS = {"boxes": top(CORNERS), "labels": top(SCORES.argmax(-1)), "scores": top(BEST[..., 0])}
QUERIES = {"logits": np.log(SCORES / (1 - SCORES)), "boxes": (BOXES / SIDE).clip(0, 1)}
# The outputs, and for each part its output, its place, and the words that name its loss.
MODELS = {
    "pose": (
        {"y": raw(POINTS)},
        [
            ("y", np.s_[:, 10:], "key points keep only 0%"),
            ("y", np.s_[:, 13:15], "lost key point 1"),
            ("y", np.s_[:, 12::3], "key points keep"),
        ],
    ),
    "pose of two numbers": ({"y": raw(PLACES)}, [("y", np.s_[:, 10:], "key points")]),
    "top pose": ({"y": top(joined(CORNERS, BEST, POINTS))}, [("y", np.s_[..., 6:], "key points")]),
    "oriented": ({"y": raw(ANGLES)}, [("y", np.s_[:, 10], "angles")]),
    "top oriented": ({"y": top(joined(BOXES, BEST, ANGLES))}, [("y", np.s_[..., 6], "angles")]),
    "angle first": ({"y": top(joined(BOXES, ANGLES, BEST))}, [("y", np.s_[..., 4], "angles")]),
    "prototypes": (
        {"y": raw(VECTORS), "maps": PROTOTYPES},
        [("y", np.s_[:, 10:], "masks"), ("maps", np.s_[:, :2], "masks")],
    ),
    "mask r-cnn": (
        LISTS | {"masks": top(1 / (1 + np.exp(MAPS)))[:, :, None]},
        [("masks", np.s_[:], "masks")],
    ),
    "keypoint r-cnn": (
        LISTS | {"points": top(POINTS), "peaks": top(VECTORS[..., :5])},
        [("points", np.s_[:], "key points"), ("peaks", np.s_[:], "peaks")],
    ),
    "detr masks": (QUERIES | {"masks": MAPS[..., :16, :16]}, [("masks", np.s_[:], "masks")]),
    "tracker": ({"y": raw(), "ids": VECTORS.swapaxes(1, 2)}, [("ids", np.s_[:, 3], "ids")]),
    "unknown columns": ({"y": raw(VECTORS)}, [("y", np.s_[:, -1], "columns of y")]),
    "faces": (
        {"boxes": CORNERS, "offsets": VECTORS, "scores": SCORES},
        [("offsets", np.s_[..., :2], "offsets")],
    ),
    "counted": (LISTS | {"count": np.full((16, 1), 3)}, [("count", np.s_[:], "count")]),
    "classes": (
        {"y": raw()},
        [("y", np.s_[:, 9], "boxes of class 5"), ("y", np.s_[:, 4:, :16], "boxes")],
    ),
    "rt-detr": ({"y": top(joined(BOXES / SIDE, BEST))}, [("y", np.s_[..., 5], "boxes")]),
    "old rt-detr": (
        {"y": joined(QUERIES["boxes"], SCORES)[:, :70]},
        [("y", np.s_[..., 4], "boxes of class 0")],
    ),
}


def score_of(outputs, **changed):
    return judged(replaying(**outputs), replaying(**outputs | changed), DATA)


@pytest.mark.parametrize("model", MODELS)
def test_the_loss_of_any_part_is_named(model):
    outputs, parts = MODELS[model]
    for name, place, words in parts:
        ruined = outputs[name].copy()
        ruined[place] = 0
        score = score_of(outputs, **{name: ruined})
        assert score.verdict in ("degraded", "broken") and words in score.finding
        assert score.noise > 0.01


@pytest.mark.parametrize("model", MODELS)
def test_rows_in_another_order_with_float_noise_are_good(model):
    outputs, rng = MODELS[model][0], np.random.default_rng(1)
    changed = {}
    for name, values in outputs.items():
        if name not in ("maps", "count"):
            values = np.flip(values, 2 if values.shape[2:] == (len(CELLS),) else 1)
        is_float = values.dtype.kind == "f"
        changed[name] = values * rng.normal(1, 1e-4, values.shape) if is_float else values
    score = score_of(outputs, **changed)
    assert (score.task, score.verdict, len(score.heads)) == ("detection", "good", 1)
    assert score.quality > 99.5


@pytest.mark.parametrize(("model", "name"), [("top pose", "y"), ("keypoint r-cnn", "points")])
def test_a_list_with_other_columns_is_broken(model, name):
    outputs = MODELS[model][0]
    score = score_of(outputs, **{name: outputs[name][..., :-1]})
    assert score.verdict == "broken" and "another shape" in score.finding


def test_extras_on_the_background_do_not_count():
    outputs = {"y": raw(VECTORS), "ids": VECTORS}
    sure = VECTORS * (SURENESS > 0.5)
    assert score_of(outputs, y=raw(sure), ids=sure).verdict == "good"


def test_an_output_that_has_no_row_for_each_box_is_another_head():
    score = score_of({"y": raw(), "lanes": PROTOTYPES[:, :2]})
    assert [head["outputs"] for head in score.heads] == [["y"], ["lanes"]]


@pytest.mark.parametrize("ratio", [1, 2])
def test_a_quarter_turn_is_another_box_unless_the_sides_swap(ratio):
    boxes = joined(BOXES[..., :2], BOXES[..., 3] * 1.05 * ratio, BOXES[..., 3])
    outputs = {"y": top(joined(boxes, BEST, ANGLES))}
    turned, swapped = (
        score_of(outputs, y=top(joined(boxes[..., order], BEST, ANGLES + np.pi / 2)))
        for order in ([0, 1, 2, 3], [0, 1, 3, 2])
    )
    assert turned.verdict == "broken" and "angles" in turned.finding
    assert (swapped.verdict, swapped.quality) == ("good", pytest.approx(100))


def test_halved_scores_and_doubled_boxes_are_losses():
    table = top(joined(CORNERS, BEST))
    for changed in (table * [1, 1, 1, 1, 0.5, 1], table[:, [0, 0, 1, 1, 2]]):
        assert score_of({"y": table}, y=changed).verdict in ("degraded", "broken")


def test_class_numbers_are_rounded():
    table = top(joined(CORNERS, BEST))
    inexact = table * [1, 1, 1, 1, 1, 0.999]
    assert score_of({"y": table}, y=inexact).quality == score_of({"y": inexact}, y=table).quality
    assert score_of({"y": table}, y=inexact).quality == pytest.approx(100)


def test_a_small_shift_and_a_box_at_the_edge_cost_little():
    scores = SCORES.copy()
    scores[:, 70, 0] = 0.305
    outputs = {"y": joined(BOXES, scores).swapaxes(1, 2)}
    scores[:, 70, 0] = 0.28
    assert score_of(outputs, y=joined(BOXES + 0.1, scores).swapaxes(1, 2)).quality > 98


@pytest.mark.parametrize(
    ("place", "words"),
    [(np.s_[:, 4 + 39], "the boxes of kind 39"), (np.s_[:, 4:, 80:], "boxes of 32 to 64 pixels")],
)
def test_many_boxes_do_not_hide_a_lost_class_or_level(place, words):
    scores, boxes = np.zeros((*SHAPE, 40)), BOXES.copy()
    scores[:, range(39), range(39)], boxes[:, 80:, 2:] = 0.9, 40
    scores[:3, 63, 39] = scores[:3, 80, 0] = 0.9
    table = joined(boxes, scores).swapaxes(1, 2)
    model, table[place] = replaying(y=table), 0
    helper.set_model_props(model, {"names": str([f"kind {x}" for x in range(40)])})
    score = judged(model, replaying(y=table), DATA)
    assert score.quality > 95 and score.verdict == "degraded" and words in score.finding


def test_metadata_tells_an_angle_from_a_class():
    def model(angles):
        result = replaying(y=raw(angles))
        helper.set_model_props(result, {"task": "obb", "names": str([*"abcdef"])})
        return result

    score = judged(model(ANGLES % 1), model(ANGLES % 1 + 1), DATA)
    assert score.verdict == "broken" and "angles" in score.finding


def test_ranked_rows_of_an_unknown_layout_may_change_places_but_not_values():
    table = top(joined(VECTORS[..., :2] * 9, BEST[..., 0], VECTORS[..., 2:]))
    assert score_of({"y": table}, y=table[:, ::-1]).verdict == "good"
    assert score_of({"y": table}, y=table * (np.arange(9) < 8)).verdict != "good"


def listing(table, is_counted):
    """Return a model that lists the batch's rows that have a score, as YOLOv7 or Paddle's do."""
    model = replaying(table=table, scores=table[..., 1 if is_counted else -1])
    steps = [
        ("Greater", ["scores", "zero"], "live", {}),
        ("NonZero", ["live"], "across", {}),
        ("Transpose", ["across"], "places", {}),
        ("GatherND", ["table", "places"], "rows", {}),
        ("Cast", ["places"], "numbers", {"to": 1}),
        ("Gather", ["numbers", "first"], "images", {"axis": 1}),
        ("Concat", ["images", "rows"], "y", {"axis": 1}),
        ("Cast", ["live"], "ones", {"to": 7}),
        ("ReduceSum", ["ones", "second"], "counts", {"keepdims": 0}),
    ]
    model.graph.node.extend(helper.make_node(op, x, [y], **more) for op, x, y, more in steps)
    stored = {"zero": np.float32(0), "first": np.array([0]), "second": np.array([1])}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    del model.graph.output[:]
    for name, kind in {"rows": 1, "counts": 7}.items() if is_counted else [("y", 1)]:
        model.graph.output.append(helper.make_tensor_value_info(name, kind, None))
    return model


@pytest.mark.parametrize("is_counted", [False, True])
def test_a_list_over_the_batch_gives_the_same_figures_at_any_batch_size(is_counted):
    table = top(joined(CORNERS, BEST))
    table[[0, 3, 4, 5, 6, 7, 15]] = 0
    labels = np.fromiter(
        (Boxes(x[:3, :4], x[:3, 5], np.ones(3)) for x in top(joined(CORNERS, BEST))), object
    )
    moved = table + RNG.normal(0, 0.4, table.shape) * [1, 1, 1, 1, 0, 0]
    order = [5, 4, 0, 1, 2, 3] if is_counted else [0, 1, 2, 3, 5, 4]
    models, figures = [listing(x[..., order], is_counted) for x in (table, moved)], []
    for size in (1, 4, 7):
        parts = (slice(start, start + size) for start in range(0, 16, size))
        score = judged(*models, [{"input": DATA[x], "label": labels[x]} for x in parts])
        figures.append([score.quality, score.agreement, score.metrics["map"]])
    np.testing.assert_allclose(figures, [figures[0]] * 3)
    assert 20 < figures[0][2] < 60


@pytest.mark.parametrize("seed", range(3))
def test_turned_boxes_overlap_as_a_count_of_points_says(seed):
    rng = np.random.default_rng(seed)
    boxes, angles = rng.uniform([8, 8, 2, 2], [12, 12, 10, 10], (8, 4)), rng.uniform(-4, 4, 8)
    x, y = np.mgrid[:20:0.04, :20:0.04].reshape(2, 1, -1) - boxes.T[:2, :, None]
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    inside = (abs(x * cos + y * sin) < boxes[:, 2:3] / 2) & (
        abs(y * cos - x * sin) < boxes[:, 3:] / 2
    )
    both = inside @ inside.T.astype(float)
    turned = Boxes(corners_of(boxes), np.zeros(8), np.ones(8), angles=angles)
    expected = both / (both.diagonal() + both.diagonal()[:, None] - both)
    np.testing.assert_allclose(box_ious(turned, turned), expected, atol=0.005)


def test_boxes_that_all_move_a_little_would_cost_a_precise_detector_much():
    outputs = {"y": joined(BOXES, SCORES).swapaxes(1, 2)}
    score = score_of(outputs, y=joined(BOXES * [1, 1, 1.04, 1.04], SCORES).swapaxes(1, 2))
    assert score.quality > 95 and score.verdict == "degraded" and "most have moved" in score.finding
