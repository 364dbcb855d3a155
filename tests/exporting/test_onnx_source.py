"""Exporting an ONNX file, which needs no torch."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxq

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 4, 6), np.uint8)


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def negation(shape="[N,3,4,6]"):
    return parse(f"g (float{shape} x) => (float{shape} y) {{ y = Neg(x) }}")


def run(model, pixels):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source).run(None, {"input": pixels})[0]


def input_shape(result):
    return result.to_dict()["inputs"][0]["shape"]


@pytest.fixture
def source(tmp_path):
    onnx.save(negation(), tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


@pytest.mark.parametrize(
    ("options", "mean", "std"),
    [
        ({"mean": "0.2,0.4,0.6", "std": "0.5"}, [51, 102, 153], 127.5),
        ({"mean": [51, 102, 153], "std": 127.5}, [51, 102, 153], 127.5),
        ({"mean": np.array([0.2, 0.4, 0.6])}, [51, 102, 153], 255),
        ({"mean": "104,117,123"}, [104, 117, 123], 1),
        ({"std": "1/255"}, 0, 1),
        ({}, 0, 255),
    ],
)
def test_mean_and_std_on_either_scale(options, mean, std):
    output = run(onnxq.export(negation(), **options).model, PIXELS)
    expected = (PIXELS - np.reshape(mean, (-1, 1, 1))) / std
    np.testing.assert_allclose(output, -expected, rtol=1e-5, atol=1e-5)


def test_missing_normalization_is_warned_of(onnxq_cli, source):
    assert "pass --mean and --std" in onnxq_cli("export", source).stderr
    assert (source.parent / "origin.onnx").is_file()


def test_nhwc_network_gets_an_nchw_input():
    result = onnxq.export(negation("[N,4,6,3]"))
    assert input_shape(result) == ["N", 3, 4, 6]
    np.testing.assert_allclose(run(result.model, PIXELS), PIXELS.transpose(0, 2, 3, 1) / -255, 1e-6)


def test_size_pins_dynamic_axes():
    assert input_shape(onnxq.export(negation("[N,3,H,W]"), size="4,6")) == ["N", 3, 4, 6]


def test_model_that_needs_another_size_asks_for_it():
    model = parse("""g (float[N,3,H,W] x) => (float[N,72] y) <int64[2] shape = {0, 72}> {
        y = Reshape(x, shape)
    }""")
    with pytest.raises(onnxq.OnnxqError, match=r"\[1, 3, 224, 224\].*--size") as refusal:
        onnxq.export(model)
    assert "--data" not in str(refusal.value)
    assert run(onnxq.export(model, size=(4, 6)).model, PIXELS).shape == (5, 72)


def test_fixed_batch_is_freed_through_a_reshape():
    model = parse("""g (float[1,3,4,6] x) => (float[1,72] y) <int64[2] shape = {1, -1}> {
        y = Reshape(x, shape)
    }""")
    before = model.SerializeToString()
    result = onnxq.export(model)
    assert input_shape(result) == ["batch", 3, 4, 6]
    np.testing.assert_allclose(run(result.model, PIXELS), PIXELS.reshape(5, 72) / 255, rtol=1e-6)
    assert model.SerializeToString() == before


def test_batch_stays_fixed_when_samples_would_mix(onnxq_cli, tmp_path):
    model = parse("g (float[1,3,4,6] x) => (float[1,3,4,6] y) { m = ReduceMax(x) y = Div(x, m) }")
    onnx.save(model, tmp_path / "float.onnx")
    done = onnxq_cli("export", "float.onnx", "--mean", "0.5", "--std", "0.5", "--json")
    assert "the batch stays fixed" in done.stderr
    assert json.loads(done.stdout)["inputs"][0]["shape"] == [1, 3, 4, 6]


def test_external_weights_are_taken_in(tmp_path):
    model = parse("g (float[N,3,4,6] x) => (float[N,3,4,6] y) { y = Mul(x, w) }")
    weights = np.arange(72, dtype=np.float32).reshape(3, 4, 6)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.helper.set_model_props(model, {"author": "someone"})
    path = tmp_path / "float.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.data", size_threshold=0)

    result = onnxq.export(path)
    with pytest.raises(onnxq.OnnxqError, match="also an input"):
        result.save(tmp_path / "w.data")
    (tmp_path / "w.data").unlink()
    result.save(tmp_path / "out.onnx")
    np.testing.assert_allclose(run(tmp_path / "out.onnx", PIXELS), PIXELS / 255 * weights, 1e-6)
    assert [(p.key, p.value) for p in result.model.metadata_props] == [("author", "someone")]


def test_json_describes_the_file_and_runs_repeat(onnxq_cli, source, tmp_path):
    flags = ["--mean", "0.5", "--std", "0.5", "--layout", "nhwc", "--json"]
    report = json.loads(onnxq_cli("export", source, "-o", "né w/a.onnx", *flags).stdout)
    onnxq_cli("export", source, "-o", "b.onnx", *flags)

    written = (tmp_path / "né w/a.onnx").read_bytes()
    assert written == (tmp_path / "b.onnx").read_bytes()
    assert report["size_bytes"] == len(written)
    assert report["inputs"] == [{"name": "input", "type": "uint8", "shape": ["N", 4, 6, 3]}]
    assert report["pixels"]["mean"] == [127.5] * 3
    assert report["check"]["sqnr_db"] is None


def test_torch_is_needed_only_for_its_own_sources(source, tmp_path):
    def export_without_torch(name):
        code = "import sys; sys.modules['torch'] = None; import onnxq.cli.main as m; m.main()"
        command = [sys.executable, "-c", code, "export", name]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert export_without_torch(source).returncode == 0
    refused = export_without_torch("timm:resnet18")
    assert refused.returncode == 2
    assert "torch extra" in refused.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": "red"}, "--mean takes one number"),
        ({"std": "nan"}, "--std takes one number"),
        ({"std": 0}, "must be above 0"),
        ({"mean": "0.5,0.5"}, "3 channel.*2 numbers"),
        ({"mean": 0.5, "std": 58}, "mixes two scales"),
        ({"size": "0"}, "whole numbers above 0"),
        ({"size": 100_000}, "past the limit"),
        ({"size": 32}, "--size cannot change"),
        ({"layout": "chw"}, "one of nchw, nhwc"),
        ({"checkpoint": "best.pt"}, "holds its own weights"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.export(negation(), **options)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("g (float[N,8] x) => (float[N,8] y) { y = Neg(x) }", "no image input.*'x' float"),
        ("g (uint8[N,3,4,6] x) => (uint8[N,3,4,6] y) { y = Abs(x) }", "already takes uint8"),
        (
            "g (float[N,3,4,6] a, float[N,3,4,6] b) => (float[N,3,4,6] y) { y = Add(a, b) }",
            "several inputs that could be images",
        ),
        (
            "g (float[N,3,4,6] x) => (float[N,3,4,6] y) { z = Sub(x, x) y = Log(z) }",
            "no finite value",
        ),
    ],
)
def test_models_that_cannot_be_wrapped_are_refused(graph, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.export(parse(graph))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tim:resnet18", "timm"),
        ("resnet18", "neither a file nor a known source"),
        ("hf:", "names no model"),
        ("best.pth", "pass it as --checkpoint"),
        ("absent.onnx", "absent.onnx"),
        ("absent.pt2", "absent.pt2 is not a file"),
    ],
)
def test_bad_sources_are_refused(name, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.export(name)


def test_failure_changes_no_file(onnxq_cli, source, tmp_path):
    (tmp_path / "origin.onnx").write_bytes(b"earlier")
    (tmp_path / "cut.onnx").write_bytes(source.read_bytes()[:40])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "cut.onnx" in onnxq_cli("export", "cut.onnx", "-o", "origin.onnx", status=2).stderr
    assert "also an input" in onnxq_cli("export", source, "-o", source, status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "name", ["deeplab_v3_tflite", "mnist_cntk", "ultraface_rfb320", "yolox_nano"]
)
def test_other_exporters_models_answer_the_same_in_batches(shared, name):
    path = shared / f"data/third_party_models/{name}.onnx"
    result = onnxq.export(path, mean=0.5, std=0.5)
    pixels = np.random.default_rng(1).integers(0, 256, (2, *input_shape(result)[1:]), np.uint8)

    original = ort.InferenceSession(path)
    (image,) = original.get_inputs()
    floats = (pixels / 127.5 - 1).astype(np.float32)
    if image.shape[-1] == 3:
        floats = floats.transpose(0, 2, 3, 1)
    expected = np.concatenate([original.run(None, {image.name: x[None]})[0] for x in floats])
    np.testing.assert_allclose(run(result.model, pixels), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_bgr_swaps_the_channels_before_the_mean_is_taken(layout):
    result = onnxq.export(negation(), mean="10,20,30", layout=layout, bgr=True, fit="letterbox")
    pixels = PIXELS if layout == "nchw" else PIXELS.transpose(0, 2, 3, 1)
    expected = np.reshape([10, 20, 30], (3, 1, 1)) - PIXELS[:, ::-1]
    np.testing.assert_allclose(run(result.model, pixels), expected, atol=1e-4)
    assert [node.op_type for node in result.model.graph.node][:2] == ["Cast", "Gather"]
    assert {x.key: x.value for x in result.model.metadata_props} == {"onnxq.fit": "letterbox"}
    with pytest.raises(onnxq.OnnxqError, match="have 1 channel"):
        onnxq.export(negation("[N,1,4,6]"), bgr=True)
