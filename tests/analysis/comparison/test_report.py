import html
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from fixtures.peers import attention, chain, convnet, quantized, samples_for

import onnxq
from onnxq.runtime.session import Runtime


def text_of(path):
    """Return the page up to its scripts."""
    return html.unescape(Path(path).read_text("utf-8").partition("</main>")[0])


def commands_in(page):
    return re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL)


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_each_suggested_command_works_as_printed_and_helps(files, command):
    origin, data = "-it's $HOME; `x`.onnx", "my data.npz"
    Path("origin.onnx").rename(origin)
    Path("data.npz").rename(data)
    before = onnxq.compare(origin, "fp8.onnx", data=data, html="new/r.html").worst_output.sqnr_db
    suggestions = commands_in(text_of("new/r.html"))
    assert [shlex.split(line)[-2] for line in suggestions] == ["--min-sqnr", "--skip"]
    for line in suggestions:
        split = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True)
        command(*split.splitlines()[1:])
        after = onnxq.compare(origin, "fp8.improved.onnx", data=data).worst_output.sqnr_db
        assert after > before + 1


def test_suggestions_after_convert_keep_the_users_options(files):
    options = {"precision": "fp8", "data": "data.npz", "samples": 4, "loss": "kld", "gptq": False}
    onnxq.convert("origin.onnx", **options, min_sqnr=5, skip="Relu_0", html="r.html")
    budget, skip = map(" ".join, map(shlex.split, commands_in(page := text_of("r.html"))))
    for words in ("--precision fp8", "--samples 4", "--loss kld", "--no-gptq", "--skip Relu_0"):
        assert words in budget and words in skip
    [limit] = re.findall(r"--min-sqnr (\S+)", budget)
    assert float(limit) > 20 and "--min-sqnr 5" in skip and skip.count("--skip") == 2
    assert "Held-out samples" in page


def test_no_budget_is_suggested_without_real_samples(files):
    onnxq.convert("origin.onnx", precision="fp8", html="r.html")
    page = text_of("r.html")
    assert [shlex.split(line)[-2] for line in commands_in(page)] == ["--skip"]
    assert "Synthetic inputs say little" in page


def test_no_budget_is_suggested_on_too_few_samples_to_confirm_it(files):
    onnxq.compare("origin.onnx", "fp8.onnx", data="data.npz", samples=2, html="r.html")
    assert [shlex.split(line)[-2] for line in commands_in(text_of("r.html"))] == ["--skip"]


def test_a_collapse_leads_the_page_and_names_its_tensor(tmp_path):
    origin, path = attention(), tmp_path / "r.html"
    onnxq.compare(origin, quantized(origin, "qdq", tmp_path), data=samples_for(origin), html=path)
    page = text_of(path)
    assert re.search("<h1>(.*)</h1>", page)[1] == "The converted model has collapsed"
    assert re.search('id="suspects".*?class="name">(.*?)<', page, re.DOTALL)[1] == "masked"
    assert re.search("<figcaption><b>(.*?)</b>", page)[1] == "masked"
    assert not commands_in(page), "models in memory have no path to put in a command"


def test_an_exact_model_needs_no_remedy(tmp_path):
    onnxq.compare(chain(1), chain(1), html=tmp_path / "r.html")
    page = text_of(tmp_path / "r.html")
    assert "The outputs equal the original's" in page and "What to try" not in page


def test_weights_beyond_a_fixed_scale_show_as_clipped(tmp_path):
    origin, path = convnet(), tmp_path / "r.html"
    converted = onnxq.convert(origin, precision="fp8_weight", fp8_params="e4m3fn,e4m3fn,0,-11")
    [worst, *_] = onnxq.compare(origin, converted.model, html=path).suspects
    [node] = [node for node in origin.graph.node if node.name == worst.node]
    [weight] = [tensor for tensor in origin.graph.initializer if tensor.name == node.input[1]]
    share = 100 * (abs(onnx.numpy_helper.to_array(weight)) > 448 * 2**-11).mean()
    shown = re.search(r"Weights</b>.*?e4m3fn, ([\d.]+)% clipped", text_of(path))[1]
    assert float(shown) == pytest.approx(share, abs=0.5) and share > 20


@pytest.mark.parametrize("path", ["origin.onnx", "fp8.onnx", "./data.npz", "."])
def test_an_input_is_refused_as_the_report_before_any_model_runs(path, files, command, monkeypatch):
    monkeypatch.delattr(Runtime, "open")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    done = command("compare", *files, "--html", path, status=2)
    assert re.search("is also an input|is a folder", done.stderr)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
