"""Small networks with the parts that targets treat differently."""

import numpy as np
import onnx
from graphs.judging import normal_feeds, parsed

from onnxq.targets import names
from onnxq.targets.generating import GeneratingTarget

TARGETS = [x for x in names.TARGETS if not isinstance(names.target_named(x), GeneratingTarget)]
"""Those that take a single file."""


def residual_network():
    """A 3-channel stem, a block with a plain skip, one with a projected skip, and a small head."""
    text = """g (float[1,3,6,6] x) => (float[1,10] y) {
        [stem] s = Conv(x, stem_w)  r = Relu(s)
        [first] a = Conv <pads = [1,1,1,1]> (r, first_w, bias)  [plain] p = Add(a, r)  q = Relu(p)
        [project] d = Conv(q, project_w)
        [second] b = Conv(q, second_w, bias)  c = Relu(b)  [third] e = Conv(c, third_w, bias)
        [projected] t = Add(d, e)  u = Relu(t)
        m = GlobalAveragePool(u)  f = Flatten(m)  [head] y = Gemm(f, head_w, head_b)
    }"""
    points = dict.fromkeys(("project_w", "second_w", "third_w"), (24, 24, 1, 1))
    weights = {"stem_w": (24, 3, 3, 3), "first_w": (24, 24, 3, 3), "head_w": (24, 10), **points}
    return parsed(text, bias=(24,), head_b=(10,), **weights), normal_feeds(32, x=(1, 3, 6, 6))


def plain_network():
    """Each layer has a bias and one reader, so that a runtime can fuse all of them."""
    text = """g (float[1,24,8,8] x) => (float[1,24] y) {
        a = Conv(x, first_w, bias)  r = Relu(a)  p = MaxPool <kernel_shape = [2,2]> (r)
        b = Conv(p, second_w, bias)  c = Clip(b, zero, six)  d = Conv(c, third_w, bias)
        e = Conv(d, fourth_w, bias)  m = GlobalAveragePool(e)  f = Flatten(m)
        g = Gemm(f, hidden_w, bias)  u = Relu(g)  y = Gemm(u, head_w, bias)
    }"""
    weights = dict.fromkeys(("first_w", "second_w", "third_w", "fourth_w"), (24, 24, 1, 1))
    weights |= {"hidden_w": (24, 24), "head_w": (24, 24), "bias": (24,)}
    weights |= {"zero": np.array(0, np.float32), "six": np.array(6, np.float32)}
    return parsed(text, **weights), normal_feeds(32, x=(1, 24, 8, 8))


def transformer():
    """An embedding table, attention and a feed-forward block, on any number of tokens."""
    text = """g (int64[1,T] ids) => (float[1,T,64] y) {
        x = Gather(table, ids)  n = LayerNormalization(x, gain)
        [query] q = MatMul(n, query_w)  [key] k = MatMul(n, key_w)  [value] v = MatMul(n, value_w)
        t = Transpose <perm = [0,2,1]> (k)  [scores] s = MatMul(q, t)  p = Softmax(s)
        [mix] o = MatMul(p, v)  h = Add(o, x)
        [up] u = MatMul(h, up_w)  a = Add(u, up_b)  r = Relu(a)
        [down] d = MatMul(r, down_w)  y = Add(d, h)
    }"""
    weights = dict.fromkeys(("query_w", "key_w", "value_w"), (64, 64))
    weights |= {"table": (1024, 64), "up_w": (64, 96), "up_b": (96,), "down_w": (96, 64)}
    rng = np.random.default_rng(3)
    feeds = [{"ids": rng.integers(0, 1024, (1, 12))} for _ in range(32)]
    return parsed(text, gain=np.full(64, 0.2, np.float32), **weights), feeds


def stored(model):
    return {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}


def roundings(model):
    """Return the scale and the zero point of each QuantizeLinear and DequantizeLinear."""
    arrays = stored(model)
    nodes = [node for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    assert nodes
    return [[arrays[name] for name in node.input[1:]] for node in nodes]


def makers(model, node_name):
    """Return the operator that makes each input of a node; None for a constant."""
    made_by = {name: node.op_type for node in model.graph.node for name in node.output}
    [node] = (node for node in model.graph.node if node.name == node_name)
    return [made_by.get(name) for name in node.input]


def wide_layers(conversion):
    return {name: x.reason for name, x in conversion.plan.layers.items() if x.reason}
