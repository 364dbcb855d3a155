"""A broken model is refused with its reason."""

import numpy as np
import onnx
import onnxruntime
import pytest
from fixtures.models import linear, parsed, random_weight, save_split
from onnx import helper, numpy_helper

from onnxq import OnnxqError
from onnxq.io.load import load_model
from onnxq.passes.core.graph import array_of

WEIGHT = random_weight()
CONTENT = linear(WEIGHT).SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\nsize 8192\n"
SIGNATURE = "g (float[1] x) => (float[1] y)"


def weight_of(loaded):
    return array_of(loaded.model.graph.initializers["w"])


@pytest.fixture
def split(tmp_path):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    return save_split(linear(WEIGHT), folder / "modèle 1.onnx")


def point(path, key, value):
    model = onnx.load(path, load_external_data=False)
    entry = model.graph.initializer[0].external_data.add()
    entry.key, entry.value = key, value
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(CONTENT[:4000], "truncated", id="truncated"),
        pytest.param(b"<!DOCTYPE html><html>Sign in</html>", "not an ONNX model", id="html"),
        pytest.param(LFS_POINTER, "git lfs pull", id="lfs"),
        pytest.param(
            parsed(SIGNATURE + "{ y = Relu(x) }").SerializeToString().replace(b"Relu", b"Rel\xff"),
            "not a valid ONNX model",
            id="damaged text",
        ),
    ],
)
def test_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(OnnxqError, match=rf"bad\.onnx.*{message}"):
        load_model(tmp_path / "bad.onnx")


def test_file_cut_anywhere_is_refused(tmp_path):
    model = linear(np.eye(2))
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in range(len(content)):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(OnnxqError):
            load_model(tmp_path / "cut.onnx")


@pytest.mark.parametrize(("name", "message"), [("absent.onnx", "No such file"), ("", "a folder")])
def test_path_that_is_no_file(tmp_path, name, message):
    with pytest.raises(OnnxqError, match=message):
        load_model(tmp_path / name)


def test_file_over_2_gb_is_not_read(tmp_path):
    with (tmp_path / "weights.data").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(OnnxqError, match="over 2 GB"):
        load_model(tmp_path / "weights.data")


def test_external_data_is_found_and_counted(split):
    loaded = load_model(split)
    np.testing.assert_array_equal(weight_of(loaded), WEIGHT)
    assert loaded.files == (split, split.with_name("weights.bin"))
    assert loaded.size_bytes == split.stat().st_size + WEIGHT.nbytes


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "which is missing"), (bytes(100), "truncated"), (LFS_POINTER, "git lfs pull")],
    ids=["missing", "truncated", "lfs"],
)
def test_bad_external_data(split, content, message):
    split.with_name("weights.bin").unlink()
    if content:
        split.with_name("weights.bin").write_bytes(content)
    with pytest.raises(OnnxqError, match=rf"weights\.bin.*{message}"):
        load_model(split)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(split, tmp_path, way):
    outside = split.with_name("weights.bin").rename(tmp_path / "outside.bin")
    split.with_name("link").symlink_to(outside)
    locations = {"relative": "../outside.bin", "absolute": str(outside), "link": "link"}
    point(split, "location", locations[way])
    with pytest.raises(OnnxqError, match="outside the model's folder"):
        load_model(split)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("offset", "-4", "at offset -4"),
        ("offset", "4", "at offset 4"),
        ("ofset", "0", "damaged reference"),
        pytest.param("location", "x" * 300, "cannot be read|missing", id="long name"),
    ],
)
def test_bad_reference_to_external_data(split, key, value, message):
    point(split, key, value)
    with pytest.raises(OnnxqError, match=message):
        load_model(split)


def test_proto_cannot_find_external_data(split):
    with pytest.raises(OnnxqError, match="Pass the model's path"):
        load_model(onnx.load(split, load_external_data=False))


def test_nodes_are_sorted_in_a_copy():
    proto = parsed(SIGNATURE + "{ y = Neg(a) a = Relu(x) }")
    before = proto.SerializeToString()
    assert [node.op_type for node in load_model(proto).model.graph] == ["Relu", "Neg"]
    assert proto.SerializeToString() == before


def calling_chain(depth, calls):
    """Return a model whose functions each call the next one `calls` times."""
    text = SIGNATURE + "{ y = local.f0(x) }"
    for level in range(depth):
        callee = f"local.f{level + 1}" if level + 1 < depth else "Relu"
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        text += '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
        text += f"f{level} (v0) => (v{calls}) {{ {body} }}"
    return parsed(text)


def with_sparse_weight(shape):
    model = parsed("g (float[N,K] x) => (float[N,M] y) { y = MatMul(x, w) }")
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    indices = numpy_helper.from_array(np.array([0, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return model


def with_false_shape():
    model = linear(WEIGHT)
    model.graph.initializer[0].dims[0] = 10**12
    return model


def test_sparse_weight_becomes_dense():
    assert weight_of(load_model(with_sparse_weight([2, 2]))).tolist() == [[5, 0], [0, 7]]


def test_nesting_up_to_the_limit_loads():
    assert len(load_model(calling_chain(24, 1)).model.functions) == 24


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parsed(SIGNATURE + "{ a = Add(x, b) b = Relu(a) y = Neg(b) }"), "cycle: .*'Relu'"),
        (parsed(SIGNATURE + "{ y = Add(x, ghost) }"), "'ghost', which no node"),
        (calling_chain(25, 1), "limit of 24 levels"),
        (calling_chain(20, 4), "limit of 1,000,000"),
        (with_false_shape(), "holds another amount of data"),
        (with_sparse_weight([10**6, 10**6]), "limit of 1 GiB"),
        (
            parsed(
                SIGNATURE + "{ vast = Expand(x, shape) y = ReduceSum(vast) }",
                shape=np.array([10**11]),
            ),
            "'vast'.*limit of 2,147,483,648 elements",
        ),
        (b"bytes", "a path or an onnx.ModelProto"),
    ],
    ids=["cycle", "dangling", "deep", "unfolding", "false shape", "sparse", "computed", "type"],
)
def test_broken_graph_or_one_past_a_limit(model, message):
    with pytest.raises(OnnxqError, match=message):
        load_model(model)


@pytest.mark.parametrize("name", ["model.ort", "model.onnx"])
def test_the_ort_format_is_named(tmp_path, name):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(tmp_path / name)
    options.add_session_config_entry("session.save_model_format", "ORT")
    onnxruntime.InferenceSession(CONTENT, options)
    with pytest.raises(OnnxqError, match=r"ORT format \(\.ort\).*Convert the \.onnx file"):
        load_model(tmp_path / name)
