import subprocess
import sys
from pathlib import Path

import pytest

from onnxq import OnnxqError
from onnxq.io.remote.urls import beside, file_name, is_url, located, named_in, scrubbed, shown

SHOWN = {
    "https://me:pass@host:8443/a/m.onnx?X-Amz-Signature=abc#part": "https://host:8443/a/m.onnx",
    "https://token@host/m.onnx?to=a@b&sig=abc": "https://host/m.onnx",
    "https://me:p@ss@host/m.onnx": "https://host/m.onnx",
    "HTTPS://host/m.onnx?abc": "HTTPS://host/m.onnx",
    "s3://KEY:se/cr+et@bucket/m.onnx": "s3://bucket/m.onnx",
    "s3://bucket/m.onnx?secret=abc": "s3://bucket/m.onnx",
}
UNCHANGED = [
    "hf://owner/repo@v1.0/m.onnx",
    "http://host:8080/repo@v1/m.onnx",
    "http://[::1]:80/a@b",
    "s3://bucket/m?.onnx",
    "odd?name=me:1@2.onnx",
]


@pytest.mark.parametrize(("url", "safe"), [*SHOWN.items(), *((name, name) for name in UNCHANGED)])
def test_secrets_are_left_out_and_nothing_else(url, safe):
    assert shown(url) == safe
    assert scrubbed(f"Cannot read '{url}': gone. See {url}.") == (
        f"Cannot read '{safe}': gone. See {safe}."
    )


def test_keys_from_the_environment_are_scrubbed(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789\n")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-central-1")
    assert scrubbed("Bearer hf_0123456789 in eu-central-1") == "Bearer *** in eu-central-1"


@pytest.mark.parametrize("name", ["C://m.onnx", "a/s3://m", "timm:resnet18", Path("s3://b/m")])
def test_paths_are_not_urls(name):
    assert not is_url(name)


def test_a_url_that_went_through_path_is_refused():
    with pytest.raises(OnnxqError, match=r"^https://host/m.onnx was given with one slash.*a str"):
        located(Path("https://me:pass@host/m.onnx?sig=abc"))


@pytest.mark.parametrize(
    ("base", "name", "expected"),
    [
        ("s3://b/jobs/all.toml", "../data/a b.npz", "s3://b/data/a b.npz"),
        ("s3://b/all.toml", "../../other/m.onnx", "s3://b/other/m.onnx"),
        ("s3://b/all.toml", "images\\cats/", "s3://b/images/cats/"),
        ("https://me:pw@h/a/t.csv?sig=x/y", "é #1.png", "https://me:pw@h/a/%C3%A9%20%231.png"),
        ("https://h/t.csv", "s3://b/m.onnx", "s3://b/m.onnx"),
        ("s3://b/all.toml", "/data/x.npz", Path("/data/x.npz")),
        ("jobs/all.toml", "m.onnx", Path("jobs/m.onnx")),
    ],
)
def test_beside(base, name, expected):
    assert beside(base, name) == expected


@pytest.mark.parametrize("name", ["/home/me/m.onnx", "~/m.onnx"])
def test_any_file_may_name_an_absolute_path(name):
    for file in ("onnxq.toml", "s3://b/onnxq.toml"):
        assert named_in(file, name) == Path(name).expanduser()


def test_file_name():
    assert file_name("https://h/a%20b.onnx?name=c/d.bin") == "a b.onnx"
    assert file_name("s3://b/a%20b.onnx") == "a%20b.onnx"


def test_local_work_imports_nothing_heavy():
    code = (
        "import sys, onnxq.cli.options, onnxq.io.remote.stores as stores;"
        "stores.matches(sys.executable);"
        "print({'numpy', 'onnx', 'fsspec', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
