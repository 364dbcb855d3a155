import numpy as np
import pytest
from fixtures.passes import build, check_untouched, ops, run

from onnxq.passes.simplify.unfuse_attention import UnfuseAttention

RNG = np.random.default_rng(0)
X = RNG.normal(0, 0.5, (2, 5, 8)).astype(np.float32)
LENGTHS = np.array([5, 3], np.int32)
PADDING = (np.arange(5) < LENGTHS[:, None]).astype(np.int32)


def attention(settings="", extra="", mask=LENGTHS, opset=21, width=24):
    text = f"""(float[2,5,8] x, int32{list(mask.shape)} m) => (float[2,5,?] y) {{
        y = com.microsoft.Attention<num_heads=2{settings}>(x, w, b{extra})}}"""
    return build(text, opset, w=(8, width), b=(width,), shift=(1, 2, 5, 5), past=(2, 2, 2, 3, 4))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"settings": ", scale=0.1, unidirectional=1"},
        {"settings": ", qkv_hidden_sizes=[4,4,12]", "width": 20},
        {"extra": ", m"},
        {"extra": ", m", "mask": PADDING, "settings": ", unidirectional=1", "opset": 11},
        {"extra": ", m", "mask": PADDING, "settings": ", mask_filter_value=-2.0"},
        {"extra": ", m", "mask": np.triu(np.ones((2, 5, 5), np.int32))},
        {"extra": ", m, , shift"},
    ],
)
def test_standard_nodes_answer_as_the_fused_one(options):
    model, feed = attention(**options), {"x": X, "m": options.get("mask", LENGTHS)}
    [expected] = run(model, feed)
    assert UnfuseAttention()(model).modified
    assert "Attention" not in ops(model)
    assert model.graph.node("Attention_0").inputs[1].name == "w"
    np.testing.assert_allclose(run(model, feed)[0], expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"settings": ", do_rotary=1"},
        {"extra": ", m, past"},
        {"extra": ", m", "mask": np.tile(LENGTHS, 2)},
        {"opset": 10},
    ],
)
def test_leaves_rotary_positions_a_cache_a_mask_with_starts_and_an_old_opset(options):
    check_untouched(UnfuseAttention(), attention(**options))
