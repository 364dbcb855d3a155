"""Stores on the loopback address: seaweedfs as S3, with authentication, and a web server."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"
BUCKET = "models"
# Access key, secret and rights. Only the first may make a bucket.
USERS = {
    "admin": ("ADMINKEY0001", "admin/secret+0001", ["Admin", "Read", "List", "Write"]),
    "writer": ("WRITERKEY0002", "writer/secret+0002", ["Read", "List", "Write"]),
    "reader": ("READERKEY0003", "reader/secret+0003", ["Read", "List"]),
}
_SERVICES = ("master", "volume", "filer", "s3")
_START_SECONDS = 90


@dataclass
class S3:
    """An empty folder in a bucket. The environment holds the keys of a user who may write."""

    endpoint: str
    folder: str
    system: object
    monkeypatch: pytest.MonkeyPatch

    def url(self, name=""):
        return f"s3://{self.folder}/{name}"

    def put(self, name, content):
        """Store bytes, text, a file or a folder, and return its URL."""
        if isinstance(content, Path) and content.is_dir():
            for file in filter(Path.is_file, content.rglob("*")):
                self.put(f"{name}/{file.relative_to(content).as_posix()}", file)
        else:
            self.system.pipe_file(f"{self.folder}/{name}", _as_bytes(content))
        return self.url(name)

    def read(self, name):
        return self.system.cat_file(f"{self.folder}/{name}")

    def names(self):
        self.system.invalidate_cache()
        return [name.removeprefix(f"{self.folder}/") for name in self.system.find(self.folder)]

    def set(self, **variables):
        """Change the environment, for this process and those it starts."""
        for name, value in variables.items():
            self.monkeypatch.setenv(name, value)
        type(self.system).clear_instance_cache()

    def log_in(self, user):
        key, secret, _ = USERS[user]
        self.set(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=secret)


@dataclass
class Web:
    """A web server for `folder`. `answers` maps a path to a function that takes the handler."""

    address: str
    folder: Path
    requests: list
    answers: dict

    def url(self, name=""):
        return f"{self.address}/{name}"

    def put(self, name, content):
        """Serve bytes, text, a file or a folder, and return its URL."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path) and content.is_dir():
            shutil.copytree(content, self.folder / name)
        else:
            (self.folder / name).write_bytes(_as_bytes(content))
        return self.url(name)


class _Files(SimpleHTTPRequestHandler):
    def __init__(self, web, *arguments):
        self.web = web
        super().__init__(*arguments, directory=web.folder)

    def do_POST(self):
        self.send_head()

    def send_head(self):
        self.web.requests.append(self.path)
        answer = self.web.answers.get(self.path.partition("?")[0].lstrip("/"))
        return answer(self) if answer else super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def http(tmp_path_factory, monkeypatch):
    _bypass_proxies(monkeypatch)
    web = Web("", tmp_path_factory.mktemp("web"), [], {})
    with serving(ThreadingHTTPServer((LOOPBACK, 0), partial(_Files, web))) as web.address:
        yield web


@pytest.fixture
def s3(s3_server, monkeypatch):
    endpoint, system = s3_server
    _bypass_proxies(monkeypatch)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    store = S3(endpoint, f"{BUCKET}/{secrets.token_hex(4)}", system, monkeypatch)
    store.set(**_isolated(endpoint))
    store.log_in("writer")
    yield store
    type(system).clear_instance_cache()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The endpoint, and a file system with every right."""
    if not shutil.which("weed"):
        pytest.skip("needs `weed`, from conda-forge's seaweedfs")
    s3fs = pytest.importorskip("s3fs")
    folder = tmp_path_factory.mktemp("weed")
    identities = [
        {"name": name, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": rights}
        for name, (key, secret, rights) in USERS.items()
    ]
    (folder / "users.json").write_text(json.dumps({"identities": identities}))
    flags = [f"-{name}.{kind}" for name in _SERVICES for kind in ("port", "port.grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = [
        *("weed", f"-logdir={folder}", "server", "-s3", "-dir=.", "-s3.config=users.json"),
        *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false"),
        *("-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"),
        *("-master.raftHashicorp", "-master.electionTimeout=500ms"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    endpoint = f"http://{LOOPBACK}:{ports['-s3.port']}"
    with (folder / "weed.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        _await_port(ports["-s3.port"], server, folder / "weed.log")
        with pytest.MonkeyPatch.context() as patch:
            _bypass_proxies(patch)
            for name, value in _isolated(endpoint).items():
                patch.setenv(name, value)
            key, secret, _ = USERS["admin"]
            system = s3fs.S3FileSystem(
                key=key,
                secret=secret,
                endpoint_url=endpoint,
                config_kwargs={"signature_version": "s3v4"},
            )
            system.mkdir(BUCKET)
            for _ in range(2):  # The second write waits ten seconds for the server to warm up.
                system.pipe_file(f"{BUCKET}/ready", b"ready")
        yield endpoint, system
    finally:
        server.kill()
        server.wait()
        for name in _SERVICES:  # No flag moves these.
            port = ports[f"-{name}.port.grpc"]
            Path(f"/tmp/seaweedfs-{name}-grpc-{port}.sock").unlink(missing_ok=True)


@contextmanager
def serving(server):
    """Run a socketserver in a thread, and yield its address."""
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield f"http://{LOOPBACK}:{server.server_address[1]}"
        finally:
            server.shutdown()


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _await_port(port, server, log):
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"seaweedfs did not start:\n{log.read_text()[-2000:]}")


def _isolated(endpoint):
    """Keep the AWS client from the user's own settings, and from every other host."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def _bypass_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", LOOPBACK)


def _as_bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content
