import numpy as np
import onnx_ir as ir
import pytest
from graphs.judging import normal_feeds, parsed, worst_sqnr

import onnxq
from onnxq.passes.condition.center_channels import CenterChannels
from onnxq.passes.core.editor import run_passes


def three_readers():
    return parsed(
        """g (float[N,32] x) => (float[N,8] y) {
            [bare] a = MatMul(x, u)
            [biased] product = MatMul(x, v)\n b = Add(product, bias)
            [gemm] c = Gemm<transB=1>(x, w)
            y = Sum(a, b, c) }""",
        u=(32, 8),
        v=(32, 8),
        w=(8, 32),
        bias=(8,),
    )


def test_products_share_one_sub_and_answer_as_before():
    model = ir.from_proto(three_readers())
    offsets = np.linspace(-3, 3, 32, dtype=np.float32)
    assert run_passes(model, CenterChannels({("bare", "biased", "gemm"): offsets}))
    nodes = [node.op_type for node in model.graph]
    assert nodes == ["Sub", "MatMul", "Add", "MatMul", "Add", "Gemm", "Sum"]
    assert "product" not in [node.outputs[0].name for node in model.graph]
    assert worst_sqnr(three_readers(), ir.to_proto(model), normal_feeds(2, x=(4, 32))) > 100


@pytest.mark.parametrize("precision", ["fp8", "int8_weight"])
def test_it_applies_where_channels_have_a_mean_and_is_replayed(precision):
    even = normal_feeds(8, x=(16, 32))
    offset = [{"x": feed["x"] + np.float32(8) * (np.arange(32) < 4)} for feed in even]

    def convert(feeds, **flags):
        return onnxq.convert(three_readers(), precision=precision, data=feeds[:6], **flags)

    assert "centering" not in convert(even).plan.steps
    centered, plain = convert(offset), convert(offset, centering=False)
    before, after = (worst_sqnr(three_readers(), r.model, offset[6:]) for r in (plain, centered))
    assert after > before + 3
    assert (
        onnxq.convert(three_readers(), plan=centered.plan, data=offset[:6]).model == centered.model
    )
    compared = onnxq.compare(three_readers(), centered.model, data=offset[6:], all=True)
    assert compared.unmatched == compared.unmatched_converted == []
    assert all(layer.isolated.rank > 25 for layer in compared.layers)
