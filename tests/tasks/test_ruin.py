"""Ruin any one part of any output of any model, and the verdict is not good."""

import numpy as np
import pytest
from fixtures.detectors import FORMS, laid_out, pictures, replaying, scene
from fixtures.heads import zoo
from fixtures.judged import scorer_of
from graphs.third_party_feeds import feeds_for

from onnxq.analysis.score import ScoreMeter

ZOO = zoo()
RUINS = {
    "zeros": lambda part, rng: 0 * part,
    "negated": lambda part, rng: -part,
    "its mean": lambda part, rng: np.broadcast_to(part.mean(0), part.shape),
    "other samples'": lambda part, rng: np.roll(part, 1, axis=0),
    "noise": lambda part, rng: rng.uniform(part.min(), part.max(), part.shape),
}


def score_of(scorer, outputs):
    meter = ScoreMeter(scorer.rubric, "the model")
    for row, (batch, expected) in enumerate(zip(scorer.batches, scorer.answers, strict=True)):
        meter.add(batch, expected, {name: x[row] for name, x in outputs.items()})
    return meter.result()


def rounded(scorer, rng):
    """Return each output by [sample, …], with a sound conversion's noise."""
    outputs = {name: np.array([x[name] for x in scorer.answers]) for name in scorer.answers[0]}
    return {
        name: x * rng.normal(1, 1e-3, x.shape).astype(x.dtype) if x.dtype.kind == "f" else x
        for name, x in outputs.items()
    }


def parts_of(output, rng, is_boxes):
    """Yield the whole, and a run of a tenth to a half of each axis after the samples' and rows'.

    A detector's longest axis has its cells, and a list its five boxes. Some are only background.
    """
    yield (slice(None),)
    for axis, size in enumerate(output.shape):
        is_cells = is_boxes and (size == max(output.shape) > 6 or (axis, size) == (2, 5))
        if axis > 1 and size > 1 and not is_cells:
            length = max(round(size * rng.uniform(0.1, 0.5)), 1)
            start = int(rng.integers(size - length + 1))
            yield (*[slice(None)] * axis, slice(start, start + length))


def unnoticed(scorer, seed):
    """Return the ruins that are called good. One that changes next to nothing is none."""
    rng, found = np.random.default_rng(seed), []
    sound = rounded(scorer, rng)
    assert score_of(scorer, sound).verdict == "good"
    for name, output in sound.items():
        for part in parts_of(output, rng, scorer.rubric.task.name == "detection"):
            for kind in rng.choice([*RUINS], 2, replace=False):
                (ruined := output.copy())[part] = RUINS[kind](output[part], rng)
                is_ruined = np.abs(ruined.astype(float) - output).max() > 0.1
                if (
                    is_ruined
                    and (score := score_of(scorer, sound | {name: ruined})).verdict == "good"
                ):
                    found.append((name, part, str(kind), score.finding))
    return found


@pytest.mark.parametrize("name", ZOO)
def test_no_part_of_any_head_can_be_lost(name):
    model, data, tasks = ZOO[name]
    scorer = scorer_of(model, data)
    assert [head.name for head in scorer.rubric.heads] == tasks
    assert unnoticed(scorer, seed=0) == []


@pytest.mark.sweep
@pytest.mark.parametrize("name", ZOO)
def test_nor_with_other_seeds(name):
    scorer = scorer_of(*ZOO[name][:2])
    assert [ruin for seed in range(1, 7) for ruin in unnoticed(scorer, seed)] == []


@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
def test_nor_of_a_detector(form):
    scorer = scorer_of(replaying(**laid_out(form, *scene(24))), pictures(24))
    assert [ruin for seed in range(3) for ruin in unnoticed(scorer, seed)] == []


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        "basic_pitch_nmp",
        "mnist_cntk",
        "ppocr_v2_cls",
        "silero_vad_16k_op15",
        "ultraface_rfb320",
        "yolox_nano",
        "yunet_n_dynamic",
    ],
)
def test_nor_of_a_published_model(shared, name):
    model = shared / "data/third_party_models" / f"{name}.onnx"
    assert unnoticed(scorer_of(model, feeds_for(name, shared, "val", 24)), seed=0) == []
