"""What a model says of itself comes before any guess."""

import json

import onnx
import pytest
from fixtures.judged import judged
from fixtures.models import linear, parsed, random_weight
from onnx import helper
from PIL import Image

import onnxq
from onnxq.data.card import ModelCard, pooling_in
from onnxq.io.load import load_model

ROWS = random_weight(1, (32, 64))


def saved(folder, model, config=None, **metadata):
    helper.set_model_props(model, metadata)
    (folder / "onnx").mkdir(exist_ok=True)
    onnx.save(model, path := folder / "onnx/model.onnx")
    if config is not None:
        (folder / "config.json").write_text(
            config if isinstance(config, str) else json.dumps(config)
        )
    return path


def settings(head, labels, **more):
    names = {str(number): f"LABEL_{number}" for number in range(labels)}
    return {"architectures": [f"BertFor{head}"], "id2label": names} | more


@pytest.mark.parametrize(
    ("width", "config", "task"),
    [
        (128, settings("SequenceClassification", 128), "classification"),
        (128, settings("SequenceClassification", 3), "embedding"),
        (128, "{not json", "embedding"),
        (128, {"architectures": 3, "id2label": [[]], "problem_type": {}}, "embedding"),
        (6, settings("SequenceClassification", 6, problem_type="regression"), "signal"),
        (
            6,
            settings("ImageClassification", 6, problem_type="multi_label_classification"),
            "multi-label",
        ),
        (1, settings("SequenceClassification", 1), "ranking"),
    ],
)
def test_the_settings_beside_a_model_tell_its_task_if_they_fit(tmp_path, width, config, task):
    path = saved(tmp_path, linear(random_weight(0, (64, width))), config)
    assert judged(path, path, ROWS).task == task


def test_ultralytics_metadata_comes_before_the_settings(tmp_path):
    config = settings("SequenceClassification", 2, problem_type="regression")
    path = saved(
        tmp_path,
        linear(random_weight(0, (64, 2))),
        config,
        task="classify",
        names="{0: 'cat', 1: 'dog'}",
    )
    score = judged(path, path, ROWS)
    assert score.task == "classification" and "from Ultralytics' metadata" in score.assumption
    assert ModelCard.of(load_model(path).model).class_name(1) == "dog"


@pytest.mark.parametrize("names", ["open('ran', 'w')", "[" * 500, "{'a': 1}", "3", "{1: 2"])
def test_metadata_is_never_run_and_need_not_make_sense(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    card = ModelCard.of(load_model(saved(tmp_path, linear(random_weight()), names=names)).model)
    assert card.class_name(1) == "class 1" and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "pooling"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "first"),
        ({"pooling_mode_mean_sqrt_len_tokens": True, "include_prompt": True}, "mean"),
        ({"pooling_mode": "lasttoken"}, "last"),
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, None),
        ({"pooling_mode_weightedmean_tokens": True}, None),
    ],
)
def test_the_pooling_is_read_in_both_of_its_spellings(config, pooling):
    assert pooling_in(config) == pooling


@pytest.mark.parametrize("is_table", [False, True])
def test_labels_are_numbered_as_the_model_names_its_classes(tmp_path, is_table):
    model = parsed(
        """g (uint8[1,3,8,8] input) => (float[1,3] logits) {
            x = Cast<to=1>(input) p = GlobalAveragePool(x) logits = Flatten(p)}"""
    )
    path = saved(tmp_path, model, names="['Red, crimson', 'green', 'sky blue']")
    for name, colour in (("red", "red"), ("Sky_Blue", "blue")):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(folder / "a.png")
    rows = "".join(f"images/{name}/a.png,{name}\n" for name in ("red", "Sky_Blue"))
    (tmp_path / "val.csv").write_text(f"file,label\n{rows}")
    data = tmp_path / ("val.csv" if is_table else "images")
    assert onnxq.eval(path, data=data, task="classification").models[0].top1 == 100
