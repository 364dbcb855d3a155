"""Graphs that Ultralytics exports, against its own post-processing."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from filelock import FileLock
from fixtures.clients import answer_of, python_of
from fixtures.judged import judged
from onnx import helper, numpy_helper

import onnxq
from onnxq.analysis.rubric import Rubric
from onnxq.data.batches import Batch
from onnxq.io.load import load_model
from onnxq.tasks.config import TaskConfig

pytestmark = pytest.mark.hub

ROOT = Path(__file__).parents[2]
PARTS = {"detect": "", "segment": "masks", "pose": "key points", "obb": "angles"}
HEADS = [*(f"{task}-{form}" for task in PARTS for form in ("raw", "nms", "end2end")), "rtdetr"]


def offline(folder):
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(folder)}
    return os.environ | quiet


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    python = python_of("ultralytics")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "ultralytics"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "classify.onnx").exists():
            command = [python, "-I", ROOT / "tests/fixtures/ultralytics_heads.py", folder]
            subprocess.run(command, env=offline(folder), cwd=folder, check=True)
    return folder


def model_of(folder, head, has_metadata=True):
    model = onnx.load(folder / f"{head}.onnx")
    if not has_metadata:
        del model.metadata_props[:]
    return model


def decoded(model, pictures):
    session = ort.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    batches = [Batch({"images": picture[None]}, 1) for picture in pictures]
    answers = [(x, dict(zip(names, session.run(None, x.feed), strict=True))) for x in batches]
    rubric = Rubric.of(load_model(model).model, answers, TaskConfig(), False)
    [task] = rubric.heads
    return [task.decode(rubric.run(*answer))[0] for answer in answers]


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize("head", HEADS)
def test_boxes_and_their_parts_are_those_of_ultralytics(exported, head, has_metadata):
    found = decoded(model_of(exported, head, has_metadata), np.load(exported / "pictures.npy"))
    shown = [x.boxes(np.flatnonzero(x.candidates.scores > 0.3)) for x in found]
    expected = np.load(exported / f"{head}.npz")
    rows = expected["rows"]

    def ours(part):
        return np.concatenate([getattr(boxes, part) for boxes in shown])

    assert len(rows) > 16 and not any(x.extras for x in found)
    np.testing.assert_allclose(np.c_[ours("scores"), ours("classes")], rows[:, 4:6], atol=1e-5)
    if "obb" in head:
        vertices = np.concatenate([boxes.vertices() for boxes in shown])
        np.testing.assert_allclose(vertices[:, [2, 1, 0, 3]], expected["vertices"], atol=1e-3)
    else:
        np.testing.assert_allclose(ours("corners"), rows[:, :4], atol=1e-3)
    if "pose" in head:
        np.testing.assert_allclose(ours("points"), rows[:, 6:].reshape(-1, 17, 3), atol=1e-3)
    if "segment" in head:
        assert (ours("masks") != expected["masks"]).mean() < 1e-4 < expected["masks"].mean()


@pytest.mark.parametrize("head", [head for head in HEADS if PARTS.get(head.split("-")[0])])
def test_the_loss_of_a_part_is_named(exported, head):
    model, ruined = model_of(exported, head), model_of(exported, head)
    [last] = (node for node in ruined.graph.node if "output0" in node.output)
    width = np.load(exported / f"{head}.npz")["rows"].shape[1] + ("raw" in head)
    factors = np.float32(np.arange(width) < 6 + ("raw" in head))
    last.output[0], factors = "whole", factors[:, None] if "raw" in head else factors
    ruined.graph.initializer.append(numpy_helper.from_array(factors, "factors"))
    ruined.graph.node.append(helper.make_node("Mul", ["whole", "factors"], ["output0"]))
    pictures = np.load(exported / "pictures.npy")
    assert judged(model, model, pictures).verdict == "good"
    score = judged(model, ruined, pictures)
    assert score.verdict in ("degraded", "broken")
    assert f"the {PARTS[head.split('-')[0]]} keep only" in score.finding


def test_its_classifier_is_no_detector(exported):
    model = model_of(exported, "classify")
    assert judged(model, model, np.load(exported / "pictures.npy")).task == "classification"


PREDICT = """
import json, sys, numpy, torch, ultralytics
pictures = torch.from_numpy(numpy.load("pictures.npy"))
models = [ultralytics.YOLO(file) for file in sys.argv[1:]]
results = [[model(x[None], conf=0.3, verbose=False)[0] for x in pictures] for model in models]
rows = [[x.boxes.data.tolist() for x in found] for found in results]
print(json.dumps([[model.task for model in models], results[1][0].names, *rows]))
"""


def test_a_converted_export_loads_in_ultralytics(exported, tmp_path):
    """Its name does not tell the task, so that must come from the metadata."""
    origin, out = exported / "pose-raw.onnx", tmp_path / "small.onnx"
    onnxq.convert(origin, precision="w8a16", data=exported / "pictures.npy").save(out)
    command = python_of("ultralytics"), "-I", "-c", PREDICT, origin, out
    tasks, names, before, after = answer_of(*command, env=offline(tmp_path), cwd=exported)
    assert tasks == ["pose", "pose"] and [*names.values()] == ["cat", "dog", "bird"]
    pairs = [(row, rows) for own, rows in zip(before, after, strict=True) for row in own]
    # Corners within two pixels, and the same class.
    limits = [2, 2, 2, 2, 1, 0]
    kept = [any((abs(np.subtract(row, x)) <= limits).all() for x in rows) for row, rows in pairs]
    assert before != after and len(kept) > 8 and np.mean(kept) > 0.7
