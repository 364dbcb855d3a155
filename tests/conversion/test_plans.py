import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS, pixels
from graphs.judging import normal_feeds, parsed

import onnxq
from onnxq import OnnxqError
from onnxq.conversion.refining import trials

DATA = {"input": pixels()[:36]}
NO_FITTING = {"gptq": False, "bias_correction": False}


@cache
def saved(folder, **settings):
    path = folder / f"{len(list(folder.iterdir()))}.json"
    result = onnxq.convert(DIGITS, data=DATA, samples=32, save_plan=path, **settings)
    return result, path.read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plans")


@pytest.fixture
def plan(folder):
    """An int8 plan that needs no data, with Conv_5 left out."""
    return json.loads(saved(folder, precision="int8", skip="Conv_5", **NO_FITTING)[1])


@pytest.fixture
def replay(tmp_path):
    def run(content, model=DIGITS, encoding="utf-8", **settings):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "plan.json").write_text(text, encoding=encoding)
        return onnxq.convert(model, plan=tmp_path / "plan.json", **settings)

    return run


def precisions(result):
    return {layer.alias: layer.precision for layer in result.plan.layers.values()}


def stored(model, name):
    return next(onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == name)


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "int8", "keep_fp16": 1, "skip": "Conv_2"},
        {"precision": "fp8", "loss": "kld", "shape": "input=1,1,8,8"},
    ],
)
def test_the_same_plan_and_data_give_the_same_bytes(folder, replay, settings):
    first, text = saved(folder, **settings)
    assert replay(text, data=DATA).model.SerializeToString() == first.model.SerializeToString()
    # As when onnxq.toml still holds the options.
    assert replay(text, data=DATA, **settings).model == first.model


def with_a_dead_channel():
    """The scale of that channel follows its bias, and so the scale of the layer's input."""
    rng = np.random.default_rng(0)
    u, w = rng.normal(size=(2, 16, 16, 3, 3)).astype(np.float32)
    w[3] *= 1e-12
    text = """g (float[1,16,8,8] x) => (float[1,16,4,4] y) {
        [a] h = Conv(x, u, b)\n r = Relu(h)\n [c] y = Conv(r, w, b) }"""
    data = [{"x": x.astype(np.float32)} for x in rng.standard_t(3, (64, 1, 16, 8, 8))]
    return parsed(text, u=u, w=w, b=np.ones(16, np.float32)), data


@pytest.mark.parametrize("target", ["cpu", "qnn"])
def test_a_replay_has_the_bytes_of_a_plan_that_was_revised(monkeypatch, target):
    def always_clip_less(noises, rival):
        return 1

    monkeypatch.setattr(trials, "loss_db", always_clip_less)
    monkeypatch.setattr(trials, "is_beyond_chance", lambda *_: False)
    model, data = with_a_dead_channel()
    first = onnxq.convert(model, precision="int8", target=target, data=data, equalization=False)
    assert first.plan.clipping_cost > 1 and "gptq" in first.plan.steps
    assert not first.plan.settings["range_search"]
    assert onnxq.convert(model, plan=first.plan, data=data).model == first.model


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "int8", "min_sqnr": 46},
        {"precision": "int8", "keep_fp16": "auto", "fallback": "fp16"},
        {"precision": "int4_weight", "keep_fp16": 2},
    ],
)
def test_the_text_of_a_reason_decides_nothing(tmp_path, replay, settings):
    data = {"input": pixels()[:96]}
    first = onnxq.convert(DIGITS, data=data, samples=32, save_plan=tmp_path / "p.json", **settings)
    content = json.loads((tmp_path / "p.json").read_text())
    changed = [layer for layer in content["layers"] if layer["reason"]]
    for layer in changed:
        layer["reason"] = "in other words"
    again = replay(content, data=data)
    assert changed and (again.model, again.plan.steps) == (first.model, first.plan.steps)


def test_a_plan_that_fits_no_weights_needs_no_data(folder, plan, replay):
    first, _ = saved(folder, precision="int8", skip="Conv_5", **NO_FITTING)
    assert plan["channel_factors"]
    assert replay(plan).model == first.model


def test_a_plan_that_fits_weights_asks_for_data(plan, replay):
    plan["settings"]["gptq"] = True
    with pytest.raises(OnnxqError, match=r"by gptq. Pass the same --data"):
        replay(plan)


def test_each_layer_lists_its_format_scales_and_reason(plan):
    first, skipped = plan["layers"][0], plan["layers"][5]
    assert (first["precision"], first["scales"][0]["scale"] > 0) == ("int8", True)
    assert (skipped["alias"], skipped["precision"], skipped["reason"]) == (
        "Conv_5",
        "fp32",
        "--skip",
    )


def test_edited_precisions_are_carried_out(plan, replay):
    edits = {0: "fp32", 1: "FP16 ", 2: "int8_weight", 5: "int8"}
    for index, precision in edits.items():
        plan["layers"][index]["precision"] = precision
    result = replay(plan, data=DATA)
    in_the_file = [x.precision for x in onnxq.compare(DIGITS, result.model, samples=1).layers]
    assert in_the_file == ["fp32", "fp16", "int8_weight", *["int8"] * 5]
    assert result.evidence.sqnr_db > 30


def test_an_edited_scale_is_written(plan, replay):
    entry = plan["layers"][1]["scales"][0]
    entry["scale"] = 0.03125
    assert stored(replay(plan).model, f"{entry['tensor']}/scale") == 0.03125


def test_a_results_plan_can_be_edited_and_replayed():
    plan = onnxq.convert(DIGITS, precision="int4_weight", target="openvino").plan
    plan.layers["Conv_1"].precision = "int8_weight"
    plan.layers["Conv_4"].block_size = 8
    result = onnxq.convert(DIGITS, plan=plan)
    roundings = [n for n in result.model.graph.node if n.op_type == "DequantizeLinear"]
    blocks = [a.i for node in roundings for a in node.attribute if a.name == "block_size"]
    assert precisions(result)["Conv_1"] == "int8_weight"
    assert blocks.count(8) == 1


def test_flags_may_widen_more_but_not_contradict(plan, replay):
    assert precisions(replay(plan, skip="Conv_0"))["Conv_0"] == "fp32"
    with pytest.raises(OnnxqError, match=r"--precision fp8 contradicts .*plan.json"):
        replay(plan, precision="fp8")


def test_a_plan_for_other_weights_is_refused_until_its_fingerprint_goes(plan, replay):
    retrained = onnx.load(DIGITS)
    weight = max(retrained.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    changed = onnx.numpy_helper.to_array(weight) * np.float32(1.01)
    weight.CopyFrom(onnx.numpy_helper.from_array(changed, weight.name))
    with pytest.raises(OnnxqError, match=r"made for digits.onnx, and the model has other"):
        replay(plan, retrained)
    del plan["model"]["fingerprint"]
    assert precisions(replay(plan, retrained))["Conv_5"] == "fp32"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"precision": "fp32"',
            '"precison": "fp32"',
            r"layers\['Conv_5'\].*Did you mean 'precision'",
        ),
        ('"precision": "fp32"', '"precision": "fp23"', "'Conv_5' the precision 'fp23'"),
        ('"precision": "fp32"', '"precision": "int8"', "no scale for the tensor .* of Conv_5"),
        ('"precision": "fp32"', '"precision": "fp32", "precision": "int8"', "'precision' twice"),
        (
            '"name": "Conv_5"',
            '"name": "Conv_55"',
            "layer 'Conv_55', which .* Did you mean 'Conv_5'",
        ),
        ('"name": "Conv_5"', '"name": "Conv_4"', "lists the layer 'Conv_4' twice"),
        ('"tensor": "relu_1"', '"tensor": "rleu_1"', "tensor 'rleu_1', which the model lacks"),
        ('"scale": 0', '"scale": -0', r"scales\['.*'\].scale is -0"),
        ('"zero_point": 0', '"zero_point": 300', "zero point 300; uint8 takes 0 to 255"),
        ('"exponents": [', '"exponents": [0, ', "channel factors for .* do not fit"),
        ('"equalization": true', '"equalization": false', "turns equalization off"),
        ('"loss": "mse"', '"loss": "mes"', "in its settings, --loss is one of"),
        ('"silent_tensors": []', '"silent_tensors": ["nope"]', "tensor 'nope', which the model"),
        ('"embeddings": []', '"embeddings": ["Conv_1"]', "'Conv_1' under embeddings"),
        ('"reason": ""', '"block_size": 8', "a block_size, which int8 has none of"),
        ('"version": 2', '"version": 3', "has version 3.*Upgrade"),
        ('"version": 2,', '"version": 2,,', "not a plan in valid JSON.*line 1"),
    ],
)
def test_a_typo_is_refused_by_name(plan, replay, old, new, message):
    assert old in json.dumps(plan)
    with pytest.raises(OnnxqError, match=message):
        replay(json.dumps(plan).replace(old, new, 1))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_opens_as_editors_save_it(plan, replay, encoding):
    text = json.dumps(plan, indent="\t").replace('"precision"', '"Precision"').replace("\n", "\r\n")
    assert precisions(replay(text, encoding=encoding))["Conv_5"] == "fp32"


def test_a_plan_is_never_written_over_an_input(plan, replay, tmp_path):
    with pytest.raises(OnnxqError, match="is also an input"):
        replay(plan, save_plan=tmp_path / "plan.json")


def two_products():
    ramp = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
    text = "g (float[2,4] x) => (float[2,4] y) { [a] h = MatMul(x, v)\n [b] y = MatMul(h, w) }"
    return parsed(text, v=np.eye(4, dtype=np.float32), w=ramp)


def test_a_plan_of_version_1_keeps_opening():
    result = onnxq.convert(
        two_products(),
        plan=Path(__file__).with_name("plan_v1.json"),
        data=normal_feeds(2, x=(2, 4)),
    )
    assert precisions(result) == {"MatMul_0": "int8", "MatMul_1": "fp32"}
    assert stored(result.model, "x/scale") == 0.03125


def test_a_budget_is_never_confirmed_on_the_samples_that_made_the_plan():
    feeds = normal_feeds(8, x=(2, 4))
    first = onnxq.convert(two_products(), precision="int8", data=feeds * 2, samples=8)
    with pytest.raises(OnnxqError, match="beyond the 7 that the plan is calibrated on"):
        onnxq.convert(two_products(), plan=first.plan, data=feeds, min_sqnr=10)
    with pytest.raises(OnnxqError, match="--samples 4 contradicts"):
        onnxq.convert(two_products(), plan=first.plan, data=feeds, min_sqnr=10, samples=4)


def test_the_options_of_a_budgets_run_replay_its_plan():
    flags = {"precision": "int8", "data": normal_feeds(12, x=(2, 4)), "samples": 10, "min_sqnr": 10}
    first = onnxq.convert(two_products(), **flags)
    assert first.plan.settings["held_back"] == 4
    assert onnxq.convert(two_products(), plan=first.plan, **flags).model == first.model


def test_a_layer_edited_to_fp16_stays_float32_where_it_would_overflow():
    feeds = [{"x": feed["x"] * 1e5} for feed in normal_feeds(4, x=(2, 4))]
    plan = onnxq.convert(two_products(), precision="int8", data=feeds).plan
    plan.layers["b"].precision = "fp16"
    layer = onnxq.convert(two_products(), plan=plan, data=feeds).plan.layers["b"]
    assert (layer.precision, "too high for fp16" in layer.reason) == ("fp32", True)
