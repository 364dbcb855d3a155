import base64
import html
import json
import re
import shlex
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from fixtures.peers import attention, chain, convnet, quantized, samples_for

import onnxq
from onnxq.analysis.reporting import histograms
from onnxq.runtime.session import Runtime

ROUGH = {"precision": "fp8", "fp8_params": "e4m3fn,e4m3fn,-8,0"}


def text_of(path):
    """Return the page up to its scripts."""
    return html.unescape(Path(path).read_text("utf-8").partition("</main>")[0])


def commands_in(path):
    return re.findall(r"<pre>(.*?)</pre>", text_of(path), re.DOTALL)


def header_of(path):
    """Return the verdict's tone, and its words."""
    tone, body = re.search('id="verdict" class="(.*?)">(.*)</header>', text_of(path), re.S).groups()
    return tone, " ".join(re.sub("<.*?>", "", body).split())


def drawn_in(path):
    """Return the histograms of the worst layers and tensors."""
    page = Path(path).read_text("utf-8")
    packed = base64.b64decode(re.search('id="counts".*?>(.*?)<', page)[1])
    found = json.loads(zlib.decompress(packed))["histograms"]
    groups = re.findall('class="figures" data-histograms="(.*?)"', page)
    return [found[place] for places in groups for place in json.loads(places)]


def failed(*models, **options):
    with pytest.raises(onnxq.OnnxqError, match="is not met") as failure:
        onnxq.compare(*models, html="r.html", **options)
    return failure.value.comparison


@pytest.fixture
def rough(files):
    """Add rough.onnx, which is far from good, and enough samples to tell."""
    np.savez("data.npz", **samples_for(convnet(), 96))
    onnxq.convert("origin.onnx", **ROUGH).save("rough.onnx")
    return ["origin.onnx", "rough.onnx"]


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_a_failed_gate_becomes_a_budget_that_works_as_printed(files, command):
    origin, data = "-it's $HOME; `x`.onnx", "my data.npz"
    Path("origin.onnx").rename(origin)
    Path("data.npz").rename(data)
    failed(origin, "fp8.onnx", data=data, min_sqnr=26.125, task="signal")
    [line] = commands_in("r.html")
    assert "--task signal" in line and line.endswith("--min-sqnr 26.125")
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True).splitlines()
    command(*words[1:])
    assert onnxq.compare(origin, words[4], data=data, min_sqnr=26.125).passed


def test_no_suggestion_writes_over_a_file_or_over_another(rough):
    outputs = []
    for _ in range(2):
        onnxq.convert("origin.onnx", **ROUGH, data="data.npz", samples=8, html="r.html")
        new = [words[words.index("-o") + 1] for words in map(shlex.split, commands_in("r.html"))]
        assert len(new) == 2 and not any(Path(name).exists() for name in new)
        for name in new:
            Path(name).touch()
        outputs += new
    assert len({*outputs, "origin.fp8.onnx"}) == 5


def test_suggestions_after_convert_keep_the_users_options_and_help(rough, command):
    options = {"data": "data.npz", "samples": 8, "gptq": False, "skip": "Relu_0"}
    before = onnxq.convert("origin.onnx", **ROUGH, **options, html="r.html").evidence
    budget, skip = commands_in("r.html")
    assert "--min-agreement" in budget and "--html" not in budget and skip.count("--skip") == 2
    for words in ("--data data.npz", "--samples 8", "--no-gptq", "--skip Relu_0"):
        assert words in budget and words in skip
    after = json.loads(command(*shlex.split(skip)[1:], "--json").stdout)
    assert after["agreement"] > before.agreement
    header = header_of("r.html")[1]
    assert "origin.onnx in fp8. Judged as" in header and "Held-out samples" in header


def test_a_signal_gets_a_budget_in_decibels(rough):
    result = onnxq.compare(*rough, data="data.npz", task="signal", html="r.html")
    [[*_, flag, limit]] = map(shlex.split, commands_in("r.html"))
    assert flag == "--min-sqnr" and float(limit) > result.sqnr_db + 2


@pytest.mark.parametrize(
    ("options", "advice"),
    [({}, "Pass --data"), ({"data": "data.npz", "samples": 2}, "more samples")],
)
def test_a_file_is_not_rebuilt_without_data(files, options, advice):
    failed(*files[:2], min_sqnr=40, **options)
    page = text_of("r.html")
    assert not commands_in("r.html") and advice in page and "Pass --min-sqnr 40." in page


@pytest.mark.parametrize(("only", "skipped"), [("Conv_0,Gemm_0", ["Conv_1,Conv_2"]), (None, [])])
def test_a_rebuilt_command_keeps_the_skips_but_never_skips_all(files, only, skipped):
    choice = {"only": only} if only else {"skip": "Conv_*,Gemm_0"}
    onnxq.convert("origin.onnx", precision="fp8", fallback="fp16", **choice).save("few.onnx")
    failed("origin.onnx", "few.onnx", data="data.npz", min_sqnr=120)
    [line] = commands_in("r.html")
    assert re.findall(r"--skip (\S+)", line) == skipped


def test_a_gate_that_passes_does_not_make_the_page_green(rough):
    result = onnxq.compare(*rough, data="data.npz", samples=2, min_sqnr=-20, html="r.html")
    tone, header = header_of("r.html")
    assert tone == result.verdict == "unknown" and header.startswith(f"Unknown: {result.finding}")
    assert "rough.onnx in fp8, against origin.onnx. Judged as classification: " in header
    assert "Passed your limit --min-sqnr -20" in header
    worst = result.suspects[0]
    assert f"most error is {worst.alias} ({worst.node}): it has the lowest isolated SQNR" in header
    assert result.doubt in header and "higher is better" in header


def test_a_collapse_leads_the_page_and_names_its_tensor(tmp_path):
    origin, path = attention(), tmp_path / "r.html"
    onnxq.compare(origin, quantized(origin, "qdq", tmp_path), data=samples_for(origin), html=path)
    tone, header = header_of(path)
    assert tone == "broken" and "in int8" in header and "outside the layers, at masked" in header
    assert drawn_in(path)[0][0] == "masked"
    assert not commands_in(path), "models in memory have no path to put in a command"


def test_a_good_model_needs_no_remedy(files):
    onnxq.convert("origin.onnx", precision="fp16").save("half.onnx")
    np.savez("data.npz", **samples_for(convnet(), 32))
    onnxq.compare("origin.onnx", "half.onnx", data="data.npz", html="r.html")
    tone, header = header_of("r.html")
    assert tone == "good" and "most error" not in header and "What to try" not in text_of("r.html")
    assert "and good takes 97% or more." in header


@pytest.mark.parametrize("most", [2**20, 100])
def test_weights_beyond_a_fixed_scale_show_as_clipped(most, tmp_path, monkeypatch):
    monkeypatch.setattr(histograms, "_MOST_WEIGHTS", most)
    origin, path = chain(1, width=16), tmp_path / "r.html"
    converted = onnxq.convert(origin, precision="fp8_weight", fp8_params="e4m3fn,e4m3fn,0,-11")
    onnxq.compare(origin, converted.model, html=path)
    share = 100 * (abs(onnx.numpy_helper.to_array(origin.graph.initializer[0])) > 448 / 2048).mean()
    title, _, note, counts = drawn_in(path)[-1]
    assert sum(counts) <= most and (title == "Weights") == (most > 256)
    shown = float(note.removesuffix("% clipped"))
    assert shown == pytest.approx(share, abs=0.5 if most > 256 else 12) and share > 20


@pytest.mark.parametrize("path", ["origin.onnx", "fp8.onnx", "./data.npz", "."])
def test_an_input_is_refused_as_the_report_before_any_model_runs(path, files, command, monkeypatch):
    monkeypatch.delattr(Runtime, "open")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    done = command("compare", *files, "--html", path, status=2)
    assert re.search("is also an input|is a folder", done.stderr)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
