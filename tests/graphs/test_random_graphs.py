"""Every precision on random graphs. ONNXQ_RANDOM_GRAPHS=1000 makes the run long."""

import os

import numpy as np
import pytest
from graphs.judging import MIN_SQNR_DB, check_conversion
from graphs.random_graphs import random_case

import onnxq

pytestmark = pytest.mark.sweep
GRAPHS = int(os.environ.get("ONNXQ_RANDOM_GRAPHS", "10"))


def random_flags(seed, precision, model):
    rng = np.random.default_rng([seed, *precision.encode()])
    names = [node.name for node in model.graph.node if node.name and node.domain == ""]
    op_types = [node.op_type for node in model.graph.node if node.domain == ""]
    choices = {"skip": names, "skip_op": op_types}
    if precision != "int8":
        choices["data"] = [None]
    if precision not in ("fp32", "fp16", "bf16"):
        choices |= {"keep_fp16": [1, 2], "fallback": ["fp16", "fp32"], "gptq": [False]}
    if precision == "int8":
        choices |= {"activations": ["static", "dynamic"], "reduce_range": [True]}
    if precision == "int4_weight":
        choices["block_size"] = [2, 16, 128]
    return {
        flag: values[rng.integers(len(values))]
        for flag, values in choices.items()
        if values and rng.random() < 0.25
    }


@pytest.mark.parametrize("precision", MIN_SQNR_DB)
@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graph_converts(seed, precision):
    model, feeds = random_case(seed)
    check_conversion(model, feeds, precision, **random_flags(seed, precision, model))


@pytest.mark.parametrize("precision", ["fp16", "fp8", "int8", "int4_weight"])
@pytest.mark.parametrize("seed", range(GRAPHS // 3))
def test_a_random_graphs_plan_replays_to_the_same_bytes(seed, precision, tmp_path):
    model, feeds = random_case(seed)
    flags = {"data": feeds, **random_flags(seed, precision, model)}
    first = onnxq.convert(model, precision=precision, save_plan=tmp_path / "plan.json", **flags)
    fits_weights = first.plan.steps.keys() & {"gptq", "bias_correction"}
    again = onnxq.convert(model, plan=tmp_path / "plan.json", data=feeds if fits_weights else None)
    assert again.model == first.model
