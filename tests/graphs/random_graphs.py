"""Random valid models: steps nested in control flow and functions, behind varied interfaces."""

import math
from dataclasses import replace

import numpy as np
import onnx
from graphs.graph_builder import Builder, Tensor, declared
from graphs.random_steps import PLAIN_STEPS, activation, affine, linear, merge, normalize
from onnx import TensorProto, helper

_INPUT_SHAPES = ((8,), (33,), (4, 8), (6, 16), (3, 8, 8), (4, 5, 6), (2, 3, 4, 4))
_OPSETS = (7, 8, 9, 10, 11, 11, 12, 13, 13, 14, 15, 16, 17, 17, 18, 19, 20, 21, 22, 23, 24)
_SAMPLES = 32


def random_case(seed):
    """Return a model and samples for it."""
    rng = np.random.default_rng(seed)
    b = Builder(rng, int(rng.choice(_OPSETS)))
    batch = b.pick(1, 2, "batch", "batch", None)
    x = Tensor(b.name(), b.pick(*_INPUT_SHAPES))
    inputs = [declared(x.name, [batch, *x.shape])]
    b.tensors.append(x)
    sizes = [batch if isinstance(batch, int) else b.pick(1, 2, 3) for _ in range(_SAMPLES)]
    feeds = [{x.name: rng.normal(size=(n, *x.shape)).astype(np.float32)} for n in sizes]
    if x.rank == 3 and b.chance(0.3):
        inputs.append(declared("ids", [batch, x.shape[0]], TensorProto.INT64))
        rows = b.op("Gather", b.noise((b.pick(50, 4200), x.shape[1])), "ids")
        b.tensors.append(Tensor(b.op("Add", x, rows), x.shape))
        for feed, n in zip(feeds, sizes, strict=True):
            feed["ids"] = rng.integers(0, 50, (n, x.shape[0]))
    for _ in range(rng.integers(2, 10)):
        _grow(b, b.pick(*b.tensors) if b.chance(0.1) else b.tensors[-1], _ANY_STEPS)
    results = dict.fromkeys([b.tensors[-1], *(t for t in b.tensors if b.chance(0.12))])
    # Exporters give one name to sizes that differ.
    naming = b.pick(lambda size: size, lambda _: None, lambda _: "size")
    outputs = [
        inputs[0] if t == x else declared(t.name, [batch, *map(naming, t.shape)]) for t in results
    ]
    return _finished(b, inputs, outputs), feeds


def _finished(b, inputs, outputs):
    is_old = b.opset < 11 and b.chance(0.5)
    if is_old or b.chance(0.1):
        inputs += [declared(t.name, t.dims, t.data_type) for t in b.initializers]
    opsets = [helper.make_opsetid("", b.opset)]
    version = max(helper.find_min_ir_version_for(opsets), 8 if b.functions else 4)
    if is_old and not b.functions and not any(a.g.node for n in b.nodes for a in n.attribute):
        version = 3
    opsets += [helper.make_opsetid("local", 1)] if b.functions else []
    model = helper.make_model(
        b.graph(inputs, outputs), opset_imports=opsets, ir_version=version, functions=b.functions
    )
    onnx.checker.check_model(model, full_check=True)
    if b.chance(0.3):
        model = onnx.shape_inference.infer_shapes(model)
    if b.chance(0.1):
        nodes = list(model.graph.node)[::-1]
        del model.graph.node[:]
        model.graph.node.extend(nodes)
    return model


def _grow(b, x, steps):
    while (y := b.pick(*steps)(b, x)) is None:
        pass
    if math.prod(y.shape) <= 4096:
        b.tensors.append(y)
        return y
    return x


def _body(b, x):
    """Add a few steps that keep the shape of `x`."""
    b.tensors.append(x)
    for _ in range(b.rng.integers(1, 4)):
        x = _grow(b, x, _SHAPE_KEEPING_STEPS)
    return b.op(b.pick("Tanh", "Identity"), x)


def _square(b, x):
    return linear(b, x, x.shape[-1]) if x.shape[-1] <= 64 else None


def _residual(b, x):
    y = merge(b, x)
    return y if y.shape == x.shape else None


def _branch(b, x):
    if b.depth > 1:
        return None
    branches = {}
    for name in ("then_branch", "else_branch"):
        inner = b.child()
        branches[name] = inner.graph([], [declared(_body(inner, x))])
    # The condition reads the model's input, so that no rounding can flip it.
    total = b.op("ReduceSum", b.tensors[0], keepdims=0)
    condition = b.op("Greater", total, b.constant(b.pick(0, 0, 1e4)))
    return Tensor(b.op("If", condition, **branches), x.shape)


def _loop(b, x):
    if b.depth > 1:
        return None
    inner, (index, go, state) = b.child(), (b.name() for _ in range(3))
    inputs = [declared(index, [], TensorProto.INT64), declared(go, [], TensorProto.BOOL)]
    outputs = [declared(inner.op("Identity", go), [], TensorProto.BOOL)]
    result = inner.op("Tanh", _body(inner, Tensor(state, x.shape)))
    outputs += [declared(result), declared(inner.op("Neg", result))]
    body = inner.graph([*inputs, declared(state)], outputs)
    last, rows = b.many("Loop", [b.ints(b.pick(1, 2)), b.constant(True, bool), x], 2, body=body)
    return Tensor(b.pick(last, b.op("Gather", rows, b.ints(0))), x.shape)


def _scan(b, x):
    if b.depth > 1 or b.opset < 9 or x.rank < 3 or x.shape[0] > 8:
        return None
    inner, item = b.child(), Tensor(b.name(), x.shape[1:])
    shape = [None, *item.shape]
    body = inner.graph([declared(item.name, shape)], [declared(_body(inner, item), shape)])
    layout = {"scan_input_axes": [1], "scan_output_axes": [1]}
    return Tensor(b.op("Scan", x, body=body, num_scan_inputs=1, **layout), x.shape)


def _call(b, x):
    if b.depth > 1 or b.opset < 11:
        return None
    inner = replace(b.child(), in_function=True, tensors=[], weights={}, depth=2)
    argument = Tensor(b.name(), x.shape)
    result, name = _body(inner, argument), f"Block{len(b.functions)}"
    opsets = [helper.make_opsetid("", b.opset)]
    b.functions.append(
        helper.make_function("local", name, [argument.name], [result], inner.nodes, opsets)
    )
    y = b.op(name, x, domain="local")
    return Tensor(b.op(name, y, domain="local") if b.chance(0.3) else y, x.shape)


_NESTING_STEPS = (_branch, _loop, _scan, _call)
_ANY_STEPS = (*PLAIN_STEPS, *_NESTING_STEPS)
_SHAPE_KEEPING_STEPS = (*[_square] * 4, activation, affine, normalize, _residual, *_NESTING_STEPS)
