"""The real driver, against an imitation of a bucket whose key may only read objects."""

import pytest

from onnxq import OnnxqError
from onnxq.io.atomic import check_output, write_whole
from onnxq.io.remote.listings import files_under, is_file
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Url

ossfs = pytest.importorskip("ossfs", reason="needs ossfs")


def refusal(status, code):
    def send(handler):
        body = b"" if handler.command == "HEAD" else f"<Error><Code>{code}</Code></Error>".encode()
        handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    return send


@pytest.fixture(autouse=True)
def bucket(http, monkeypatch):
    monkeypatch.setattr("fixtures.remote._Files.do_PUT", lambda x: x.send_head(), raising=False)
    settings = {"ENDPOINT": http.address, "ACCESS_KEY_ID": "id", "ACCESS_KEY_SECRET": "made-up"}
    for name, value in settings.items():
        monkeypatch.setenv(f"OSS_{name}", value)
    http.put("models/a.onnx", "model")
    http.answers |= dict.fromkeys(("models/", "models/b.onnx"), refusal(403, "AccessDenied"))
    http.answers["models/none.onnx"] = refusal(404, "NoSuchKey")
    yield
    pytest.importorskip("onnxq.io.remote.oss").Oss.clear_instance_cache()


def test_an_object_is_read_without_a_listing():
    assert read_bytes("oss://models/a.onnx", "the model", 99) == b"model"
    assert not is_file(Url("oss://models/none.onnx"))
    with pytest.raises(OnnxqError, match="it was not found"):
        read_bytes("oss://models/none.onnx", "the model", 99)


@pytest.mark.parametrize(
    "action",
    [
        lambda: read_bytes("oss://models/b.onnx", "the model", 99),
        lambda: files_under(Url("oss://models/images/")),
        lambda: check_output("oss://models/b.onnx") or write_whole("oss://models/b.onnx", b"new"),
    ],
    ids=["read", "list", "write"],
)
def test_a_refusal_is_not_taken_for_a_missing_file(action):
    with pytest.raises(OnnxqError, match=r"access was denied.*OSS_ACCESS_KEY_ID"):
        action()
