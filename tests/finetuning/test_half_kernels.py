"""Fine-tuning for a target whose integer layers read and write fp16."""

from dataclasses import replace
from functools import partial

import onnx
import pytest
from finetuning.fixtures import classifier, samples
from targets.networks import roundings, transformer
from targets.test_tensorrt import OLDER_TARGET

import onnxq
from onnxq.conversion import recipe
from onnxq.conversion.steps.equalization import EQUALIZATION, choose_factors_on
from onnxq.finetuning import checkpoints
from onnxq.targets import tensorrt

pytestmark = pytest.mark.hub
REQUEST = {"precision": "int8", "target": "tensorrt"}


@pytest.mark.parametrize(
    ("fallback", "floats", "least_db"), [(None, "float16", 40), ("fp32", "float32", 55)]
)
def test_what_was_trained_is_saved_with_fp16_ends(fallback, floats, least_db):
    """Training computes in float32. Between fp16 layers, some activations tip by a whole step."""
    data = samples()
    # The file's fp16 input would tip some too, unless it holds the samples exactly.
    data["x"] = data["x"].astype("float16").astype("float32")
    training = {"data": data, "steps": 20, "lr": 0.05, "objective": "cross_entropy"}
    result = onnxq.finetune(classifier(), **REQUEST, **training, fallback=fallback, io_type="fp16")
    assert result.training.result.loss < result.training.start.loss / 2
    assert result.training.torch_sqnr_db > least_db
    assert {scale.dtype.name for scale, _ in roundings(result.model)} == {floats}
    assert result.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16


@pytest.mark.parametrize("is_older", [True, False])
def test_a_checkpoint_of_version_1_resumes_as_it_was_planned(tmp_path, monkeypatch, is_older):
    """The older rules left attention in float32, and today's quantize it."""
    model, feeds = transformer()
    training = {"steps": 24, "eval_every": 4, "checkpoints": tmp_path}
    request = REQUEST | training | {"data": feeds}
    with monkeypatch.context() as release:
        release.setattr(tensorrt, "TARGET", OLDER_TARGET if is_older else tensorrt.TARGET)
        on_all = replace(EQUALIZATION, decide=partial(choose_factors_on, 1))
        release.setattr(recipe, "STEPS", [on_all if x is EQUALIZATION else x for x in recipe.STEPS])
        release.setattr(recipe, "REFINEMENTS", ())
        first = onnxq.finetune(model, **request)
    last = checkpoints.parse_checkpoint((tmp_path / "last.npz").read_bytes(), "")
    older = last.header.model_copy(update={"version": 1, "plan": None})
    older.run["fallback"] = first.plan.fallback
    checkpoints.write_checkpoint(replace(last, header=older), tmp_path / "last.npz")
    assert not first.training.kept_start
    assert (first.plan.layers["scores"].precision == "fp32") == is_older
    again = onnxq.finetune(model, **request, resume=True)
    assert again.model.graph.node == first.model.graph.node
    # Today's rules calibrate a better start, which may then be kept.
    assert again.model == first.model or (is_older and again.training.kept_start)
    assert again.training.result.loss <= first.training.result.loss
