import numpy as np
import onnx
import pytest
from graphs.judging import normal_feeds, parsed, worst_sqnr

import onnxq

FEEDS = normal_feeds(12, x=(2, 4, 32))
NODES = {
    "gelu": "y = Gelu(h)",
    "layer norm": "y = LayerNormalization(h, gain, gain)",
    "split": "a, b = Split<axis=2, num_outputs=2>(h) y = Concat<axis=2>(b, a)",
    "shape": "s = Shape<start=0>(h) y = Reshape<allowzero=1>(h, s)",
    "mean": "m = ReduceMean(h, last) y = Sub(h, m)",
    "branch": """s = ReduceMax<keepdims=0>(h) c = Equal(s, s) y = If(c) <
        then_branch=a () => (float[N,4,32] t) {t = HardSwish(h)},
        else_branch=b () => (float[N,4,32] e) {e = Identity(h)}>""",
}


def network(nodes="y = Relu(h)", opset=21):
    text = f"g (float[N,4,32] x) => (float[N,4,32] y) {{h = MatMul(x, w) {nodes}}}"
    return parsed(text, opset, w=(32, 32), gain=(32,), last=np.array([-1]), none=np.zeros(2, int))


def opset_of(model):
    [entry] = model.opset_import
    return entry.version


@pytest.mark.parametrize(("precision", "opset"), [("int8", 13), ("fp16", 17)])
@pytest.mark.parametrize("kind", NODES)
def test_a_newer_model_is_brought_down(kind, precision, opset):
    model = network(NODES[kind])
    converted = onnxq.convert(model, precision=precision, data=FEEDS[:8], max_opset=opset).model
    onnx.checker.check_model(converted, full_check=True)
    assert (opset_of(converted), converted.ir_version) == (opset, {13: 7, 17: 8}[opset])
    assert worst_sqnr(model, converted, FEEDS[8:]) > 25
    assert not onnxq.compare(model, converted, data=FEEDS[8:]).unmatched


def test_a_plain_model_goes_below_opset_13():
    model = network("m = ReduceMean(h, last) d = Sub(h, m) y = Relu(d)")
    converted = onnxq.convert(model, precision="fp16", max_opset=11).model
    assert opset_of(converted) == 11
    assert worst_sqnr(model, converted, FEEDS) > 50


def test_an_older_model_is_not_raised_to_it():
    assert onnxq.convert(network(opset=14), precision="fp16", max_opset=18).opset == 14


def test_a_plan_keeps_it(tmp_path):
    plan = tmp_path / "plan.json"
    first = onnxq.convert(network(), precision="int8_weight", max_opset=15, save_plan=plan)
    assert first.opset == 15
    assert onnxq.convert(network(), plan=plan).model == first.model


def test_a_precision_that_needs_more_is_refused():
    with pytest.raises(onnxq.OnnxqError, match=r"fp8.* needs opset 19, and --max-opset is 17"):
        onnxq.convert(network(), precision="fp8", max_opset=17)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Trilu(h)", "opset 13 has no Trilu"),
        ("y = Pad(h, none, , last)", "the Pad of opset 13 has no axes, which Pad_0 needs"),
        ("i = Cast<to=6>(h) r = Relu(i) y = Cast<to=1>(r)", "Relu.*int32"),
    ],
)
def test_a_node_with_no_older_form_is_named(nodes, reason):
    with pytest.raises(onnxq.OnnxqError, match=rf"--max-opset is 13.*{reason}"):
        onnxq.convert(network(nodes), precision="fp16", max_opset=13)


def test_the_summary_and_inspect_name_the_oldest_runtime(onnxq_cli, tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    assert "ONNX Runtime 1.18 and later" in onnxq_cli("inspect", "m.onnx").stdout
    done = onnxq_cli("convert", "m.onnx", "--precision", "fp16", "--max-opset", 19)
    assert "ONNX Runtime 1.16 and later, with opset 19" in done.stdout
    facts = onnxq.inspect(tmp_path / "m.fp16.onnx").to_dict()
    assert (facts["ir_version"], facts["oldest_onnxruntime"]) == (9, "1.16")
