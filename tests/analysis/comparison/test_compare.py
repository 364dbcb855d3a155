import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS, pixels, run, sqnr_db
from onnxruntime import quantization

import onnxq

CALIBRATION, UNSEEN = {"input": pixels()[:32]}, {"input": pixels()[300:332]}
ALIASES = [*(f"Conv_{index}" for index in range(7)), "Gemm_0"]


def compared(**settings):
    converted = onnxq.convert(DIGITS, data=CALIBRATION, **settings).model
    return onnxq.compare(DIGITS, converted, data=UNSEEN), converted


def test_a_model_is_exact_against_itself():
    result = onnxq.compare(DIGITS, DIGITS).to_dict()
    assert result["synthetic"]
    assert [output["sqnr_db"] for output in result["outputs"]] == [None]
    assert {layer["cumulative"]["max_abs"] for layer in result["layers"]} == {0}


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp8", "fp8_weight", "int8", "int4_weight"])
@pytest.mark.usefixtures("no_promotion")
def test_layers_match_through_every_format(precision):
    result, _ = compared(precision=precision)
    assert [(x.alias, x.precision) for x in result.layers] == [(a, precision) for a in ALIASES]
    assert all(12 < layer.isolated.sqnr_db < 90 for layer in result.layers)
    first = result.layers[0]
    assert first.cumulative.sqnr_db == pytest.approx(first.isolated.sqnr_db, abs=6)


def test_the_outputs_error_is_that_of_a_default_session():
    result, converted = compared(precision="int8")
    expected = sqnr_db(*(run(model, UNSEEN["input"]) for model in (onnx.load(DIGITS), converted)))
    assert result.outputs["output"].sqnr_db == pytest.approx(expected, abs=0.05)


def test_isolated_error_points_at_the_damaged_layer_and_cumulative_error_follows_it():
    damaged = onnx.load(DIGITS)
    conv = [node for node in damaged.graph.node if node.op_type == "Conv"][3]
    [weight] = [tensor for tensor in damaged.graph.initializer if tensor.name == conv.input[1]]
    scaled = onnx.numpy_helper.to_array(weight) * np.float32(1.1)
    weight.CopyFrom(onnx.numpy_helper.from_array(scaled, weight.name))
    layers = onnxq.compare(DIGITS, damaged, data=UNSEEN).layers
    assert [layer.alias for layer in layers if layer.isolated.rank < 100] == ["Conv_3"]
    assert [layer.alias for layer in layers if layer.cumulative.rank < 100] == ALIASES[3:]


def test_layers_match_in_onnx_runtimes_own_quantized_model(tmp_path):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([CALIBRATION])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(DIGITS, tmp_path / "theirs.onnx", Reader(), per_channel=True)
    layers = onnxq.compare(DIGITS, tmp_path / "theirs.onnx", data=UNSEEN).layers
    assert [(x.alias, x.precision) for x in layers] == [(alias, "int8") for alias in ALIASES]
    assert all(20 < layer.isolated.sqnr_db < 70 for layer in layers)


def test_unrelated_models_are_refused():
    other = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
    with pytest.raises(onnxq.OnnxqError, match="different inputs"):
        onnxq.compare(DIGITS, other)
