"""int4 with one-byte scales: as small as promised, and still one fast kernel for each layer."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures import openvino
from fixtures.passes import branch, build
from graphs.judging import worst_sqnr

import onnxq
from onnxq.io.structure import nodes_and_graphs
from onnxq.runtime.session import Runtime

X = "float[N,256] x"
GRAPHS = {
    "matmul": (f"({X}) => (float[N,256] y) {{y = MatMul(x, w)}}", 1),
    "gemm": (f"({X}) => (float[N,256] y) {{y = Gemm<transB=1>(x, w, b)}}", 1),
    "both ways": (f"({X}) => (float[N,256] y) {{h = MatMul(x, w) y = Gemm<transB=1>(h, w)}}", 2),
    "branches": (
        f"({X}, bool c) => (float[N,256] y) "
        f"{{y = {branch('t = MatMul(x, w)', 'n = Neg(x) e = MatMul(n, w)')}}}",
        2,
    ),
    "tied table": (
        "(int64[N] i) => (float[N,256] y) {h = Gather(w, i) y = Gemm<transB=1>(h, w)}",
        1,
    ),
}


def case(name):
    rng = np.random.default_rng(0)
    model = ir.to_proto(build(GRAPHS[name][0], w=(256, 256), b=(256,)))
    feeds = [
        {
            "x": rng.normal(size=(4, 256)).astype("f4"),
            "c": np.array(n % 2 > 0),
            "i": np.arange(4) + n,
        }
        for n in range(4)
    ]
    return model, [{x.name: feed[x.name] for x in model.graph.input} for feed in feeds]


@pytest.mark.parametrize("target", ["cpu", "web"])
@pytest.mark.parametrize("name", GRAPHS)
def test_each_product_is_one_kernel_and_each_scale_a_byte(name, target):
    model, feeds = case(name)
    result = onnxq.convert(model, precision="int4_weight", target=target, data=feeds, gptq=False)
    facts, copies = onnxq.inspect(result.model), 1 + (name == "both ways")
    assert facts.size_by_type["float32"] <= 3 * 4 * 256  # Outer scales and a bias.
    assert 256 * 8 * copies <= facts.size_by_type["int8"] <= 256 * 8 * copies + 1024
    assert {layer.precision for layer in facts.layers} == {"int4_weight"}
    assert facts.parameters // 256**2 == copies and facts.parameters % 256**2 <= 1280
    assert worst_sqnr(model, result.model, feeds, True) > 17
    nodes, _ = nodes_and_graphs(Runtime().optimized_graph(ir.from_proto(result.model), "it"))
    kinds = [node.op_type for node in nodes]
    assert kinds.count("MatMulNBits") == GRAPHS[name][1] and "DequantizeLinear" not in kinds


@pytest.mark.parametrize("target", ["cpu", "web"])
def test_a_half_layer_keeps_its_kernel(target):
    model, feeds = case("matmul")
    flags = {"precision": "int4_weight", "fallback": "fp16", "block_size": 16}
    result = onnxq.convert(model, target=target, **flags)
    assert onnxq.inspect(result.model).size_by_type["int8"] == 256 * 16
    optimized = Runtime().optimized_graph(ir.from_proto(result.model), "it")
    assert {node.op_type for node in optimized.graph.node} == {"Cast", "MatMulNBits"}
    assert worst_sqnr(model, result.model, feeds, True) > 20


@pytest.mark.parametrize("name", ["matmul", "gemm", "tied table"])
def test_openvino_keeps_the_weight_in_four_bits(name):
    model, feeds = case(name)
    result = onnxq.convert(
        model, precision="int4_weight", target="openvino", data=feeds, gptq=False
    )
    assert onnxq.inspect(result.model).size_by_type["int8"] == 256 * 8
    runnable = openvino.compiled(result.model)
    kernels = runnable.session.facts["kernels"]
    assert [bits[1] for kind, _, bits in kernels if kind == "FullyConnected"] == [4]
    (expected,) = Runtime().open_as_written(ir.from_proto(result.model), "it").run(feeds[0])
    np.testing.assert_allclose(runnable(feeds[0])[0], expected, atol=0.02 * abs(expected).max())


def test_tensorrt_keeps_float_scales():
    result = onnxq.convert(case("matmul")[0], precision="int4_weight", target="tensorrt")
    assert onnxq.inspect(result.model).size_by_type.keys() == {"int4", "float16"}
