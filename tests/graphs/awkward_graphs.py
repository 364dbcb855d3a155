"""More graphs for the shared `check.py --cases`, each with one difficulty."""

from types import SimpleNamespace

import numpy as np
from graphs.judging import parsed

CASES = {}
_rng = np.random.default_rng(0)
_ENDS = "(float[8,16] x) => (float[8,16] y)"


def f32(values):
    return np.asarray(values, np.float32)


def i64(values):
    return np.asarray(values, np.int64)


def normal(*shape, spread=1.0):
    return f32(_rng.normal(0, spread, shape))


def case(name, body, ends=_ENDS, feed=None, opset=17, extra="", domains=(), **weights):
    """`w` and `v` are 16×16 weights, unless given. Numbers become float32 scalars."""
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in body).split())
    stored = {key: normal(16, 16, spread=0.25) for key in sorted({"w", "v"} & words)}
    stored |= {key: f32(x) if np.isscalar(x) else x for key, x in weights.items()}
    feeds = [feed(index) if feed else {"x": normal(8, 16)} for index in range(16)]

    def make():
        model = parsed(f"g {ends} {{ {body} }} {extra}", opset, **stored)
        for domain, version in domains:
            model.opset_import.add(domain=domain, version=version)
        return SimpleNamespace(model=model, feeds=feeds)

    CASES[name] = make


def inputs(**shapes):
    return lambda _: {name: normal(*shape) for name, shape in shapes.items()}


_IMAGE = {"ends": "(float[1,4,8,8] x) => (float[1,C,H,W] y)", "feed": inputs(x=(1, 4, 8, 8))}
_FILTERS = {"k": normal(4, 4, 3, 3, spread=0.17), "j": normal(4, 4, 1, 1, spread=0.5)}
_ROWS = f32(np.arange(8) < 6)[:, None]
_SOME_ZERO_ROWS = {"feed": lambda _: {"x": normal(8, 16) * _ROWS}}
_LAST = {"last": i64([1])}

# fmt: off
# Operators that fix a type
case("eye_like", "h = MatMul(x, w) e = EyeLike <dtype = 1> (h) s = Add(h, e) y = MatMul(s, v)")
case("cast_like", "h = MatMul(x, w) c = CastLike(n, h) s = Mul(h, c) y = MatMul(s, v)", n=i64(3))
case("cast_like_float", "h = MatMul(x, w) c = CastLike(n, h) s = Mul(h, c) y = Div(s, n)", n=1e6)
case("through_double", """h = MatMul(x, w) d = Cast <to = 11> (h) e = Mul(d, d)
    f = Cast <to = 1> (e) y = MatMul(f, v)""")
case("through_half", "h = MatMul(x, w) d = Cast <to = 10> (h) f = Cast <to = 1> (d) y = Gemm(f, v)")
case("one_hot", "o = OneHot(ids, depth, values) y = MatMul(o, w)",
     "(int64[8] ids) => (float[8,16] y)", lambda _: {"ids": _rng.integers(0, 16, 8)},
     depth=16, values=f32([0, 1]))
case("dropout_ratio", "h = MatMul(x, w) d, m = Dropout(h, ratio) k = Where(m, d, h) y = Gemm(k, v)",
     ratio=0.5)
case("roi_align", "h = Conv(x, k) r = RoiAlign <output_height = 2, output_width = 2> (h, box, i)"
     " y = Conv(r, j)", **_IMAGE, **_FILTERS, box=f32([[0.3, 0.7, 4.2, 5.1]]), i=i64([0]))
case("grid_sample", "h = Conv(x, k) r = GridSample(h, grid) y = Conv(r, j)", **_IMAGE, **_FILTERS,
     grid=f32(_rng.uniform(-1, 1, (1, 5, 5, 2))))
case("unpool", """h = Conv(x, k) p, i = MaxPool <kernel_shape = [1,1]> (h)
    u = MaxUnpool <kernel_shape = [1,1]> (p, i) y = Conv(u, j)""", **_IMAGE, **_FILTERS)
case("spectrum", """h = MatMul(x, w) u = Unsqueeze(h, end) f = DFT(u)
    m = ReduceL2 <axes = [2], keepdims = 0> (f) y = MatMul(m, v)""", end=i64([2]))
case("einsum", """h = Einsum <equation = "ij,jk->ik"> (x, w) y = MatMul(h, v)""")
case("scatter_add", """h = MatMul(x, w) s = ScatterElements <reduction = "add"> (x, at, h)
    y = MatMul(s, v)""", at=_rng.integers(0, 8, (8, 16)))
case("scatter_max", """h = MatMul(x, w) s = ScatterND <reduction = "max"> (x, at, h)
    y = MatMul(s, v)""", opset=18, at=_rng.integers(0, 8, (8, 1)))
case("optional", "h = MatMul(x, w) o = Optional(h) e = OptionalGetElement(o) y = MatMul(e, v)")
case("contrib_gelu", "h = MatMul(x, w) g = com.microsoft.BiasGelu(h, b) y = MatMul(g, v)",
     domains=[("com.microsoft", 1)], b=normal(16))
case("ml_scaler", """s = ai.onnx.ml.Scaler <offset = [0.5], scale = [2.0]> (x) h = MatMul(s, w)
    y = ai.onnx.ml.Normalizer <norm = "L2"> (h)""", domains=[("ai.onnx.ml", 1)])
case("norm_statistics", """h = MatMul(x, w) n, m, r = LayerNormalization(h, gain) s = Mul(n, r)
    t = Add(s, m) y = MatMul(t, v)""", gain=np.ones(16, np.float32))
case("fake_quantized", """h = MatMul(x, w) q = QuantizeLinear(h, step, zero)
    d = DequantizeLinear(q, step, zero) y = MatMul(d, v)""", step=0.0315, zero=np.array(0, np.int8))

# Nested graphs and functions
case("sequence_map", """s = SplitToSequence(x, sizes) t = SequenceMap(s) <body =
    each (float[4,16] a) => (float[4,16] b) { b = MatMul(a, w) }>
    y = ConcatFromSequence <axis = 0> (t)""", sizes=i64([4, 4]))
case("loop_fills_sequence", """none = SequenceEmpty() all = Loop(n, , none) <body =
    step (int64 i, bool go, seq(float) old) => (bool on, seq(float) new) {
    on = Identity(go) row = Gather(x, i) h = MatMul(row, w) new = SequenceInsert(old, h) }>
    y = ConcatFromSequence <axis = 0, new_axis = 1> (all)""", n=i64(8))
case("loop_grows_state", """y = Loop(n, , x) <body =
    step (int64 i, bool go, float[R,16] old) => (bool on, float[S,16] new) {
    on = Identity(go) h = MatMul(old, w) new = Concat <axis = 0> (old, h) }>""",
     "(float[8,16] x) => (float[T,16] y)", n=i64(2))
case("loop_counts_in_float", """t, y = Loop(, yes, start, x) <body =
    step (int64 i, bool go, float c, float[8,16] old) => (bool on, float d, float[8,16] new) {
    d = Add(c, one) on = Less(d, stop) h = MatMul(x, w) new = Add(old, h) }>""",
     yes=np.array(True), start=4096, one=1, stop=4099)
case("loop_of_small_steps", """h = MatMul(x, w) d = Mul(h, dt) y = Loop(n, , x) <body =
    step (int64 i, bool go, float[8,16] old) => (bool on, float[8,16] new) {
    on = Identity(go) new = Add(old, d) }>""", n=i64(1500), dt=0.0004)
case("index_through_branch", """p = Mul(x, width) q = If(yes) <
    then_branch = a () => (float[8] m) { m = Add(p, one) },
    else_branch = b () => (float[8] n) { n = Identity(p) }>
    i = Cast <to = 7> (q) e = Gather(table, i) y = MatMul(e, w)""",
     "(float[8] x, bool yes) => (float[8,16] y)",
     lambda i: {"x": f32(_rng.integers(0, 63, 8)), "yes": np.array(i % 2 == 0)},
     width=67, one=1, table=normal(4300, 16))
case("branch_unseen_in_calibration", """y = If(yes) <
    then_branch = a () => (float[8,16] m) { m = MatMul(x, w) },
    else_branch = b () => (float[8,16] n) { l = Mul(x, big) n = MatMul(l, v) }>""",
     "(float[8,16] x, bool yes) => (float[8,16] y)",
     lambda i: {"x": normal(8, 16), "yes": np.array(i < 8)}, big=1e5)
case("function_attributes", "h = local.F <a = 0.3> (x, w) y = local.G(h, v)",
     domains=[("local", 1)], extra="""<domain: "local", opset_import: ["": 17]>
    F <a> (p, q) => (r) { m = MatMul(p, q) r = LeakyRelu <alpha: float = @a> (m) }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    G (p, q) => (r) { r = local.F <a = 0.1> (p, q) }""")
case("function_of_older_opset", "y = local.F(x, w)", domains=[("local", 1)],
     extra="""<domain: "local", opset_import: ["": 14]>
    F (p, q) => (r) { m = MatMul(p, q) r = Relu(m) }""")

# Range and precision
case("rms_norm", """h = MatMul(x, w) s = Mul(h, h) m = ReduceMean <axes = [1]> (s) e = Add(m, eps)
    r = Pow(e, power) n = Mul(h, r) y = MatMul(n, v)""", w=normal(16, 16, spread=90), eps=1e-6,
     power=-0.5)
case("faint_norm", """h = MatMul(x, w) s = ReduceSumSquare <axes = [1]> (h) r = Sqrt(s)
    n = Div(h, r) y = MatMul(n, v)""", w=normal(16, 16, spread=1e-5))
case("faint_then_loud", "h = MatMul(x, w) y = MatMul(h, v)", w=normal(16, 16, spread=3e-5),
     v=normal(16, 16, spread=3e3))
case("log_of_probability", """h = MatMul(x, w) p = Softmax(h) e = Add(p, eps) l = Log(e)
    y = MatMul(l, v)""", w=normal(16, 16, spread=1.0), eps=1e-20)
case("softplus_spelled_out", """h = MatMul(x, w) e = Exp(h) p = Add(e, one) l = Log(p)
    y = MatMul(l, v)""", w=normal(16, 16, spread=2.0), one=1)
case("cubic_gelu", """h = MatMul(x, w) s = Mul(h, h) c = Mul(s, h) k = Mul(c, small) t = Tanh(k)
    g = Mul(h, t) y = MatMul(g, v)""", w=normal(16, 16, spread=3.0), small=0.044)
case("variance_by_moments", """h = MatMul(x, w) o = Add(h, offset) s = Mul(o, o)
    a = ReduceMean <axes = [1]> (s) m = ReduceMean <axes = [1]> (o) b = Mul(m, m) d = Sub(a, b)
    r = Sqrt(d) y = Div(h, r)""", offset=20)
case("timestamps", "d = Sub(x, epoch) y = MatMul(d, w)", epoch=20000,
     feed=lambda _: {"x": normal(8, 16) + 20000})
case("moderate_mask_row", "h = MatMul(x, w) m = Add(h, mask) p = Softmax(m) y = MatMul(p, v)",
     mask=f32(np.broadcast_to(-1e4 * (1 - _ROWS), (8, 16))))
case("mask_of_minimum", """h = MatMul(x, w) m = Where(keep, h, low) t = ReduceMax <axes = [0]> (m)
    s = Add(h, t) y = MatMul(s, v)""", keep=_ROWS > 0, low=-1e30)
case("mask_inside_bias", "h = Gemm(x, w, b) y = Softmax(h)",
     b=f32(np.where(np.arange(16) % 4, 0, -1e9)))
case("masked_logits_after_conv", "h = Conv(x, k) m = Add(h, b) y = Softmax <axis = 1> (m)",
     **_IMAGE, k=_FILTERS["k"], b=f32([0, 0, -1000, 0]).reshape(4, 1, 1))
case("mask_input", "h = MatMul(x, w) m = Add(h, mask) p = Softmax(m) y = MatMul(p, v)",
     "(float[8,16] x, float[16] mask) => (float[8,16] y)",
     lambda i: {"x": normal(8, 16), "mask": f32(np.where(np.arange(16) > 3 + i % 8, -3e38, 0))})
case("clip_to_float_limits", "h = MatMul(x, w) c = Clip(h, low, high) y = MatMul(c, v)",
     low=-3.4e38, high=3.4e38)
case("clip_near_one", """h = MatMul(x, w) p = Sigmoid(h) c = Clip(p, low, high) d = Sub(one, c)
    y = Log(d)""", w=normal(16, 16, spread=1.0), low=1e-4, high=1 - 1e-4, one=1)
case("epsilon_in_attribute", "h = MatMul(x, w) y = LayerNormalization <epsilon = 1e-12> (h, gain)",
     **_SOME_ZERO_ROWS, gain=np.ones(16, np.float32))
case("epsilon_unseen", """h = MatMul(x, w) s = Mul(h, h) t = ReduceSum(s, last) e = Add(t, eps)
    r = Sqrt(e) y = Div(h, r)""", eps=1e-10, **_LAST,
     feed=lambda i: {"x": normal(8, 16) * (_ROWS if i >= 8 else 1)})
case("running_sum", "h = MatMul(x, w) a = Abs(h) c = CumSum(a, axis) y = Div(c, n)",
     "(float[900,16] x) => (float[900,16] y)", inputs(x=(900, 16)), axis=i64(0), n=900,
     w=normal(16, 16, spread=40))
case("product_of_many", "h = MatMul(x, w) p = Sigmoid(h) t = ReduceProd <axes = [1]> (p)"
     " l = Log(t) y = Add(h, l)")
case("pad_with_lowest", """h = Conv(x, k) p = Pad(h, pads, low)
    m = MaxPool <kernel_shape = [3,3]> (p) y = Conv(m, j)""", **_IMAGE, **_FILTERS,
     pads=i64([0, 0, 1, 1] * 2), low=-3.4e38)
case("raw_pixels", "f = Cast <to = 1> (x) h = Conv(f, k) y = Conv(h, j)",
     "(uint8[1,4,8,8] x) => (float[1,4,6,6] y)",
     lambda _: {"x": _rng.integers(0, 256, (1, 4, 8, 8), np.uint8)}, **_FILTERS)
case("large_integers", "f = Cast <to = 1> (x) s = Div(f, top) y = MatMul(s, w)",
     "(int32[8,16] x) => (float[8,16] y)",
     lambda _: {"x": _rng.integers(-2**23, 2**23, (8, 16), np.int32)}, top=2**23)
case("threshold_on_input", """g = Greater(x, level) f = Cast <to = 1> (g) y = MatMul(f, w)""",
     level=1, feed=lambda _: {"x": 1 + normal(8, 16, spread=0.002)})
case("order_of_input", "s, i = TopK <axis = 0> (t, n) r = Gather(x, i) y = MatMul(r, w)",
     "(float[8,16] x, float[8] t) => (float[8,16] y)",
     lambda _: {"x": normal(8, 16), "t": f32(100 + _rng.permutation(8) / 100)}, n=i64([8]))
case("order_of_scaled_input", """u = Mul(t, two) i = ArgMax <keepdims = 1> (u) r = Gather(x, i)
    y = MatMul(r, w)""", "(float[8,16] x, float[8] t) => (float[1,16] y)",
     lambda _: {"x": normal(8, 16), "t": f32(100 + _rng.permutation(8) / 100)}, two=2)

# Weights and ranges of layers
case("zero_weight", "h = Gemm(x, w, b) s = Add(h, x) y = MatMul(s, v)", w=f32(np.zeros((16, 16))),
     b=normal(16))
case("zero_filters_with_bias", "h = Conv(x, k, b) s = Add(h, x) y = Conv(s, j)", **_IMAGE,
     k=f32(np.zeros((4, 4, 1, 1))), j=_FILTERS["j"], b=normal(4))
case("batched_weight", "h = MatMul(x, u) y = ReduceSum <keepdims = 0> (h, first)",
     u=normal(3, 16, 16) * f32([0.01, 1, 0.1])[:, None, None], first=i64([0]))
case("weight_on_the_left", "t = Transpose(x) h = Gemm(w, t) y = Transpose(h)")
case("weight_used_both_ways", "h = MatMul(x, w) y = Gemm <transB = 1> (h, w)")
case("weight_is_returned", "y = MatMul(x, w)", "(float[8,16] x) => (float[8,16] y, float[16,16] w)")
case("input_is_returned", "y = MatMul(x, w)", "(float[8,16] x) => (float[8,16] y, float[8,16] x)")
case("square_of_input", "t = Transpose(x) g = MatMul(t, x) y = MatMul(x, g)")
case("computed_filters", "f = Mul(k, s) y = Conv(x, f)",
     "(float[1,4,8,8] x, float[4,1,1] s) => (float[1,4,6,6] y)",
     inputs(x=(1, 4, 8, 8), s=(4, 1, 1)), k=_FILTERS["k"])
case("computed_bias", "y = Conv(x, k, b)", "(float[1,4,8,8] x, float[4] b) => (float[1,4,6,6] y)",
     inputs(x=(1, 4, 8, 8), b=(4,)), k=_FILTERS["k"])
case("uneven_outputs", "h = Conv(x, k) y = Mul(h, undo) z = Neg(h)",
     "(float[1,4,8,8] x) => (float[1,4,6,6] y, float[1,4,6,6] z)", _IMAGE["feed"],
     k=_FILTERS["k"] * f32([1, 1, 1, 300])[:, None, None, None],
     undo=f32([1, 1, 1, 1 / 300])[:, None, None])
case("uneven_inputs", "y = MatMul(x, w)", w=normal(16, 16) / f32(np.geomspace(1, 1e3, 16))[:, None],
     feed=lambda _: {"x": normal(8, 16) * f32(np.geomspace(1, 1e3, 16))})
case("offset_output", "h = Conv(x, k, b) y = InstanceNormalization(h, gain, gain)", **_IMAGE,
     k=_FILTERS["k"], b=f32([200] * 4), gain=f32([1] * 4))
case("always_negative", "h = Conv(x, k, b) r = Relu(h) c = Conv(r, j) y = Add(c, x)", **_IMAGE,
     k=_FILTERS["j"], j=_FILTERS["j"], b=f32([-50] * 4))
case("narrow_clip", "h = Conv(x, k) c = Clip(h, low, high) y = Conv(c, j)", **_IMAGE, **_FILTERS,
     low=0.25, high=2)
case("empty_batch", "h = Conv(x, k) r = Relu(h) y = Conv(r, j)",
     "(float[N,4,8,8] x) => (float[N,4,6,6] y)", lambda i: {"x": normal(i % 3, 4, 8, 8)},
     **_FILTERS)
case("empty_rows", "y = Gemm(x, w, b)", "(float[N,16] x) => (float[N,16] y)",
     lambda i: {"x": normal(4 * (i % 3), 16)}, b=normal(16))
case("empty_tokens", "h = MatMul(x, w) y = Add(h, b)", "(float[2,N,16] x) => (float[2,N,16] y)",
     lambda i: {"x": normal(2, 4 * (i % 3), 16)}, b=normal(16))
case("vector_input", "h = MatMul(x, w) s = Add(h, b) y = MatMul(s, v)",
     "(float[16] x) => (float[16] y)", inputs(x=(16,)), b=normal(16))

# Old opsets
case("old_softmax", "h = Conv(x, k) s = Softmax(h) y = Conv(s, j)", opset=11, **_IMAGE, **_FILTERS)
case("old_hardmax", "m = Hardmax(x) s = Add(m, x) y = Conv(s, j)", opset=11, **_IMAGE,
     j=_FILTERS["j"])
case("old_attributes", """h = MatMul(x, w) t, i = TopK <k = 16> (h)
    s = Slice <starts = [0], ends = [16], axes = [1]> (t) d = Dropout <ratio = 0.2> (s)
    y = MatMul(d, v)""", opset=7)
case("old_scatter", "h = MatMul(x, w) s = Scatter(h, at, x) y = MatMul(s, v)", opset=9,
     at=i64(np.broadcast_to(np.arange(8)[::-1, None], (8, 16))))
case("old_resize_down", "h = Conv(x, k) r = Resize(h, scales) y = Conv(r, j)", opset=10, **_IMAGE,
     **_FILTERS, scales=f32([1, 1, 0.7, 0.7]))
case("old_roi_align", "h = Conv(x, k) r = RoiAlign <output_height = 2, output_width = 2> (h, b, i)"
     " y = Conv(r, j)", opset=10, **_IMAGE, **_FILTERS, b=f32([[0.3, 0.7, 4.2, 5.1]]), i=i64([0]))
case("old_split", "h = MatMul(x, w) a, b = Split <axis = 1> (h) c = Concat <axis = 1> (b, a)"
     " y = MatMul(c, v)", opset=13)
# fmt: on
