import numpy as np
import pytest
from fixtures.detectors import pictures, replaying
from fixtures.models import parsed
from onnx import numpy_helper

from onnxq.analysis.config import CompareConfig
from onnxq.analysis.reporting.changes import changed_samples
from onnxq.analysis.reporting.pictures import pixels_of
from onnxq.analysis.scoring import Scorer
from onnxq.data.batches import Batch
from onnxq.io.load import load_model
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime

PIXELS = np.random.default_rng(0).integers(256, size=(2, 40, 50, 3), dtype=np.uint8)


def shown(original, other, batch, task):
    scorer = Scorer(load_model(original), Spool([batch]), Runtime(), CompareConfig.of(task=task))
    return list(changed_samples(scorer, scorer.score(load_model(other).model, "the other")))


def lines_of(sample):
    return [[line.text for line in answer.lines] for answer in sample.answers]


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
    assert (sample.name, sample.note, sample.picture) == ("b d a", "1 of 3 tokens changed", None)
    assert lines_of(sample) == [["token 2 (id 3): class 0, 80%"], ["token 2 (id 3): class 2, 80%"]]


def test_an_embedder_shows_the_cosine():
    before = np.eye(4)
    after = np.vstack([before[:3], [0, 0, 0.6, 0.8]])
    batch = Batch({"input": pictures(4)}, 4)
    first, *_ = shown(replaying(y=before), replaying(y=after), batch, "embedding")
    assert (first.name, first.note) == ("Batch 1, row 4", "cosine 0.8000") and first.picture


def test_a_users_own_answers_are_shown_in_brief(tmp_path):
    (task := tmp_path / "own.py").write_text(
        "def decode(outputs): return outputs['y'].tolist()\ndef agree(a, b): return a == b"
    )
    models = (replaying(y=np.full((1, 5000), x)) for x in (1, 2))
    [sample] = shown(*models, Batch({"input": pictures(1)}, 1), task)
    assert lines_of(sample) == [["[1, 1, 1, 1, 1, 1, ...]"], ["[2, 2, 2, 2, 2, 2, ...]"]]
