"""`onnxq eval` as it is typed."""

import json

import onnx
import pytest
from fixtures.models import colour_classifier, parsed, save_colour

MODEL = "modèle [bold] 1.onnx"


@pytest.fixture(autouse=True)
def workplace(tmp_path):
    """A classifier, and four images of which it gets the last wrong."""
    onnx.save(colour_classifier(), tmp_path / MODEL)
    for index in range(4):
        save_colour(tmp_path / "mes images" / f"{index}.png", index % 3)
    rows = "Colours\n\nFile;Label\n0.png;0\n1.png;1\n2.png;2\n3.png;1\n"
    (tmp_path / "mes images" / "val.csv").write_text(rows, encoding="utf-8-sig")


def test_json(onnxq_cli, tmp_path):
    (tmp_path / "onnxq.toml").write_text("eval_data = 'mes images/val.csv'")
    (score,) = json.loads(onnxq_cli("eval", MODEL, "--json").stdout)["models"]
    expected = {"path": MODEL, "top1": 75, "top5": 100, "agreement": 100}
    assert score.items() >= expected.items()
    assert score["size_bytes"] == (tmp_path / MODEL).stat().st_size
    assert score["throughput"] == pytest.approx(1000 / score["latency_ms"])


def test_table(onnxq_cli):
    done = onnxq_cli("eval", MODEL, MODEL, "--data", "mes images/val.csv", "--resize", "none")
    header, _, second, *notes = done.stdout.splitlines()
    assert header.split()[:6] == ["Model", "Verdict", "Top-1", "Top-5", "Agreement", "SQNR"]
    assert second.removeprefix(MODEL).split()[:5] == [
        "unknown",
        "75.0%",
        "100.0%",
        "100.0%",
        "exact",
    ]
    assert "4 samples" in notes[-1]
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MODEL], "eval needs data"),
        ([MODEL, "--data", "absent.csv"], "absent.csv does not exist"),
        (["mes images/0.png", "--data", "mes images"], "not an ONNX model"),
        (["unknown.onnx", "--data", "mes images"], "could not load unknown.onnx"),
    ],
)
def test_bad_input_gives_one_line(onnxq_cli, tmp_path, arguments, message):
    text = "g (uint8[N,3,8,8] input) => (float[N,3] output) { output = Unheard(input) }"
    onnx.save(parsed(text), tmp_path / "unknown.onnx")
    done = onnxq_cli("eval", *arguments, status=2)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert done.stdout == ""
