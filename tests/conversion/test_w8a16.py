"""16-bit activations on the targets that have float layers too."""

import numpy as np
import pytest
from fixtures.openvino import compiled
from graphs.judging import check_conversion, normal_feeds, parsed, session, worst_sqnr
from targets.networks import residual_network, roundings, transformer

import onnxq


@pytest.mark.parametrize("network", [residual_network, transformer])
def test_it_is_closer_than_int8_and_says_that_a_cpu_gains_no_speed(network):
    model, feeds = network()
    result = check_conversion(model, feeds, "w8a16")
    narrow = onnxq.convert(model, precision="int8", data=feeds[:26], samples=24, full_integer=True)
    assert worst_sqnr(model, result.model, feeds[-6:]) > worst_sqnr(model, narrow.model, feeds[-6:])
    zero_points = {parts[-1].dtype for parts in roundings(result.model)}
    assert np.dtype(np.uint16) in zero_points
    assert np.dtype(np.uint8) not in zero_points
    inspection = onnxq.inspect(result.model, target="cpu")
    assert "w8a16" in {layer.precision for layer in inspection.layers}
    assert any("w8a16 is no faster" in problem.message for problem in inspection.problems)


@pytest.mark.parametrize("target", ["cpu", "qnn"])
def test_the_runtime_does_not_round_a_products_input_to_8_bits(target):
    exact = np.random.default_rng(0).integers(-1, 2, (64, 64)).astype(np.float32)
    model = parsed("g (float[1,8,64] x) => (float[1,8,64] y) {y = MatMul(x, w)}", w=exact)
    result = onnxq.convert(model, precision="w8a16", target=target, data=normal_feeds(x=(1, 8, 64)))
    assert result.evidence.sqnr_db > 60


def test_openvino_runs_it():
    model, feeds = residual_network()
    converted = onnxq.convert(model, precision="w8a16", target="openvino", data=feeds[:-1]).model
    [want] = session(model).run(None, feeds[-1])
    np.testing.assert_allclose(compiled(converted)(feeds[-1])[0], want, atol=0.02 * abs(want).max())


@pytest.mark.parametrize("target", ["tensorrt", "web"])
def test_a_target_without_16_bit_integers_refuses_it(target):
    with pytest.raises(onnxq.OnnxqError, match=r"has no uint16|takes no w8a16"):
        onnxq.convert("absent.onnx", precision="w8a16", target=target)
