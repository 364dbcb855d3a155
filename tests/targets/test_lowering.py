"""ONNX Runtime's workarounds belong to its own files."""

import pytest
from fixtures.digits import operators
from fixtures.models import parsed, random_weight

import onnxq


def rectified_products():
    """A default session drops this Relu, once a float8 QuantizeLinear follows it."""
    text = "g (float[N,32] x) => (float[N,32] y) {h = MatMul(x, a) r = Relu(h) y = MatMul(r, b)}"
    return parsed(text, a=random_weight(0, (32, 32)), b=random_weight(1, (32, 32)))


@pytest.mark.parametrize("target", ["cpu", "tensorrt", "openvino"])
def test_only_the_cpu_gets_guards_yet_every_file_is_scored_as_written(target):
    model = rectified_products()
    data = random_weight(2, (8, 32))
    converted = onnxq.convert(model, precision="fp8", target=target, data=data).model
    assert "QuantizeLinear" in operators(converted)
    assert bool({"LeakyRelu", "Sum"} & set(operators(converted))) == (target == "cpu")
    assert onnxq.eval(model, converted, data=data).models[1].sqnr_db > 15


def test_a_file_without_its_record_runs_as_a_user_would_run_it():
    model = rectified_products()
    data = random_weight(2, (8, 32))
    converted = onnxq.convert(model, precision="fp8", target="openvino", data=data).model
    guarded = onnxq.compare(model, converted, data=data).sqnr_db
    del converted.metadata_props[:]
    assert onnxq.compare(model, converted, data=data).sqnr_db < guarded - 6
