"""Every command takes its figures from the same judge."""

import re

import numpy as np
import onnx
import pytest
from fixtures.models import linear, parsed, random_weight
from fixtures.peers import convnet, samples_for

import onnxq
from onnxq.data.draw import Draw


def figures_in(result):
    return result.sqnr_db, result.centered_sqnr_db, result.agreement, result.verdict, result.finding


def figures_of_each_command(original, converted, data):
    compared = onnxq.compare(original, converted, data=data)
    evaluated = onnxq.eval(original, converted, data=data).models[1]
    return [figures_in(result) for result in (compared, evaluated)]


@pytest.mark.parametrize(
    "options",
    [{"precision": "fp16"}, {"precision": "int8"}, {"precision": "fp8", "target": "openvino"}],
    ids=lambda options: options["precision"],
)
def test_convert_its_report_compare_and_eval_agree(options, tmp_path):
    model, page = convnet(), tmp_path / "report.html"
    data = samples_for(model, 16)
    result = onnxq.convert(model, data=data, samples=8, html=page, **options)
    held_out = {name: values[[*Draw().order(16)][8:]] for name, values in data.items()}
    expected = figures_in(result.evidence)
    assert expected[0] > 15
    assert figures_of_each_command(model, result.model, held_out) == [pytest.approx(expected)] * 2
    assert re.search(r"output</dt><dd>(.*?) dB", page.read_text("utf-8"))[1] == f"{expected[0]:.1f}"


def test_the_gate_counts_the_overflow_that_the_cpu_hides():
    text = "g (float[N,4] x) => (float[N,4] y) {{ {} }}"
    original = parsed(text.format("s = Mul(x, x) y = Sqrt(s)"))
    half = parsed(text.format("h = Cast<to=10>(x) s = Mul(h, h) r = Sqrt(s) y = Cast<to=1>(r)"))
    half = onnx.shape_inference.infer_shapes(half)
    with pytest.raises(onnxq.OnnxqError, match=r"y has -100\.00 dB"):
        onnxq.compare(original, half, data=np.full((2, 4), 512, np.float32), min_sqnr=20)


def test_rows_that_only_fill_a_fixed_batch_do_not_count():
    weight, rows = random_weight(), random_weight(1, (5, 64))
    changed = weight + 0.3 * random_weight(2)
    free = figures_of_each_command(linear(weight), linear(changed), rows)
    fixed = figures_of_each_command(linear(weight, 4), linear(changed, 4), rows)
    noise = np.sum((rows @ (changed - weight)) ** 2) / np.sum((rows @ weight) ** 2)
    assert free[0][0] == pytest.approx(-10 * np.log10(noise), abs=1e-3)
    assert [*fixed, free[1]] == [pytest.approx(free[0], abs=1e-3)] * 3
