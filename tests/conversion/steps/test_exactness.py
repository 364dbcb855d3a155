"""What is done to the float model holds for every input, however unlike the samples."""

import json
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import build, run

import onnxq
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.pipeline import Pipeline

WIDTH = 8
# Each makes {y} of {x}. Names that start with {y} are its own.
BETWEEN = [
    "{y} = Relu({x})",
    "{y} = Clip({x}, zero, six)",
    "{y} = Clip({x}, zero)",
    "{y} = Clip({x}, low, six)",
    "{y}a = Relu({x}) {y} = Min({y}a, six)",
    "{y} = LeakyRelu({x})",
    "{y} = HardSwish({x})",
    "{y}a = HardSigmoid({x}) {y} = Mul({x}, {y}a)",
    "{y}a = Sigmoid({x}) {y} = Mul({y}a, {x})",
    "{y}a = Clip({x}, zero, six) {y} = Add({y}a, {x})",
    "{y}a = Add({x}, six) {y}b = Clip({y}a, zero, six) {y} = Mul({x}, {y}b)",
    "{y} = Abs({x})",
    "{y} = Add({x}, six)",
]
SETTINGS = [
    {"precision": "int8", "full_integer": True},
    {"precision": "int8", "target": "qnn"},
    {"precision": "w8a16", "target": "qnn"},
    {"precision": "int8", "activations": "dynamic"},
    {"precision": "fp8"},
]


def network(between, is_image, rng):
    """Return a chain of layers with uneven channels, which are quiet on inputs of size 1."""
    shape = (1, WIDTH, 4, 4) if is_image else (1, 16, WIDTH)
    constants, nodes, sizes = {"zero": 0.0, "six": 6.0, "low": -1.0}, "", np.ones(WIDTH)
    for i, step in enumerate([*between, "{y} = Neg({x})"]):
        weight = rng.normal(size=(WIDTH, WIDTH)) / sizes / WIDTH**0.5
        sizes = rng.permutation(np.geomspace(0.01, 1, WIDTH))
        weight *= sizes[:, None]
        constants[f"w{i}"] = weight[..., None, None] if is_image else weight.T.copy()
        constants[f"b{i}"] = sizes * rng.normal(size=WIDTH)
        if is_image:
            nodes += f" s{i} = Conv(t{i}, w{i}, b{i}) "
        else:
            nodes += f" p{i} = MatMul(t{i}, w{i}) s{i} = Add(p{i}, b{i}) "
        nodes += step.format(x=f"s{i}", y=f"t{i + 1}")
    text = f"(float{list(shape)} t0) => (t{len(between) + 1}) {{{nodes}}}"
    return build(text, **constants), (1 + rng.normal(size=(16, *shape))).astype(np.float32)


def conditioned(model, samples, settings):
    """Return the float model that is about to be quantized, and the steps that changed it."""
    config = ConvertConfig.of(data=list(samples), gptq=False, range_search=False, **settings)
    pipeline = Pipeline(ir.to_proto(model), config)
    taken, _ = pipeline.sampler.take(None)
    recipe = replace(pipeline.recipe, refinements=())
    made = pipeline.convert(pipeline.original.named, pipeline.scorers_on(taken), recipe)
    return made.draft.model, made.plan.steps.keys() & {"equalization", "smoothing", "centering"}


def test_the_conditioned_model_answers_alike_far_outside_the_samples():
    applied = set()
    for seed in range(2 * len(BETWEEN)):
        rng = np.random.default_rng(seed)
        is_image, first = divmod(seed, len(BETWEEN))
        model, samples = network([BETWEEN[first], *rng.choice(BETWEEN, 2)], is_image, rng)
        changed, steps = conditioned(model, samples, SETTINGS[seed % (3 if is_image else 5)])
        applied |= steps
        for size in (1, -30, 1000):
            feed = {"t0": size * rng.normal(size=samples[0].shape).astype(np.float32)}
            [want], [got] = run(model, feed), run(changed, feed)
            assert np.linalg.norm(got - want) < 1e-4 * np.linalg.norm(want), (seed, size)
    assert applied == {"equalization", "smoothing", "centering"}


@pytest.mark.parametrize("has_data", [True, False])
def test_a_plan_that_equalized_through_a_clip_replays_without_those_factors(tmp_path, has_data):
    model, samples = network(BETWEEN[:2], True, np.random.default_rng(0))
    proto, path, data = ir.to_proto(model), tmp_path / "plan.json", list(samples)
    steps = {"gptq": False, "bias_correction": False, "smoothing": False}
    first = onnxq.convert(proto, precision="int8", data=data, save_plan=path, **steps)
    plan = json.loads(path.read_text())
    assert [entry["layers"] for entry in plan["channel_factors"]] == [["Conv_1"]]
    plan["channel_factors"].append({"kind": "group", "layers": ["Conv_2"], "exponents": [-8] * 8})
    path.write_text(json.dumps(plan | {"version": 1}))
    again = onnxq.convert(proto, plan=path, data=data if has_data else None)
    assert again.model == first.model
    assert any("through a Clip" in warning for warning in again.warnings)
