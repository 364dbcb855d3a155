import json

import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS
from fixtures.models import parsed
from fixtures.remote import USERS

import onnxq
from onnxq.conversion.pipeline import Pipeline

SECRET = "hunter2"


def signed(url):
    return url.replace("//", f"//me:{SECRET}@") + f"?sig={SECRET}"


@pytest.fixture
def data(tmp_path):
    np.savez(
        tmp_path / "data.npz",
        input=np.random.default_rng(0).integers(256, size=(12, 1, 8, 8), dtype=np.uint8),
    )
    return tmp_path / "data.npz"


def test_a_conversion_in_a_bucket_equals_one_on_the_disk(s3, data, command, tmp_path):
    model, remote_data = s3.put("digits.onnx", DIGITS), s3.put("data.npz", data)
    flags = ("--precision", "int8", "--samples", 8)
    command("convert", DIGITS, "-o", "local.onnx", "--data", data, *flags, "--save-plan", "p.json")
    plan = s3.url("plan.json")
    done = command("convert", model, "--data", remote_data, *flags, "--save-plan", plan)
    assert f"{model} -> {s3.url('digits.int8.onnx')}" in done.stdout
    command("convert", model, "--data", remote_data, "--plan", plan, "-o", s3.url("again.onnx"))
    assert s3.names() == ["again.onnx", "data.npz", "digits.int8.onnx", "digits.onnx", "plan.json"]
    local = (tmp_path / "local.onnx").read_bytes()
    assert s3.read("digits.int8.onnx") == s3.read("again.onnx") == local
    assert s3.read("plan.json") == (tmp_path / "p.json").read_bytes()


def test_a_presigned_url_is_read(s3):
    s3.put("a b.onnx", DIGITS)
    url = s3.system.url(f"{s3.folder}/a b.onnx")
    assert onnxq.inspect(url).size_bytes == DIGITS.stat().st_size
    with pytest.raises(onnxq.OnnxqError, match="access was denied"):
        onnxq.inspect(url.partition("?")[0])


def test_no_secret_reaches_any_output(http, s3, data, command, tmp_path, caplog):
    caplog.set_level("DEBUG", "onnxq")
    model, flags = (
        signed(http.put("digits.onnx", DIGITS)),
        ["--data", signed(http.put("d.npz", data))],
    )
    rough = ["--precision", "fp8", "--fp8-params", "e5m2,e5m2,0,0", "--samples", 4]
    flags += ["--task", "signal"]
    files = ["--save-plan", "plan.json", "--html", s3.url("convert.html")]
    runs = [command("convert", model, *flags, *rough, *files, "--json")]
    assert json.loads(runs[0].stdout)["output"] == "digits.fp8.onnx"
    converted = signed(http.put("small.onnx", tmp_path / "digits.fp8.onnx"))
    runs += [
        command("convert", model, "--precision", "fp16"),
        command("compare", model, converted, *flags, "--html", s3.url("compare.html")),
        command("eval", model, converted, *flags, "--json"),
        command("inspect", model),
        command("convert", model, "--plan", signed(http.put("p.json", "{")), status=2),
    ]
    pages = [s3.read(name).decode() for name in ("convert.html", "compare.html")]
    for page in pages:
        assert f"onnxq convert {http.url('digits.onnx')}" in page
        assert f"--data {http.url('d.npz')}" in page
    written = [(tmp_path / name).read_text("latin-1") for name in ("plan.json", "digits.fp8.onnx")]
    for text in (*pages, *written, caplog.text, *(run.output for run in runs)):
        assert not [word for word in (SECRET, *USERS["writer"][:2]) if word in text]


def test_export_takes_and_writes_urls(http, s3, command):
    model = parsed("g (float[N,3,8,8] x) => (float[N,3,1,1] y) { y = GlobalAveragePool(x) }")
    source = http.put("float.onnx", model.SerializeToString())
    flags = ("--mean", 0.5, "--std", 0.5, "--json")
    report = json.loads(command("export", signed(source), "-o", s3.url("m.onnx"), *flags).stdout)
    assert (report["source"], report["size_bytes"]) == (source, len(s3.read("m.onnx")))
    exported = onnx.load_from_string(s3.read("m.onnx"))
    assert exported.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert SECRET not in str(exported)


@pytest.mark.hub
def test_a_checkpoint_comes_from_a_url(http, tmp_path, temporary):
    torch = pytest.importorskip("torch")
    (tmp_path / "net.py").write_text("import torch\nbuild = lambda: torch.nn.Conv2d(3, 2, 1)")
    torch.save({"weight": torch.ones(2, 3, 1, 1), "bias": torch.ones(5)}, http.folder / "w.pt")
    with pytest.raises(onnxq.OnnxqError, match=rf"checkpoint {http.url('w.pt')} .*bias \[5\]"):
        onnxq.export(f"py:{tmp_path}/net.py:build", checkpoint=signed(http.url("w.pt")))
    assert not list(temporary.glob("onnxq-*"))


def test_an_unwritable_output_is_refused_before_the_work(s3, http, command, monkeypatch):
    monkeypatch.delattr(Pipeline, "run")
    model = s3.put("digits.onnx", DIGITS)
    s3.log_in("reader")
    refusals = {
        (): "digits.fp16.onnx: access was denied",
        ("-o", http.url("m.onnx")): "only read",
        ("-o", model): "also an input",
        ("-o", "m.onnx", "--html", s3.url("r.html")): "r.html: access was denied",
    }
    for flags, message in refusals.items():
        assert message in command("convert", model, "--precision", "fp16", *flags, status=2).stderr


def test_a_remote_config_names_files_beside_itself(s3, command):
    s3.put("models/digits.onnx", DIGITS)
    text = 'model = "../models/digits.onnx"\nprecision = "fp16"\noutput = "out/m.onnx"'
    command("convert", "--config", s3.put("ci/onnxq.toml", text))
    assert "ci/out/m.onnx" in s3.names()


def test_a_local_config_may_name_urls(http, command, tmp_path):
    (tmp_path / "onnxq.toml").write_text(f'model = "{signed(http.put("a b.onnx", DIGITS))}"')
    command("convert", "--precision", "fp16")
    assert (tmp_path / "a b.fp16.onnx").is_file()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('pass = "edit.py"', "may not name code"),
        ('Passes = ["/edit.py"]', "may not name code"),
        ('custom-ops = "/ops.so"', "may not name code"),
        ('output = "~/.profile"', "may only name an .onnx"),
        ('html = "s3://bucket/deploy.sh"', "may only name an .html"),
        ("precision = ", "not valid TOML"),
    ],
)
def test_a_remote_config_names_neither_code_nor_a_script_to_replace(http, command, line, message):
    config = http.put("onnxq.toml", line)
    error = command("convert", DIGITS, "--config", signed(config), status=2).stderr
    assert message in error and f"{config} " in error


@pytest.mark.parametrize(
    "words",
    [
        "convert {model} --precision fp16 -o m.onnx --pass {url}edit.py",
        "convert {model} --precision fp16 -o m.onnx --custom-ops {url}ops.so",
        "compare {model} {model} --custom-ops {url}ops.so",
        "eval {model} --data x.npz --custom-ops {url}ops.so",
        "export {model} --custom-ops {url}ops.so",
        "export py:{url}net.py:build",
        "export {url}net.pt2",
    ],
)
def test_code_is_never_fetched(http, command, words):
    filled = [word.format(model=DIGITS, url=http.url()) for word in words.split()]
    assert "runs no code from a URL" in command(*filled, status=2).stderr
    assert http.requests == []
