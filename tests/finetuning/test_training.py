"""Whole runs, through the Python API."""

import contextlib
import json
import logging
import shutil
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from finetuning.fixtures import classifier, metrics_in, proto, samples, split_of, tensors_in
from fixtures.digits import DIGITS, pixels, run, sqnr_db
from fixtures.htp import has_htp, run_on_htp
from graphs.judging import parsed
from PIL import Image

import onnxq
from onnxq.data.draw import Draw
from onnxq.io.atomic import check_output

pytestmark = pytest.mark.hub


def finetune(model=None, precision="int4_weight", steps=20, data=None, **keywords):
    data = samples() if data is None else data
    return onnxq.finetune(
        model or classifier(), precision=precision, data=data, steps=steps, **keywords
    )


def outputs(model, x):
    return ort.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def torch_agreement_db(training):
    """None means no error at all, but only where the trained model was kept."""
    assert not training.kept_start
    return np.inf if training.torch_sqnr_db is None else training.torch_sqnr_db


def changed(folder, prefix):
    """Return the learned tensors whose names start so, and that are no longer all zero."""
    tensors = tensors_in(folder / "last.npz")
    return [name for name, x in tensors.items() if name.startswith(prefix) and x.any()]


@pytest.mark.parametrize(
    ("precision", "target", "least_db"),
    [
        ("int4_weight", "cpu", 39),  # MatMulNBits rounds the activations too.
        ("nvfp4", "tensorrt", 50),
        ("mxfp4_weight", "openvino", 80),
    ],
)
def test_two_level_scales_are_written_as_they_were_learned(precision, target, least_db):
    text = (
        "g (float[N,256] x) => (float[N,128] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }"
    )
    model = parsed(text, w=(256, 256), v=(256, 128))
    mixing = np.random.default_rng(0).normal(size=(8, 256))
    data = (np.random.default_rng(1).normal(size=(256, 8)) @ mixing).astype(np.float32)
    flags = {"target": target, "fallback": "fp32", "learn_scales_from": 1, "samples": 1}
    result = finetune(model, precision, 150, data, **flags)
    assert torch_agreement_db(result.training) >= least_db
    facts = onnxq.inspect(result.model)
    assert {layer.precision for layer in facts.layers} == {precision}
    assert (
        facts.size_by_type.get("float32", 0) < 4 * 256 * 384 / 32
    )  # What float scales would take.


def test_the_demo_model_gains_a_decibel_over_the_best_gptq(plain_gptq):
    from sklearn.datasets import load_digits

    images = np.rint(load_digits().images[:, None] * 255 / 16).astype(np.uint8)
    # As in models/digits_data.py: the model itself never saw the first 500.
    unseen, known = np.split(images[np.random.RandomState(0).permutation(len(images))], [500])
    original, request = onnx.load(DIGITS), {"precision": "int4_weight", "data": known[:256]}
    rivals = [{}, {"samples": 256}, {"samples": 256, "bias_correction": False}, {"loss": "mse"}]
    expected = run(original, unseen)
    best = max(
        sqnr_db(expected, run(onnxq.convert(original, **request, **flags).model, unseen))
        for flags in rivals
    )
    result = onnxq.finetune(original, **request)
    assert sqnr_db(expected, run(result.model, unseen)) >= best + 1
    assert result.training.torch_sqnr_db >= 35


@pytest.mark.parametrize(
    ("precision", "target", "least_db"),
    [
        ("int8", "cpu", 55),
        ("int8", "tensorrt", 35),  # As for fp8 below.
        ("int8", "openvino", 55),
        ("fp8", "openvino", 55),
        ("fp8", "cpu", 28),  # The file sums in fp16, which tips some activations by a whole step.
        ("fp8_weight", "cpu", 55),
        ("int8_weight", "cpu", 39),  # MatMulNBits rounds the activations too.
        ("int4_weight", "tensorrt", 55),
    ],
)
def test_what_was_trained_is_what_is_saved(precision, target, least_db):
    """Labels move the weights far from the start, so anything left behind would show."""
    result = finetune(precision=precision, target=target, objective="cross_entropy", lr=0.05)
    training = result.training
    assert training.result.loss < training.start.loss / 2
    assert torch_agreement_db(training) > least_db
    twin = onnxq.convert(classifier(), precision=precision, target=target, data=samples())
    assert [n.op_type for n in result.model.graph.node] == [
        n.op_type for n in twin.model.graph.node
    ]


@pytest.mark.parametrize(
    "flags",
    [
        {"precision": "w8a16", "target": "cpu"},
        {"precision": "w8a16", "target": "qnn"},
        {"precision": "int8", "target": "qnn"},
        {"precision": "int8", "target": "qnn", "skip": "Conv_1"},
    ],
    ids=lambda flags: "-".join(flags.values()),
)
def test_a_model_trains_for_16_bits_and_for_the_npu(flags):
    result = finetune(classifier(1, "Tanh"), objective="cross_entropy", lr=0.05, **flags)
    assert result.training.result.loss < 0.8 * result.training.start.loss
    assert torch_agreement_db(result.training) > 30
    assert not onnxq.inspect(result.model, target=flags["target"]).is_refused
    if flags["target"] == "qnn" and has_htp:
        x = samples()["x"][:1]
        [[[on_htp]]] = run_on_htp((result.model, [{"x": x}]))
        assert sqnr_db(outputs(result.model, x), on_htp) > 25


def test_trained_int8_weights_cannot_saturate():
    result = finetune(precision="int8", objective="cross_entropy", lr=0.2)
    [head] = [t for t in result.model.graph.initializer if t.name == "head/quantized"]
    pairs = onnx.numpy_helper.to_array(head).astype(int).reshape(-1, 2)
    assert np.abs(pairs.sum(1)).max() == 128


def test_a_transformer_with_dynamic_ranges_and_an_int8_table_trains():
    model = proto(
        """(int64[N,5] x) => (float[N,5,16] y) {
            e = Gather(table, x)
            n = LayerNormalization(e, gain, shift)
            p = MatMul(n, up)
            b = Add(p, bias)
            g = Gelu(b)
            y = MatMul(g, down)
        }""",
        table=(2048, 32),
        gain=(32,),
        shift=(32,),
        up=(32, 24),
        bias=(24,),
        down=(24, 16),
    )
    tokens = np.random.default_rng(0).integers(0, 6, (64, 5))
    result = finetune(model, "int8", data={"x": tokens}, steps=40)
    assert result.plan.embeddings
    assert all(rounding.is_dynamic for rounding in result.plan.activations.values())
    assert result.training.result.sqnr_db > result.training.start.sqnr_db
    assert result.training.torch_sqnr_db > 70
    assert result.training.result.top1 is None


def test_training_that_does_harm_keeps_the_start_and_says_so(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("onnxq"), "propagate", True)
    result = finetune(lr=0.9, steps=4, samples=32)
    start = onnxq.convert(classifier(), precision="int4_weight", data=samples(), samples=32)
    assert result.model == start.model
    assert result.training.kept_start
    assert "the start is kept" in caplog.text
    assert "the start is kept" in result.to_dict()["warnings"][-1]


def test_flags_that_can_do_nothing_are_warned_of(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("onnxq"), "propagate", True)
    assert finetune(None, "fp32", 2, samples(labelled=False)).training.kept_start
    finetune(steps=2, observe_until=1, freeze_bn_from=1)
    for words in ("nothing to learn", "no ranges to observe", "fold when rounding starts"):
        assert words in caplog.text


def test_distillation_does_not_let_rounded_weights_flip_to_and_fro(tmp_path, monkeypatch):
    from onnxq.finetuning.training import optimizer

    def distance_from_the_grid(folder):
        finetune(steps=150, lr=0.01, eval_every=150, checkpoints=folder)
        points = tensors_in(folder / "last.npz")["weight/points/Conv_1"]
        return np.abs(points - points.round()).mean()

    damped = distance_from_the_grid(tmp_path / "damped")
    monkeypatch.setattr(optimizer, "_DAMPING", 0)
    assert damped < 0.8 * distance_from_the_grid(tmp_path / "free")


def test_the_best_step_is_saved_rather_than_the_last(tmp_path):
    labels = samples()["label"].copy()
    labels[::3] = np.random.default_rng(0).integers(0, 6, 32)  # Learning these does harm.
    data = samples() | {"label": labels}
    result = finetune(None, "fp32", 60, data, lr=0.1, eval_every=3, checkpoints=tmp_path)
    losses = {
        row["step"]: row["held_out_loss"] for row in metrics_in(tmp_path) if row["held_out_loss"]
    }
    assert result.training.best_step == min(losses, key=losses.get) < 60
    assert result.training.result.loss == pytest.approx(min(losses.values()), rel=1e-3)


@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_the_loss_is_smoothed_cross_entropy_of_logits_or_probabilities(last):
    data, (_, held_out) = samples(8), split_of(8)
    result = finetune(classifier(last=last), "fp32", 1, data, label_smoothing=0.2)
    logits = outputs(classifier(), data["x"][held_out])
    logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    targets = 0.8 * np.eye(6)[data["label"][held_out]] + 0.2 / 6
    assert result.training.start.loss == pytest.approx(-(targets * logs).sum(1).mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("labels", "message"),
    [({}, "no label for sample 0"), ({"label": np.arange(96) % 7}, "has the label 6")],
)
def test_cross_entropy_refuses_labels_that_distillation_ignores(labels, message):
    data = samples(labelled=False) | labels
    with pytest.raises(onnxq.OnnxqError, match=message):
        finetune(data=data, objective="cross_entropy")
    assert not finetune(data=data, steps=1).training.has_labels


def test_unrounded_training_refuses_faulty_labels():
    with pytest.raises(onnxq.OnnxqError, match="has the label 6"):
        finetune(precision="fp32", data=samples() | {"label": np.arange(96) % 7})


def test_the_result_has_the_plans_that_a_conversion_has():
    result = finetune(steps=2)
    assert result.plans == {"": result.plan}


def test_it_trains_where_the_caller_has_switched_gradients_off():
    import torch

    with torch.inference_mode():
        assert not finetune(objective="cross_entropy").training.kept_start


def test_data_in_batches_trains_as_its_rows_do():
    x, labels = samples().values()
    batches = [(x[first : first + 32], labels[first : first + 32]) for first in (0, 32, 64)]
    batched, single = (finetune(None, "fp32", 5, data) for data in (batches, samples()))
    assert batched.training.training_samples == 72
    assert batched.model == single.model


def test_rows_that_the_graph_mixes_stay_together():
    model = proto("(float[T,8] x) => (y) {p = MatMul(x, w) y = Softmax <axis=0> (p)}", w=(8, 8))
    feeds = [{"x": x} for x in np.random.default_rng(0).normal(size=(16, 5, 8)).astype(np.float32)]
    assert finetune(model, steps=1, data=feeds).training.training_samples == 12


def test_a_model_trains_once_an_operator_without_a_gradient_is_cut_off():
    model = proto(
        "(float[N,8] x) => (int64[N,1] y) {p = MatMul(x, w) y = ArgMax <axis=1> (p)}", w=(8, 8)
    )
    data = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
    with pytest.raises(onnxq.OnnxqError, match=r"ArgMax.*--outputs"):
        finetune(model, data=data)
    result = finetune(model, data=data, outputs="p")
    assert [output.name for output in result.model.graph.output] == ["p"]
    assert not result.training.kept_start


def test_a_float_checkpoint_starts_a_quantized_run(tmp_path):
    floats = finetune(None, "fp32", 40, lr=0.05, checkpoints=tmp_path / "float")
    assert floats.training.result.top1 > 90 > 50 > floats.training.start.top1
    init = tmp_path / "float" / "best.npz"
    narrow = finetune(None, "int8", 4, init=init, checkpoints=tmp_path / "int8")
    x = samples()["x"]
    assert sqnr_db(outputs(floats.model, x), outputs(narrow.model, x)) > 25
    assert narrow.training.result.sqnr_db > 25
    assert narrow.to_dict()["training"]["init"] == str(init)
    for keywords, message in [
        ({"init": tmp_path / "int8" / "best.npz"}, "holds rounded weights"),
        ({"init": init, "model": classifier(last="Relu")}, "another model"),
        ({"init": init, "checkpoints": tmp_path / "float"}, "is also an input"),
        ({"init": tmp_path / "float"}, "Name a file in it"),
    ]:
        with pytest.raises(onnxq.OnnxqError, match=message):
            finetune(**keywords)


def test_skip_only_and_plan_mean_what_they_do_in_convert(tmp_path):
    def formats(result):
        return {layer.alias: layer.precision for layer in result.plan.layers.values()}

    for flags in ({"skip": "Conv_0"}, {"only": ["Gemm_*"]}, {"keep_fp16": 1, "samples": 16}):
        twin = onnxq.convert(classifier(), precision="int8", data=samples(), **flags)
        assert formats(finetune(None, "int8", 2, round_from=1, **flags)) == formats(twin)
    saved = tmp_path / "plan.json"
    onnxq.convert(classifier(), precision="int8", data=samples(), skip="Conv_1", save_plan=saved)
    replayed = finetune(precision=None, steps=2, plan=saved)
    assert formats(replayed) == {"Conv_0": "int8", "Conv_1": "fp32", "Gemm_0": "int8"}


def test_scales_change_only_where_the_schedule_says(tmp_path):
    def bases(folder):
        return [
            x for name, x in tensors_in(folder / "last.npz").items() if "activation/base" in name
        ]

    for name, flags in {
        "learned": {},
        "frozen": {"learn_scales_from": 4},
        "observed": {"learn_scales_from": 4, "observe_from": 1, "observe_until": 3},
        "fixed": {"fp8_params": "e4m3fn,e4m3fn,-3,-3", "observe_until": 2, "precision": "fp8"},
    }.items():
        finetune(steps=4, checkpoints=tmp_path / name, **{"precision": "int8"} | flags)
        for kind in ("weight", "activation"):
            assert bool(changed(tmp_path / name, f"{kind}/growth")) == (name == "learned")
    assert bases(tmp_path / "learned") == bases(tmp_path / "frozen") != bases(tmp_path / "observed")
    assert set(map(float, bases(tmp_path / "fixed"))) == {2**-3}


def test_batch_norms_follow_the_data_until_they_freeze_and_fold(tmp_path):
    x = samples()["x"] + 2
    flags = {"data": samples() | {"x": x}, "lr": 1e-9, "batch_size": 72, "checkpoints": tmp_path}
    finetune(None, "fp32", 5, freeze_bn_from=3, **flags)
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in classifier().graph.initializer}
    stem = proto("(float[N,3,6,6] x) => (y) {y = Conv <pads=[1,1,1,1]> (x, w)}", w=stored["first"])
    seen, kept = outputs(stem, x[split_of(96)[0]]), 0.9**3
    for name, batch in (("mean1", seen.mean((0, 2, 3))), ("variance1", seen.var((0, 2, 3)))):
        followed = tensors_in(tmp_path / "last.npz")[f"constant/{name}"]
        np.testing.assert_allclose(followed, kept * stored[name] + (1 - kept) * batch, 1e-4)
    result = finetune(None, "int8", 30, round_from=20, freeze_bn_from=25, lr=0.05)
    assert [node.op_type for node in result.model.graph.node].count("BatchNormalization") == 1
    assert result.training.result.top1 > 80


def test_the_batch_factor_starts_with_the_rounding(tmp_path):
    finetune(steps=4, round_from=2, batch_factor=3, batch_size=4, lr=0.01, checkpoints=tmp_path)
    rows = [(row["rounded"], row["batch_size"], row["lr"]) for row in metrics_in(tmp_path)]
    assert rows == [(0, 4, 0.01), (0, 4, 0.005), (1, 12, 0.03), (1, 12, 0.015)]


def test_a_fixed_batch_of_one_learns_what_a_free_batch_does(tmp_path):
    for name, batch in (("free", "N"), ("fixed", 1)):
        result = finetune(classifier(batch), "fp32", 5, lr=0.01, checkpoints=tmp_path / name)
    assert result.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    free, fixed = (tensors_in(tmp_path / name / "last.npz") for name in ("free", "fixed"))
    for name in free:
        np.testing.assert_allclose(fixed[name], free[name], atol=1e-5)


@pytest.mark.parametrize("batch", [1, 5])
def test_fixed_batches_train_with_rounding_and_live_norms(batch):
    flags = {"objective": "cross_entropy", "freeze_bn_from": 4, "batch_size": 4, "lr": 0.05}
    training = finetune(classifier(batch), "int8", 12, **flags).training
    assert training.result.loss < training.start.loss


def test_a_folder_of_images_trains_like_its_arrays(tmp_path, plain_gptq):
    images = pixels()[:24]
    for index, image in enumerate(images):
        Image.fromarray(image[0]).save(tmp_path / f"{index:02}.png")
    from_files, from_arrays = (finetune(DIGITS, data=data) for data in (tmp_path, images))
    assert not from_files.training.kept_start
    assert (
        from_files.model == from_arrays.model != finetune(DIGITS, data=images, augment=False).model
    )


def test_a_damaged_image_among_those_trained_on_is_passed_over(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("onnxq"), "propagate", True)
    for index, image in enumerate(pixels()[:24]):
        Image.fromarray(image[0]).save(tmp_path / f"{index:02}.png")
    last = max({*split_of(24, calibration_count=4)[0]} - {*[*Draw().order(24)][:4]})
    (tmp_path / f"{last:02}.png").write_bytes(b"")
    assert finetune(DIGITS, data=tmp_path, samples=4, steps=4, workers=1).training.steps == 4
    assert caplog.text.count(f"{last:02}.png is empty") == 1


def test_flipped_digits_are_not_scored_against_their_labels(tmp_path):
    x = pixels()[:64]
    data = {"input": x, "label": run(onnx.load(DIGITS), x).argmax(1)}
    finetune(DIGITS, "int8", 8, data, checkpoints=tmp_path)
    assert np.mean([row["top1"] for row in metrics_in(tmp_path)]) > 90


def test_mixed_precision_scales_the_loss_and_skips_a_step_that_overflows(tmp_path, monkeypatch):
    import torch

    from onnxq.finetuning.checkpoints import parse_checkpoint

    types, conv = [], torch.nn.functional.conv2d

    def spy(*operands):
        result = conv(*operands)
        if torch.is_autocast_enabled("cpu"):
            types.append(result.dtype)
            if len(types) == 3:
                result.register_hook(lambda gradient: gradient * torch.inf)
        return result

    monkeypatch.setattr(torch.nn.functional, "conv2d", spy)
    flags = {"objective": "cross_entropy", "lr": 0.05, "checkpoints": tmp_path}
    training = finetune(precision="int8", amp=True, **flags).training
    assert set(types) == {torch.bfloat16}
    assert training.result.loss < training.start.loss / 2
    last = parse_checkpoint((tmp_path / "last.npz").read_bytes(), "last")
    assert last.header.loss_scaler["scale"] == 2**15
    assert last.groups["optimiser"]["step/weight/points/Gemm_0"] == 19


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:99", "asks for GPU 99"), ("tpu", "not 'tpu'")]
)
def test_an_absent_device_is_refused(device, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        finetune(device=device)


def test_under_torchrun_each_process_takes_its_own_gpu(monkeypatch):
    import torch

    from onnxq.finetuning.ranks import joined

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    for name in ("cuda", "cuda:1"):
        with joined(name) as ranks:
            assert ranks.device.index == 1
            assert (
                torch.backends.cudnn.enabled and torch.backends.cudnn.conv.fp32_precision != "tf32"
            )
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    with pytest.raises(onnxq.OnnxqError, match=r"on one GPU.*CUDA_VISIBLE_DEVICES"):
        finetune(device="cuda:0")


def test_the_profile_is_a_chrome_trace(tmp_path):
    finetune(steps=2, profile=tmp_path / "trace.json")
    check_output(shutil.copy(tmp_path / "trace.json", tmp_path / "any.name"))  # It is ours.
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::convolution_backward" in {event["name"] for event in events}


def test_hard_graphs_train_or_are_refused_by_name(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "hard_graphs")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from hard_graphs import CASES

    from onnxq.finetuning.training.trainer import Trainer

    # Two steps seldom help, and a start that is kept is not compared with PyTorch.
    train = Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *arguments: max(train(*arguments), 1))
    monkeypatch.setattr("onnxq.finetuning.run._is_better", lambda *_: True)
    refused = {}
    for name, make in CASES.items():
        case = make()
        try:
            training = finetune(case.model, "int8", 2, case.feeds, batch_size=2).training
        except onnxq.OnnxqError as error:
            refused[name] = str(error).split()[2]
        else:
            assert torch_agreement_db(training) > 45, name
    assert refused == {"random_like": "RandomUniformLike"}
