"""A resumed run trains the model that its checkpoint was trained on, or says that it cannot."""

from dataclasses import replace

import numpy as np
import pytest
from finetuning.fixtures import classifier, samples
from graphs.judging import parsed

import onnxq
from onnxq.conversion import recipe
from onnxq.conversion.draft import Step
from onnxq.finetuning.checkpoints import parse_checkpoint, write_checkpoint

pytestmark = pytest.mark.hub


def run(folder, **options):
    training = {"steps": 8, "lr": 0.05, "objective": "cross_entropy", "checkpoints": folder}
    return onnxq.finetune(classifier(), precision="int8", data=samples(), **training, **options)


def rewrite(folder, tensor=lambda key, x: (key, x), **header):
    last = parse_checkpoint((folder / "last.npz").read_bytes(), "")
    groups = {name: dict(tensor(*item) for item in x.items()) for name, x in last.groups.items()}
    changed = replace(last, header=last.header.model_copy(update=header), groups=groups)
    write_checkpoint(changed, folder / "last.npz")


def test_the_plan_of_the_checkpoint_holds_when_the_steps_change(tmp_path, monkeypatch):
    first = run(tmp_path)
    monkeypatch.setattr(recipe, "STEPS", [Step(lambda _: pytest.fail("It planned afresh."))])
    assert run(tmp_path, resume=True).model == first.model


def test_version_1_leaves_out_the_layers_that_it_has_no_weights_for(tmp_path):
    first = run(tmp_path, keep_fp16=1)
    rewrite(tmp_path, version=1, plan=None, cpu_kind="avx2")
    again = run(tmp_path, keep_fp16=1, resume=True)
    before, after = ([x.precision for x in y.plan.layers.values()] for y in (first, again))
    assert before == after and "fp16" in after
    assert again.training.result.loss == pytest.approx(first.training.result.loss, rel=0.02)


@pytest.mark.parametrize(("factor", "has_codes"), [(1, True), (1.001, False)])
def test_scales_that_are_no_codes_go_on_as_floats(tmp_path, factor, has_codes):
    text = (
        "g (float[N,256] x) => (float[N,128] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }"
    )
    model, rng = parsed(text, w=(256, 256), v=(256, 128)), np.random.default_rng(0)
    data = rng.normal(size=(256, 8)) @ rng.normal(size=(8, 256))
    flags = {"precision": "int4_weight", "data": data.astype("f4"), "steps": 100, "samples": 1}
    onnxq.finetune(model, checkpoints=tmp_path, **flags)
    rewrite(tmp_path, lambda key, x: (key, np.asarray(x * factor) if "weight/base" in key else x))
    again = onnxq.finetune(model, checkpoints=tmp_path, resume=True, **flags)
    assert not again.training.kept_start
    assert ("int8" in onnxq.inspect(again.model).size_by_type) == has_codes


def test_weights_that_do_not_give_the_loss_on_record_are_refused(tmp_path):
    run(tmp_path)
    rewrite(tmp_path, lambda key, x: (key, np.asarray(x * 30) if "weight/base" in key else x))
    with pytest.raises(onnxq.OnnxqError, match="do not give the loss that it has on record"):
        run(tmp_path, resume=True)
