"""Files load on an older ONNX Runtime than the one that verified them, and answer alike there."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from fixtures.digits import sqnr_db
from graphs.judging import normal_feeds, parsed, session

import onnxq
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.precisions import PRECISIONS

pytestmark = pytest.mark.sweep

VERSION = "1.23.2"
ENVIRONMENT = Path(__file__).parents[2] / ".venv-ort-1.23"
RUNNER = Path(__file__).with_name("run_files.py")
# No version has CPU kernels for bf16, so such a file can only be shown to get that far.
NO_KERNEL = "NOT_IMPLEMENTED"
# Versions fuse differently, and one kernel rounds activations that another leaves float.
ALIKE_DB = 35
TAKEN = [name for name, precision in PRECISIONS.items() if not precision.is_float4]


def weights(**shapes):
    """Return weights small enough that a sum of about a hundred terms stays near 1."""
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def convolutions():
    text = """g (float[N,8,12,12] x) => (float[N,16] y) {
        c = Conv <pads = [1,1,1,1]> (x, k1, b1)  r = Relu(c)
        d = Conv <pads = [1,1,1,1], group = 32> (r, k2)  s = Add(r, d)
        p = MaxPool <kernel_shape = [6,6], strides = [6,6]> (s)  f = Flatten(p)
        y = Gemm <transB = 1> (f, w, b2)
    }"""
    stored = weights(k1=(32, 8, 3, 3), b1=32, k2=(32, 1, 3, 3), w=(16, 128), b2=16)
    return parsed(text, **stored), normal_feeds(x=(4, 8, 12, 12))


def biased_product():
    text = """g (float[2,8,128] x) => (float[2,8,64] y) {
        p = MatMul(x, w1)  s = Add(p, b1)  r = Relu(s)  q = MatMul(r, w2)  y = Add(q, b2)
    }"""
    stored = weights(w1=(128, 128), b1=128, w2=(128, 64), b2=64)
    return parsed(text, **stored), normal_feeds(x=(2, 8, 128))


def transformer_block():
    text = """g (float[N,T,64] x) => (float[N,T,64] y) <
        int64[4] heads = {0,0,4,16}, int64[3] whole = {0,0,64}, float root = {4}
    > {
        n = LayerNormalization(x, gain, shift)
        q = MatMul(n, wq)  qs = Reshape(q, heads)  qt = Transpose <perm = [0,2,1,3]> (qs)
        k = MatMul(n, wk)  ks = Reshape(k, heads)  kt = Transpose <perm = [0,2,3,1]> (ks)
        v = MatMul(n, wv)  vs = Reshape(v, heads)  vt = Transpose <perm = [0,2,1,3]> (vs)
        scores = MatMul(qt, kt)  scaled = Div(scores, root)  shares = Softmax(scaled)
        m = MatMul(shares, vt)  mt = Transpose <perm = [0,2,1,3]> (m)  mixed = Reshape(mt, whole)
        o = MatMul(mixed, wo)  ob = Add(o, bo)  h = Add(x, ob)
        hn = LayerNormalization(h, gain, shift)
        u = MatMul(hn, up)  ub = Add(u, bu)  g = Gelu(ub)  d = MatMul(g, down)  y = Add(h, d)
    }"""
    squares = dict.fromkeys(("wq", "wk", "wv", "wo"), (64, 64))
    stored = weights(**squares, bo=64, shift=64, up=(64, 128), bu=128, down=(128, 64))
    return parsed(text, 20, gain=np.ones(64, np.float32), **stored), normal_feeds(x=(2, 8, 64))


def lstm():
    text = """g (float[T,N,64] x) => (float[T,2,N,64] y) {
        y = LSTM <hidden_size = 64, direction = "bidirectional"> (x, w, r, b)
    }"""
    stored = weights(w=(2, 256, 64), r=(2, 256, 64), b=(2, 512))
    return parsed(text, **stored), normal_feeds(x=(8, 2, 64))


def embedding():
    text = (
        """g (int64[N,T] ids) => (float[N,T,64] y) { e = Gather(table, ids)  y = MatMul(e, w) }"""
    )
    feeds = [{"ids": ids} for ids in np.random.default_rng(1).integers(0, 2048, (16, 2, 8))]
    return parsed(text, table=(2048, 64), **weights(w=(64, 64))), feeds


def tied_table():
    text = """g (int64[N,T] ids) => (float[N,T,2047] y) {
        e = Gather(table, ids)  h = MatMul(e, w)  head = Transpose(table)  y = MatMul(h, head)
    }"""
    feeds = [{"ids": ids} for ids in np.random.default_rng(1).integers(0, 2047, (16, 2, 8))]
    return parsed(text, **weights(table=(2047, 96), w=(96, 96))), feeds


def branches():
    text = """g (float[2,8,128] x, bool c) => (float[2,8,128] y) {
        y = If(c) <
            then_branch = a () => (float[2,8,128] p) { m = MatMul(x, w)  p = Add(m, bias) },
            else_branch = b () => (float[2,8,128] q) { t = Transpose(w)  q = MatMul(x, t) }>
    }"""
    feeds = [x | {"c": np.array(i % 2 == 1)} for i, x in enumerate(normal_feeds(x=(2, 8, 128)))]
    return parsed(text, **weights(w=(128, 128), bias=128)), feeds


def wide_branches():
    """Its weight has enough blocks for two-level scales."""
    text = """g (float[2,8,256] x, bool c) => (float[2,8,256] y) {
        h = MatMul(x, w)
        y = If(c) <
            then_branch = a () => (float[2,8,256] p) { p = MatMul(h, w) },
            else_branch = b () => (float[2,8,256] q) { q = MatMul(h, v) }>
    }"""
    feeds = [x | {"c": np.array(i % 2 == 1)} for i, x in enumerate(normal_feeds(x=(2, 8, 256)))]
    return parsed(text, **weights(w=(256, 256), v=(256, 256))), feeds


MODELS = (
    *(convolutions, biased_product, transformer_block, lstm, embedding, tied_table),
    *(branches, wide_branches),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every model in every precision, each with an unseen feed and what the old runtime gave."""
    if not (ENVIRONMENT / "ready").exists():
        pytest.skip(f"needs ONNX Runtime {VERSION}: make {ENVIRONMENT.name}/ready")
    folder = tmp_path_factory.mktemp("old_runtime")
    for make in MODELS:
        model, (*calibration, unseen) = make()
        for precision in TAKEN:
            name = f"{make.__name__}-{precision}"
            with pytest.MonkeyPatch.context() as patch:
                if make is tied_table:  # Its int4 kernels are counted.
                    patch.setattr("onnxq.conversion.budgeting.bits._MOST_PROMOTED", 0)
                result = onnxq.convert(model, precision=precision, data=calibration)
            result.save(folder / f"{name}.onnx")
            np.savez(folder / f"{name}.feed.npz", **unseen)
    command = [ENVIRONMENT / "bin" / "python", "-I", RUNNER, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{VERSION}\n"), done.stderr
    return folder


@pytest.mark.parametrize("precision", TAKEN)
@pytest.mark.parametrize("make", MODELS)
def test_a_file_runs_alike_on_the_old_runtime(folder, make, precision):
    path = folder / f"{make.__name__}-{precision}.onnx"
    if (error := path.with_suffix(".error.txt")).exists():
        message = error.read_text(encoding="utf-8")
        assert precision == "bf16" and NO_KERNEL in message, message
        return
    [old] = np.load(path.with_suffix(".outputs.npz")).values()
    [new] = session(onnx.load(path)).run(None, dict(np.load(path.with_suffix(".feed.npz"))))
    assert (old.dtype, old.shape) == (new.dtype, new.shape)
    assert np.array_equal(old, new) or sqnr_db(new, old) > ALIKE_DB


@pytest.mark.parametrize(("make", "layers"), [(tied_table, 2), (wide_branches, 3)])
def test_two_level_scales_leave_one_kernel_for_each_layer(folder, make, layers):
    path = folder / f"{make.__name__}-int4_weight.onnx"
    assert any(x.name.endswith("/outer") for x in onnx.load(path).graph.initializer)
    nodes, _ = nodes_and_graphs(onnx.load(path.with_suffix(".optimized"), format="protobuf"))
    kinds = [node.op_type for node in nodes]
    assert kinds.count("MatMulNBits") == layers and "DequantizeLinear" not in kinds
