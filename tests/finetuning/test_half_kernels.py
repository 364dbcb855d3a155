"""Fine-tuning for a target whose integer layers read and write fp16."""

from dataclasses import replace

import onnx
import pytest
from finetuning.fixtures import classifier, samples
from targets.networks import roundings, transformer
from targets.test_tensorrt import OLDER_TARGET

import onnxq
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


def test_a_run_of_the_release_before_resumes_as_it_was_planned(tmp_path, monkeypatch):
    model, feeds = transformer()
    request = REQUEST | {"data": feeds, "steps": 4, "checkpoints": tmp_path}
    with monkeypatch.context() as release:
        release.setattr(tensorrt, "TARGET", OLDER_TARGET)
        first = onnxq.finetune(model, **request)
    last = checkpoints.parse_checkpoint((tmp_path / "last.npz").read_bytes(), "")
    older = last.header.model_copy(update={"version": 1, "plan": None})
    older.run["fallback"] = first.plan.fallback
    checkpoints.write_checkpoint(replace(last, header=older), tmp_path / "last.npz")
    assert onnxq.finetune(model, **request, resume=True).model == first.model
    assert onnxq.finetune(model, **request).plan.fallback != first.plan.fallback
