"""Whatever form the outputs have, a model is never worse than itself."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.detectors import replaying

from onnxq.analysis.rubric import Rubric
from onnxq.analysis.score import ScoreMeter
from onnxq.data.batches import Batch
from onnxq.tasks.config import TaskConfig

NAMES = ("y", "logits", "scores", "boxes", "mask", "keypoints", "embedding", "start", "audio")
SIZES = (1, 1, 2, 3, 4, 6, 16, 16, 96, "length", "length", "count")
VALUES = (
    lambda x: 3 * x - 4,
    lambda x: 1 / (1 + np.exp(-6 * x)),
    lambda x: np.maximum(x - 2, 0),
    lambda x: -np.sort(1 / (1 + np.exp(x)), axis=min(1, x.ndim - 1)) + 1 if x.ndim else x,
    lambda x: np.int64(abs(3 * x)),
)


def answers(rng):
    """A length follows the input's, and a count may be zero."""
    forms = {
        str(name): (
            [SIZES[x] for x in rng.integers(len(SIZES), size=rng.integers(4))],
            VALUES[rng.integers(len(VALUES))],
        )
        for name in rng.choice(NAMES, rng.integers(1, 4), replace=False)
    }
    is_text, is_steady = rng.random(2) < 0.5
    for number in range(14):
        length = 16 if is_steady and number < 10 else int(rng.choice([8, 16, 24]))
        sizes = {"length": length, "count": int(rng.integers(5))}
        given = rng.integers(3, 99, (1, length)) if is_text else rng.random((1, 3, length, length))
        outputs = {
            name: make(rng.standard_normal([1, *(sizes.get(x, x) for x in shape)], np.float32))
            for name, (shape, make) in forms.items()
        }
        yield Batch({"input": given}, 1, None), outputs


@pytest.mark.parametrize("first", [0, *(pytest.param(x, marks=pytest.mark.sweep) for x in (1, 2))])
def test_no_form_stops_the_verdict(first):
    for seed in range(150 * first, 150 * first + 150):
        runs = [*answers(np.random.default_rng(seed))]
        model = ir.from_proto(replaying(**runs[0][1]))
        meter = ScoreMeter(Rubric.of(model, runs[:10], TaskConfig(), False), "the model")
        for batch, outputs in runs:
            meter.add(batch, outputs, {name: x.copy() for name, x in outputs.items()})
        assert meter.result().verdict in ("good", "unknown"), seed
