import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import build

import onnxq
from onnxq.data.padding import mask_inputs, real_tokens, without_padding

MASK = np.array([[1, 1, 0], [1, 0, 0]])


def test_a_mask_reaches_a_softmax_through_no_layer():
    text = """(float[2,3] x, int64[2,3] mask, float[2,3] sized, float[2,3] late) => (y) {
        h = MatMul(x, w) m = Cast<to=1>(mask) l = Log(m) n = Shape(sized) e = Expand(h, n)
        s = Add(e, l) p = Softmax(s) y = Mul(p, late)}"""
    assert mask_inputs(build(text, w=(3, 3))) == {"mask": 1}


@pytest.mark.parametrize(
    ("nodes", "real"),
    [
        ("i = Sub(one, m) b = Mul(i, huge) s = Add(x, b)", 1),
        ("i = Sub(one, m) c = Cast<to=9>(i) b = Where(c, huge, i) s = Add(x, b)", 1),
        ("c = Cast<to=9>(m) s = Where(c, x, huge)", 1),
        ("c = Equal(m, zero) s = Where(c, huge, x)", 1),
        ("c = Cast<to=9>(m) s = Where(c, huge, x)", 0),
        ("b = Mul(huge, m) s = Add(x, b)", 0),
        ("c = Cast<to=9>(m) n = Not(c) s = Where(n, x, huge)", 0),
    ],
)
@pytest.mark.parametrize("dtype", [np.int64, bool, np.float32])
def test_the_graph_tells_which_side_is_real(nodes, real, dtype):
    model = build(
        f"""(float[2,3] v, float[2,3] padding_mask) => (y)
        <float one = {{1}}, float zero = {{0}}, float huge = {{-1e9}}>
        {{x = MatMul(v, w) m = Identity(padding_mask) {nodes} y = Softmax(s)}}""",
        w=(3, 3),
    )
    found = real_tokens({"padding_mask": MASK.astype(dtype)}, mask_inputs(model))
    np.testing.assert_array_equal(found, real == MASK)


@pytest.mark.parametrize(
    "masks", [[], [MASK, MASK], [MASK * 0], [MASK * 0 + 1], [MASK * -1e4], [MASK[None]]], ids=len
)
def test_no_tokens_are_singled_out_without_one_clear_mask(masks):
    feed = {f"mask{index}": mask for index, mask in enumerate(masks)}
    assert real_tokens(feed, dict.fromkeys(feed, 1)) is None


@pytest.mark.parametrize("shape", [(2, 3, 4), (6, 4)])
def test_keeps_the_rows_of_real_tokens(shape):
    rows = np.arange(24).reshape(6, 4)
    np.testing.assert_array_equal(without_padding(rows.reshape(shape), MASK == 1), rows[[0, 1, 3]])


@pytest.mark.parametrize("shape", [(), (2, 4), (3, 2, 4), (2, 3, 3, 3)])
def test_other_tensors_stay_whole(shape):
    values = np.zeros(shape)
    assert without_padding(values, MASK == 1) is values


def padded_feeds(fill=1.0):
    mask = (np.arange(16) < 9).astype(np.float32).reshape(1, 16)
    runs = np.random.default_rng(0).normal(size=(8, 1, 16, 16)).astype(np.float32)
    runs[:, :, 9:] *= fill
    return [{"x": x, "mask": mask} for x in runs]


def masked_model(layer, weight):
    text = f"""(float[1,16,16] x, float[1,16] mask) => (y) {{
        h = {layer}(x, w) s = Add(h, mask) y = Softmax(s)}}"""
    return ir.to_proto(build(text, w=weight))


def test_loud_padding_does_not_widen_a_scale():
    def scale(fill, **options):
        model, data = masked_model("MatMul", (16, 16)), padded_feeds(fill)
        options |= {"activations": "static", "smoothing": False}
        return (
            onnxq.convert(model, precision="int8", data=data, **options).plan.activations["x"].scale
        )

    assert scale(100) == scale(1) < scale(100, padding_mask=False) / 20


def test_a_conv_with_as_many_channels_as_tokens_converts():
    result = onnxq.convert(masked_model("Conv", (16, 16, 1)), precision="int8", data=padded_feeds())
    assert result.plan.layers["Conv_0"].precision == "int8"
    assert result.evidence.sqnr_db > 20
