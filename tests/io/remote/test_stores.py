import base64
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager

import fsspec
import pytest
from fixtures.remote import LOOPBACK, USERS, free_ports, serving

from onnxq import OnnxqError
from onnxq.io.atomic import check_output, write_whole
from onnxq.io.ledger import keeping_ledger
from onnxq.io.reads import note_read
from onnxq.io.remote import drivers, stores
from onnxq.io.remote.listings import version_of
from onnxq.io.remote.urls import Url


def read(name, limit=2**24):
    return stores.read_bytes(name, "the file", limit)


def answer(status=200, body=b"", **headers):
    def send(handler):
        handler.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        if handler.command != "HEAD":
            handler.wfile.write(body)

    return send


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return f"{tmp_path}/" if request.param == "disk" else request.getfixturevalue("s3").url()


def test_files_are_written_found_and_read(root, temporary):
    for name in ("a.onnx", "é [1].onnx", "deep/er/c.onnx", "folder.onnx/d.txt"):
        write_whole(root + name, name.encode())

    def found(pattern):
        return [str(name).removeprefix(root) for name in stores.matches(root + pattern)]

    assert found("*.onnx") == ["a.onnx", "é [1].onnx"]
    assert found("**/?.onnx") == ["a.onnx", "deep/er/c.onnx"]
    assert found("none/*.onnx") == []
    assert read(root + "é [1].onnx") == "é [1].onnx".encode()
    with pytest.raises(OnnxqError, match="over the limit of 5 bytes for the file"):
        read(root + "a.onnx", 5)
    assert not list(temporary.iterdir())


def stamp(url):
    return version_of(Url(url))


def test_stamps_follow_the_content(s3):
    root = s3.url()
    assert stamp(root + "data/a") is None
    stamps = []
    for name, content in (("a", b"1"), ("a", b"22"), ("sub/b", b"3")):
        write_whole(f"{root}data/{name}", content)
        stamps.append((stamp(root + "data/a"), stamp(root + "data")))
    files, folders = zip(*stamps, strict=True)
    assert files[0] != files[1] == files[2]
    assert len({*folders, None}) == 4


def test_a_stamp_sees_what_another_client_wrote(s3):
    url = s3.put("a", "one")
    stores.matches(s3.url("*"))
    first = stamp(url)
    assert stamp(s3.put("a", "two")) != first
    assert stamp(s3.put("a", "one")) == first


def test_a_web_server_gives_a_stamp_only_with_an_etag(http):
    http.answers |= {"tagged": answer(ETag='"v1"'), "broken": answer(503)}
    assert "v1" in stamp(http.url("tagged"))
    assert stamp(http.put("plain", "text")) is None
    assert stamp(http.url("absent")) is None
    with pytest.raises(OnnxqError, match="answered 503"):
        stamp(http.url("broken"))


def test_a_web_server_is_neither_written_nor_listed(http):
    assert not stores.is_writable(http.url("a"))
    with pytest.raises(OnnxqError, match="http:// is only read"):
        write_whole(http.url("a"), b"")
    with pytest.raises(OnnxqError, match="no folders or patterns"):
        stores.matches(http.url("*.onnx"))
    assert http.requests == []


def test_a_signed_url_arrives_as_written_even_after_a_redirect(http):
    query = "?credential=a%2Fb%3Ac&sig=%7Ed"
    http.put("a b", "text")
    http.answers["moved"] = answer(302, Location=f"/a%20b{query}")
    assert read(http.url(f"a b{query}")) == read(http.url("moved")) == b"text"
    assert http.requests == [f"/a%20b{query}", "/moved", f"/a%20b{query}"]


def test_a_login_comes_from_the_url_or_netrc(http, tmp_path, monkeypatch):
    def echo(handler):
        answer(body=base64.b64decode(handler.headers["Authorization"].split()[1]))(handler)

    http.answers["who"] = echo
    assert read(http.url("who").replace("//", "//me:p%40ss@")) == b"me:p@ss"
    (tmp_path / "netrc").write_text(f"machine {LOOPBACK} login you password word")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert read(http.url("who")) == b"you:word"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (answer(404), "not found. Check the URL"),
        (answer(403), "access was denied.*403.*netrc"),
        (answer(500), "answered 500.*retry"),
        (answer(body=b"half", Content_Length=8), "cut short"),
        (answer(body=bytes(99), Content_Length=None), "over the limit of 50 bytes"),
        (answer(302, Location="/file?sig=hunter2"), "redirects"),
        (lambda handler: handler.rfile.read(1) and None, "stopped answering"),
    ],
)
def test_web_failures_are_explained_without_secrets(http, temporary, monkeypatch, reply, message):
    if message == "stopped answering":
        monkeypatch.setattr(drivers, "SILENCE_SECONDS", 0.2)
    http.answers["file"] = reply
    url = http.url("file?sig=hunter2").replace("//", "//me:hunter2@")
    with pytest.raises(OnnxqError, match=f"{http.url('file')}.*{message}") as caught:
        read(url, 50)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not list(temporary.iterdir())


def test_a_server_that_is_down(s3):
    address = f"http://{LOOPBACK}:{free_ports(1)[0]}"
    with pytest.raises(OnnxqError, match=r"Cannot connect.*Check the URL and the network"):
        read(f"{address}/a")
    s3.set(AWS_ENDPOINT_URL=address, AWS_MAX_ATTEMPTS="1")
    with pytest.raises(OnnxqError, match=r"Could not connect.*AWS_ENDPOINT_URL"):
        read(s3.url("a"))


def test_wrong_or_absent_keys(s3, monkeypatch):
    url = s3.put("a", "text")
    s3.set(AWS_SECRET_ACCESS_KEY="not-the-secret")
    with pytest.raises(OnnxqError, match=r"access was denied.*AWS_ACCESS_KEY_ID") as caught:
        read(url)
    assert "not-the-secret" not in str(caught.value)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    s3.set(AWS_SECRET_ACCESS_KEY="")
    with pytest.raises(OnnxqError, match=r"Unable to locate credentials.*FSSPEC_S3_ANON"):
        read(url)


def test_keys_come_from_a_profile(s3, tmp_path, monkeypatch):
    key, secret, _ = USERS["reader"]
    file = tmp_path / "credentials"
    file.write_text(f"[ci]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    s3.set(AWS_SHARED_CREDENTIALS_FILE=str(file), AWS_PROFILE="ci")
    assert read(s3.put("a", "text")) == b"text"


def test_an_output_is_checked_without_being_written(s3):
    s3.put("folder/a", "text")
    check_output(s3.url("new.onnx"))
    refusals = {
        s3.url("folder"): "is a folder",
        s3.url("other/"): "is a folder",
        s3.url("folder/../in.onnx"): "also an input",
        "s3://no-such-bucket/m.onnx": "Cannot write",
    }
    for url, message in refusals.items():
        with pytest.raises(OnnxqError, match=message), keeping_ledger():
            note_read(s3.url("in.onnx"))
            check_output(url)
    s3.log_in("reader")
    with pytest.raises(OnnxqError, match=r"Cannot write .*new.onnx: access was denied"):
        check_output(s3.url("new.onnx"))
    assert s3.names() == ["folder/a"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("simplecache::s3://bucket/a", "does not open"),
        ("zip://a::file:///b.zip", "does not open"),
        ("file:///a", "does not open"),
        ("htps://host/a", "Did you mean 'https'"),
        ("s3://KEY:se/cret@bucket/a", "^s3://bucket/a was given with a login"),
        ("s3:///a", "no host or bucket"),
    ],
)
def test_other_urls_never_reach_fsspec(url, message, monkeypatch):
    monkeypatch.delattr(fsspec, "get_filesystem_class")
    with pytest.raises(OnnxqError, match=message):
        read(url)


@pytest.mark.parametrize(
    ("scheme", "package"), [("s3", "s3fs"), ("oss", "ossfs"), ("hf", "huggingface_hub")]
)
def test_a_missing_driver_names_its_package(scheme, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, scheme, raising=False)
    with pytest.raises(OnnxqError, match=f"pip install {package}`"):
        read(f"{scheme}://a/b/c")


@pytest.mark.hub
def test_a_hub_gets_a_file_in_one_commit(http, tmp_path):
    """The real client, against imitations of the three answers that it needs."""
    received = []

    def receiving(**reply):
        def receive(handler):
            lines = handler.rfile.read(int(handler.headers["Content-Length"])).splitlines()
            received.append((handler.headers["Authorization"], json.loads(lines[-1])))
            answer(body=json.dumps(reply).encode())(handler)

        return receive

    api, file = "api/models/me/net", {"path": "out/m.onnx", "uploadMode": "regular"}
    http.answers |= {
        f"{api}/revision/v2": answer(body=b'{"id": "me/net"}'),
        f"{api}/preupload/v2": receiving(files=[file | {"shouldIgnore": False}]),
        f"{api}/commit/v2": receiving(commitUrl=http.url("me/net/commit/1"), commitOid="1"),
    }
    settings = {"ENDPOINT": http.address, "HOME": str(tmp_path), "TOKEN": "made-up"}
    settings |= {"HUB_DISABLE_TELEMETRY": "1", "HUB_OFFLINE": "0"}
    code = "import onnxq.io.atomic as a; a.write_whole('hf://me/net@v2/out/m.onnx', b'model')"
    variables = os.environ | {f"HF_{name}": value for name, value in settings.items()}
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)
    [_, (login, commit)] = received
    assert (login, commit["value"]["path"]) == ("Bearer made-up", "out/m.onnx")
    assert base64.b64decode(commit["value"]["content"]) == b"model"


@contextmanager
def relay(endpoint, allowance):
    """Yield an address for `endpoint`, and an event for when `allowance` bytes cut the line."""
    is_cut = threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((LOOPBACK, int(endpoint.rpartition(":")[2]))) as store:
                other, passed = {self.request: store, store: self.request}, 0
                while passed < allowance and not is_cut.is_set():
                    [source, *_], _, _ = select.select(other, [], [])
                    if not (chunk := source.recv(2**16)):
                        return
                    other[source].sendall(chunk)
                    passed += len(chunk)
            is_cut.set()

    server = socketserver.ThreadingTCPServer((LOOPBACK, 0), Relay)
    server.daemon_threads = True
    with serving(server) as address:
        yield address, is_cut


def test_an_upload_that_is_killed_midway_leaves_the_earlier_file(s3, temporary):
    url = s3.put("m.onnx", "earlier")
    code = f"from onnxq.io.atomic import write_whole; write_whole({url!r}, bytes(2**24))"
    with relay(s3.endpoint, 2**23) as (address, is_cut):
        variables = os.environ | {"AWS_ENDPOINT_URL": address, "TMPDIR": str(temporary)}
        with subprocess.Popen([sys.executable, "-c", code], env=variables) as writer:
            was_cut = is_cut.wait(60)
            writer.kill()
    assert was_cut
    assert (s3.names(), s3.read("m.onnx")) == (["m.onnx"], b"earlier")


def test_a_download_that_is_cut_leaves_no_file(s3, temporary, monkeypatch):
    url = s3.put("m.onnx", bytes(2**20))
    monkeypatch.setattr(type(s3.system), "retries", 1)
    with relay(s3.endpoint, 2**19) as (address, _):
        s3.set(AWS_ENDPOINT_URL=address, AWS_MAX_ATTEMPTS="1")
        with pytest.raises(OnnxqError, match="cut short"):
            read(url, 2**21)
    assert not list(temporary.iterdir())
