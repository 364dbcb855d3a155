"""Masks as data sets save them score as the plain class numbers do."""

import numpy as np
import pytest
from fixtures.judged import judged
from fixtures.models import parsed
from PIL import Image, ImageFilter
from sklearn.metrics import jaccard_score

import onnxq

SIDE, COUNT = 32, 12


def scenes(classes):
    """Return squares on class 0. The first scene is empty."""
    rng, masks = np.random.default_rng(0), np.zeros((COUNT, SIDE, SIDE), np.uint8)
    for number, mask in enumerate(masks[1:]):
        for left, kind in ((2, number), (18, number + 1)):
            top = rng.integers(2, 16)
            mask[top : top + 12, left : left + 12] = 1 + kind % (classes - 1)
    return masks


def segmenter(classes, lost=(), head="logits"):
    """It reads a pixel's class from its brightness, and never gives those that are `lost`."""
    levels = np.arange(classes, dtype=np.float32)
    weight, bias = 2 * levels, -(levels**2) - 1000 * np.isin(levels, lost).astype(np.float32)
    if head == "one channel":
        weight, bias = weight[1:], bias[1:]
    output, last = {
        "ids": ("int64[1,32,32]", "ArgMax<axis=1, keepdims=0>"),
        "logits": (f"float[1,{classes},32,32]", "Identity"),
        "one channel": ("float[1,1,32,32]", "Sigmoid"),
    }[head]
    return parsed(
        f"""g (uint8[1,1,32,32] input) => ({output} mask) {{
            x = Cast<to=1>(input) y = Conv(x, w, b) mask = {last}(y)
        }}""",
        w=weight.reshape(-1, 1, 1, 1),
        b=bias,
    )


@pytest.fixture
def saved(tmp_path):
    def save(classes, mask_of):
        for folder in ("images", "labels"):
            (tmp_path / folder).mkdir(exist_ok=True)
        for number, scene in enumerate(scenes(classes)):
            Image.fromarray(scene).save(tmp_path / f"images/{number:02}.png")
            mask = mask_of(scene)
            mask = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
            mask.save(tmp_path / f"labels/{number:02}.png")
        return tmp_path / "images"

    return save


def expected_miou(classes, lost, counted=np.s_[:]):
    truth = scenes(classes)[:, counted].ravel()
    return 100 * jaccard_score(truth, np.where(truth == lost, lost - 1, truth), average="macro")


def with_palette(indices, *colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def with_top(mask, value):
    return np.vstack([np.full_like(mask[:4], value), mask[4:]])


BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (128, 0, 0)
TWO_CLASSES = {
    "0 and 1": lambda x: x,
    "0 and 255": lambda x: x * 255,
    "1 and 2": lambda x: x + 1,
    "1-bit": lambda x: x > 0,
    "1-bit among 8-bit": lambda x: x > 0 if x[4].any() else x * 255,
    "16-bit": lambda x: x.astype(np.uint16) * 65535,
    "RGB": lambda x: np.dstack([x * 255] * 3),
    "alpha": lambda x: np.dstack([x * 0] * 3 + [x * 255]),
    "palette": lambda x: with_palette(x, BLACK, RED),
    "optimized": lambda x: with_palette(1 - x, WHITE, BLACK) if x[4].any() else x * 255,
    "soft": lambda x: Image.fromarray(x * 255).filter(ImageFilter.GaussianBlur(0.6)),
    "instances": lambda x: x * np.repeat(np.uint8([1, 2, 3, 4]), SIDE // 4),
}


@pytest.mark.parametrize("head", ["logits", "one channel", "ids"])
@pytest.mark.parametrize("form", TWO_CLASSES)
def test_a_blind_model_scores_the_background_alone(saved, form, head):
    data, sees = saved(2, TWO_CLASSES[form]), segmenter(2, head=head)
    score = judged(sees, segmenter(2, [1], head), data)
    assert score.metrics["miou"] == pytest.approx(expected_miou(2, 1))
    assert score.label_problem is None


@pytest.mark.parametrize("head", ["logits", "ids"])
@pytest.mark.parametrize(
    ("classes", "mask_of"),
    [
        (2, lambda x: with_top(x, 255)),
        (5, lambda x: with_top(x, 255)),
        (5, lambda x: with_top(x, 5)),
        (5, lambda x: with_top(x + 1, 0)),
        (5, lambda x: with_top(x.astype(np.uint16), 65535)),
        (5, lambda x: with_palette(with_top(x, 255), *[RED] * 256)),
        (40, lambda x: with_top(x + 1, 0)),  # The last classes are absent, so 0 could be the first.
        (19, lambda x: with_top(np.uint8([7, 8, 11, 12, 13, 17, *range(19, 29)])[x], 1)),
    ],
)
def test_void_is_left_out_however_classes_are_numbered(saved, classes, mask_of, head):
    lost = min(classes - 1, 12)
    models = segmenter(classes, head=head), segmenter(classes, range(lost, classes), head)
    score = judged(*models, saved(classes, mask_of))
    assert score.metrics["miou"] == pytest.approx(expected_miou(classes, lost, np.s_[4:]))


@pytest.mark.parametrize("levels", [(0, 127, 255), (0, 85, 170, 255), (0, 1, 2, 4), (1, 2, 3, 0)])
def test_as_many_levels_as_classes_are_those_classes(saved, levels):
    count = len(levels)
    data = saved(count, lambda x: np.uint8(levels)[x])
    score = judged(segmenter(count), segmenter(count, [count - 1]), data)
    assert score.metrics["miou"] == pytest.approx(expected_miou(count, count - 1))
    assert "are the classes in order" in score.assumption


def test_white_is_the_object_even_if_the_first_model_is_blind(saved):
    result = onnxq.eval(segmenter(2, [1]), segmenter(2), data=saved(2, lambda x: x * 255))
    assert [x.miou for x in result.models] == pytest.approx([expected_miou(2, 1), 100])


def test_arrays_are_read_as_files_are():
    truth = scenes(2)
    for labels in (truth * 255, np.stack([truth * 255] * 3, -1), truth * 0.8 + 0.1):
        score = judged(segmenter(2), segmenter(2, [1]), {"input": truth[:, None], "label": labels})
        assert score.metrics["miou"] == pytest.approx(expected_miou(2, 1))


@pytest.mark.parametrize(
    ("classes", "mask_of", "message"),
    [
        (5, lambda x: np.uint8(x > 0) * 255, "values 0, 255, which do not tell the model's 5"),
        (5, lambda x: np.minimum(x, 3) * 50, "values 0, 50, 100, 150"),
        (2, lambda x: 255 - x * 255, "another order.*255 is its class 0"),
        (2, lambda x: 1 - x, "another order.*1 is its class 0"),
        (5, lambda x: np.uint8([0, 2, 1, 3, 4])[x], "another order.*1 is its class 2"),
    ],
)
def test_masks_that_cannot_be_told_are_refused(saved, classes, mask_of, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.eval(segmenter(classes), data=saved(classes, mask_of))


@pytest.mark.parametrize(
    ("mask_of", "cause"),
    [
        (np.zeros_like, "guessing gets"),
        (lambda x: np.roll(x, 14, 0), "guessing gets"),
        (np.transpose, "they are transposed[.]"),
        (np.flipud, "they are flipped upside down"),
        (np.rot90, "they are turned right"),
    ],
)
def test_masks_of_something_else_hold_no_budget(saved, mask_of, cause):
    with pytest.raises(onnxq.OnnxqError, match=f"--max-drop cannot be checked.*{cause}"):
        onnxq.convert(segmenter(5), precision="fp16", data=saved(5, mask_of), max_drop=1)
