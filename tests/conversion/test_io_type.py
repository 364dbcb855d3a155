"""`--io-type`: a file with float16 ends, beside its float32 original."""

import numpy as np
import onnx
import pytest
from fixtures import generative as tiny
from fixtures.batch import Project
from fixtures.digits import DIGITS, pixels
from graphs.judging import interface, normal_feeds, parsed, session
from targets.networks import TARGETS, residual_network

import onnxq
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.names import target_named

HALF, FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
EVERY = [(precision, "cpu") for precision in PRECISIONS if "fp4" not in precision] + [
    (precision, name)
    for name in TARGETS
    for precision in ("int8", "fp16")
    if name != "cpu" and "fp16" in target_named(name).placement.fallbacks
]
FEW = [("fp16", "cpu"), ("int8", "cpu"), ("int8", "tensorrt")]


def types(model):
    return [kind for _, kind in interface(model)[0]]


def casts(model):
    return sum(node.op_type == "Cast" for node in model.graph.node)


def scaling(gain=1.0):
    text = "g (float[1,16] x) => (float[1,16] y) { t = Flatten(x) y = MatMul(t, w) }"
    return parsed(text, w=np.eye(16, dtype=np.float32) * np.float32(gain))


@pytest.mark.parametrize(
    ("precision", "target"),
    [x if x == FEW[-1] else pytest.param(*x, marks=pytest.mark.sweep) for x in EVERY],
)
def test_every_command_takes_the_file_beside_its_original(precision, target, tmp_path):
    model, feeds = residual_network()
    request = {"precision": precision, "target": target, "data": feeds}
    usual, result = (onnxq.convert(model, **request, io_type=x) for x in (None, "fp16"))
    assert types(result.model) == [HALF, HALF]
    if usual.plan.half_type == "fp16" and {"stem", "head"} <= {*usual.plan.half_nodes}:
        assert casts(result.model) == casts(usual.model) - 2
    comparison = onnxq.compare(model, result.model, data=feeds[:4], html=tmp_path / "r.html")
    assert not comparison.unmatched and all(layer.isolated for layer in comparison.layers)
    least_db = min(usual.evidence.rank - 4, 55)
    assert min(result.evidence.rank, comparison.sqnr_db) > least_db
    assert onnxq.convert(model, plan=result.plan, data=feeds).model == result.model


@pytest.mark.sweep
def test_the_original_gets_the_data_unrounded_whichever_comes_first():
    model, data = scaling(), normal_feeds(4, x=(1, 16))
    half = onnxq.convert(model, precision="fp16", io_type="fp16").model
    assert not casts(half)
    x = np.concatenate([feed["x"] for feed in data]).astype(float)
    expected = 10 * np.log10(np.sum(x**2) / np.sum((x - x.astype(np.float16)) ** 2))
    for pair in ((model, half), (half, model)):
        figures = onnxq.compare(*pair, data=data), onnxq.eval(*pair, data=data).models[1]
        assert [x.sqnr_db for x in figures] == pytest.approx([expected] * 2, abs=0.01)


def test_pixels_stay_uint8():
    result = onnxq.convert(DIGITS, precision="fp16", io_type="fp16")
    assert types(result.model) == [onnx.TensorProto.UINT8, HALF]
    [scores] = session(result.model).run(None, {result.model.graph.input[0].name: pixels()[:2]})
    assert scores.dtype == np.float16


def test_fp32_widens_the_ends_of_a_float16_original():
    half = onnxq.convert(scaling(), precision="fp16", io_type="fp16").model
    result = onnxq.convert(half, precision="int8_weight", io_type="fp32")
    assert types(result.model) == [FLOAT, FLOAT] and result.evidence.rank > 35


@pytest.mark.parametrize(
    "precision", ["fp16", pytest.param("int8_weight", marks=pytest.mark.sweep)]
)
@pytest.mark.parametrize("loud", [0, 17, 39])
@pytest.mark.parametrize(
    ("gain", "value", "message"),
    [(1e-2, 1e5, "input 'x', which reaches 1e\\+05"), (100, 1e3, "output 'y', which reaches")],
)
def test_an_end_that_overflows_in_any_sample_is_refused(gain, value, message, loud, precision):
    data = normal_feeds(40, x=(1, 16))
    data[loud]["x"][0, 0] = value
    with pytest.raises(onnxq.OnnxqError, match=f"--io-type fp16 does not suit the {message}"):
        onnxq.convert(scaling(gain), precision=precision, io_type="fp16", data=data)


def test_an_output_that_underflows_is_refused():
    with pytest.raises(onnxq.OnnxqError, match="output 'y', which stays under"):
        onnxq.convert(scaling(1e-7), precision="fp16", io_type="fp16")


def test_a_target_without_floats_refuses_it():
    with pytest.raises(onnxq.OnnxqError, match=r"--io-type fp16 .* quantizes each input"):
        onnxq.convert("absent.onnx", precision="int8", target="qnn", io_type="fp16")


def test_later_data_that_overflows_is_named():
    model = scaling(100)
    half = onnxq.convert(model, precision="fp16", io_type="fp16").model
    for command in (onnxq.compare, onnxq.eval):
        with pytest.raises(onnxq.OnnxqError, match=r"'x' gets 1e\+05, but .* float16"):
            command(model, half, data=np.full((2, 16), 1e5, np.float32))
    assert onnxq.compare(model, half, data=np.full((2, 16), 1e3, np.float32)).verdict == "broken"


@pytest.mark.sweep
def test_a_job_takes_it(tmp_path):
    project = Project(tmp_path)
    job = {"model": "a.onnx", "precision": "fp16", "io_type": "fp16", "output": "half.onnx"}
    onnxq.batch(project.write(job))
    assert types(onnx.load(tmp_path / "half.onnx")) == [HALF, HALF]


@pytest.mark.sweep
@pytest.mark.parametrize(("precision", "target"), FEW)
def test_a_folder_generates_with_a_float16_cache(precision, target, tmp_path):
    tiny.save_encoder_decoder(source := tmp_path / "speech")
    tiny.save_clips(clips := tmp_path / "clips", 40)
    result = onnxq.convert(source, precision=precision, target=target, io_type="fp16", data=clips)
    result.save(out := tmp_path / "out")
    assert all(FLOAT not in types(onnx.load(file)) for file in out.glob("*.onnx"))
    comparison = onnxq.compare(source, out, data=clips, samples=4)
    evaluated = onnxq.eval(source, out, data=clips, samples=4).models[1]
    assert min(result.evidence.rank, comparison.sqnr_db, evaluated.sqnr_db) > 20
