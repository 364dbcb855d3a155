"""A model's inputs, pinned shapes, and the samples that are made up for them."""

import numpy as np
import pytest
from fixtures.models import parsed, random_weight

from onnxq import OnnxqError
from onnxq.data.config import parse_shapes
from onnxq.data.inputs import input_specs
from onnxq.data.synthetic import synthetic_batches
from onnxq.io.load import load_model
from onnxq.runtime.session import Runtime

TWO_INPUTS = "g (float[N,T] ids, float[N,T] mask) => (float[N,T] y) { y = Mul(ids, mask) }"


def loaded(text, **weights):
    return load_model(parsed(text, **weights)).model


def feeds_for(model, shape=None, seed=0):
    return [batch.feed for batch in synthetic_batches(model, input_specs(model, shape), 2, seed)]


@pytest.mark.parametrize("shape", ["a=1,3", ["a=1x3"], "a = [1, 3]", {"a": (1, 3)}, {"a": "1,3"}])
def test_spellings_of_a_shape(shape):
    assert parse_shapes(shape) == {"a": (1, 3)}


def test_pinned_size_reaches_inputs_that_share_its_name():
    feed = feeds_for(loaded(TWO_INPUTS), "ids=2,5")[0]
    assert feed["ids"].shape == feed["mask"].shape == (2, 5)


def test_one_input_of_several_may_be_pinned_empty():
    text = "g (float[P] past, float[1] new) => (float[T] y) { y = Concat<axis=0>(past, new) }"
    assert feeds_for(loaded(text), "past=0")[0]["past"].shape == (0,)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("idz=1,5", "Did you mean 'ids'"),
        ("1,5", "needs an input's name"),
        ("ids=5", r"takes float32 \[N,T\]"),
        ("ids=1,-1", "non-negative"),
        ("ids=0,5", "leaves every input empty"),
        (["ids=1,5", "ids=1,6"], "two shapes"),
        ("ids=100000,100000", "over the limit"),
    ],
)
def test_bad_shape_is_refused(shape, message):
    with pytest.raises(OnnxqError, match=message):
        feeds_for(loaded(TWO_INPUTS), shape)


def test_seed_decides_the_samples():
    model = loaded(TWO_INPUTS)
    first, again, other = (feeds_for(model, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0]["ids"], first[1]["ids"])
    assert not np.array_equal(first[0]["ids"], other[0]["ids"])


def test_indices_cover_their_table():
    text = "g (int64[N,T] ids) => (float[N,T,4] y) { y = Gather(table, ids) }"
    ids = feeds_for(loaded(text, table=random_weight(shape=(7, 4))), "1,200")[0]["ids"]
    assert set(ids.flat) == set(range(7))


def test_weights_decide_a_dynamic_size():
    model = loaded("g (float[N,K] x) => (float[N,32] y) { y = MatMul(x, w) }", w=random_weight())
    assert feeds_for(model)[0]["x"].shape == (1, 64)


def test_values_that_give_nan_are_avoided():
    model = loaded("g (float[N,64] x) => (float[N,64] y) { y = Log(x) }")
    assert all(feed["x"].min() > 0 for feed in feeds_for(model))


def test_samples_run_in_other_peoples_models(shared):
    paths = sorted((shared / "data" / "third_party_models").glob("*.onnx"))
    assert paths
    for path in paths:
        model = load_model(path).model
        if "com.microsoft.extensions" in model.opset_imports:
            continue
        session = Runtime().open(model, path.name)
        for feed in feeds_for(model):
            arrays = [output for output in session.run(feed) if isinstance(output, np.ndarray)]
            assert all(np.isfinite(a).all() for a in arrays if a.dtype.kind == "f"), path.name
