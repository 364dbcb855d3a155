"""If, Loop and Scan over one stored weight, which their bodies slice, split, reshape or turn."""

import numpy as np
from graphs.heavy.products import dense


def _condition(b, x):
    """Choose by an input or a size, so that no rounding can flip the choice."""
    if b.is_dynamic and b.chance(0.4):
        return b.op("Greater", b.size_of(x, 1), b.ints(8))
    if b.chance(0.5):
        return b.input([1], lambda *_: [b.chance(0.5)], bool)
    rate = b.input([], lambda *_: b.pick(8000, 16000), np.int64)
    return b.op("Equal", rate, b.ints(16000))


def _either(b, x, width, result_of):
    branches = {}
    for name in ("then_branch", "else_branch"):
        inner = b.child()
        branches[name] = inner.graph([], [b.declared(result_of(inner), [b.batch, b.length, width])])
    return b.sequence(b.op("If", _condition(b, x), **branches), width)


def _square_of(b, tied, size):
    """Return one of the two square matrices that `tied` stacks."""
    way, half = b.pick("Slice", "Split", "Reshape"), b.pick(0, 1)
    if way == "Slice":
        square = b.part(tied, half * size, (half + 1) * size)
    elif way == "Split":
        square = b.many("Split", [tied], 2, **({"num_outputs": 2} if b.opset >= 18 else {}))[half]
    else:
        square = b.op("Gather", b.reshape(tied, 2, size, size), b.ints(half))
    return b.transpose(square, 1, 0) if b.chance(0.5) else square


def if_tied(b, x):
    size = x.shape[-1]
    tied = b.weight((2 * size, size), size)

    def result_of(inner):
        y = inner.op("MatMul", x, _square_of(inner, tied, size))
        if inner.chance(0.5):
            y = inner.op("MatMul", inner.op("Tanh", y), _square_of(inner, tied, size))
        return y

    return _either(b, x, size, result_of)


def if_transposed(b, x):
    """Read a weight as it is in one place and turned in another, as a merged decoder does."""
    size, width = x.shape[-1], b.width()
    tied = b.weight((size, width), size)

    def result_of(inner):
        hidden = inner.op(inner.pick("Tanh", "Neg"), inner.op("MatMul", x, tied))
        return inner.op("MatMul", hidden, inner.transpose(tied, 1, 0))

    return _either(b, x, size, result_of)


def if_own_weights(b, x):
    width = b.width()
    return _either(b, x, width, lambda inner: dense(inner, x, width).name)


def if_lstm(b, x):
    """Put the gates of PyTorch's weights in ONNX's order anew in each branch."""
    size, hidden = x.shape[-1], 96
    stored = b.weight((4 * hidden, size), size), b.weight((4 * hidden, hidden), 4 * hidden)

    def reordered(inner, weight):
        gates = [inner.part(weight, i * hidden, j * hidden) for i, j in ((0, 1), (3, 4), (1, 3))]
        return inner.unsqueeze(inner.op("Concat", *gates, axis=0), 0)

    def result_of(inner):
        inputs = [inner.transpose(x, 1, 0, 2), *(reordered(inner, weight) for weight in stored)]
        steps = inner.op("LSTM", *inputs, inner.bias(1, 8 * hidden), hidden_size=hidden)
        return inner.op("Mul", inner.transpose(inner.squeeze(steps, 1), 1, 0, 2), inner.constant(4))

    return _either(b, x, hidden, result_of)


def _residual(b, x, weight):
    return b.op("Add", x, b.op("Tanh", b.op("MatMul", x, weight)))


def loop_over_layers(b, x):
    size, layers, shape = x.shape[-1], b.pick(2, 3), [b.batch, *x.shape]
    way = b.pick("Gather", "Slice", "tied")
    stack = b.weight((2 * size, size) if way == "tied" else (layers, size, size), size)
    inner, (index, go, state) = b.child(), (b.name() for _ in range(3))
    if way == "Gather":
        weight = inner.op("Gather", stack, index)
    elif way == "Slice":
        start = inner.reshape(index, 1)
        weight = inner.op("Slice", stack, start, inner.op("Add", start, inner.ints([1])))
    else:
        weight = _square_of(inner, stack, size)
    body = inner.graph(
        [b.declared(index, [], np.int64), b.declared(go, [], bool), b.declared(state, shape)],
        [
            b.declared(inner.op("Identity", go), [], bool),
            b.declared(_residual(inner, state, weight), shape),
        ],
    )
    return b.sequence(b.op("Loop", b.ints(layers), b.constant(True, bool), x, body=body), size)


def scan_over_layers(b, x):
    """Take each layer's weight as the scanned input, as JAX does."""
    size, shape = x.shape[-1], [b.batch, *x.shape]
    inner, state, weight = b.child(), b.name(), b.name()
    inputs = [b.declared(state, shape), b.declared(weight, [size, size])]
    body = inner.graph(inputs, [b.declared(_residual(inner, state, weight), shape)])
    stack = b.weight((b.pick(2, 3), size, size), size)
    return b.sequence(b.op("Scan", x, stack, body=body, num_scan_inputs=1), size)


def scan_over_time(b, x):
    size, shape = x.shape[-1], [b.batch, x.shape[-1]]
    tied, inner, state, item = b.weight((2 * size, size), size), b.child(), b.name(), b.name()
    faded = inner.op("Mul", state, inner.constant(0.5))
    terms = [inner.op("MatMul", rows, _square_of(inner, tied, size)) for rows in (item, faded)]
    new = inner.op("Tanh", inner.op("Add", *terms))
    body = inner.graph(
        [b.declared(state, shape), b.declared(item, shape)],
        [b.declared(new, shape), b.declared(inner.op("Identity", new), shape)],
    )
    first = b.op("Expand", b.constant(0), b.size_of(x, [0, 2]))
    layout = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
    return b.sequence(b.many("Scan", [first, x], 2, body=body, **layout)[1], size)
