import numpy as np
import pytest
from graphs.judging import parsed

import onnxq
from onnxq.exporting import check

WRAPPER = ["Cast", "Sub", "Mul"]


def network():
    text = """g (float[1,3,4,4] x) => (float[1,5] y) {
        i = Identity(x)  c = Conv(i, k)  b = BatchNormalization(c, ones, ones, ones, ones)
        s = Shape(b)  n = Gather(s, first)  to = Concat <axis = 0> (n, rest)  r = Reshape(b, to)
        h = MatMul(r, w)  y = Add(h, bias) }"""
    sizes = {"first": np.array([0]), "rest": np.array([-1]), "ones": np.ones(2, np.float32)}
    return parsed(text, k=(2, 3, 1, 1), w=(32, 5), bias=(5,), **sizes)


def operators(result):
    return [node.op_type for node in result.model.graph.node]


def test_the_export_is_simplified_with_its_layers_apart_and_its_batch_free():
    result = onnxq.export(network(), std=0.5)
    layers = ["Conv", "BatchNormalization", "Reshape", "MatMul", "Add"]
    assert operators(result) == [*WRAPPER, *layers]
    assert result.to_dict()["inputs"][0]["shape"] == ["batch", 3, 4, 4]
    assert result.check.batch == 3
    assert [layer.alias for layer in onnxq.inspect(result.model).layers] == ["Conv_0", "MatMul_0"]


@pytest.mark.parametrize(("op_type", "reason"), [("Sub", "has an SQNR of"), ("Nil", "Nil")])
def test_a_simplified_model_that_fails_the_check_is_dropped(op_type, reason, monkeypatch, caplog):
    def spoiled(model, *_):
        result = model.clone()
        result.graph[-1].op_type = op_type
        return result

    monkeypatch.setattr(check, "simplified", spoiled)
    assert operators(onnxq.export(network(), std=0.5))[-1] == "Add"
    [warning] = caplog.messages
    assert warning.startswith("The export is not simplified")
    assert reason in warning
    assert "Nothing was written" not in warning
