"""LSTM, GRU and RNN layers, with each of their optional inputs."""

import numpy as np
from graphs.heavy.products import dense


def _state(b, x, directions, hidden):
    """Return a first state: none, zeros, a learned one, or an input."""
    way = b.pick("none", "zeros", "learned", "input")
    if way == "none":
        return ""
    if way == "input":
        shape = [directions, b.batch, hidden]
        return b.input(shape, lambda n, _: b.rng.normal(0, 0.3, (directions, n, hidden)))
    shape = b.op("Concat", b.ints([directions]), b.size_of(x, [0]), b.ints([hidden]), axis=0)
    first = b.constant(0) if way == "zeros" else b.bias(directions, 1, hidden)
    return b.op("Expand", first, shape)


def _lengths(b):
    return b.input([b.batch], lambda n, t: b.rng.integers(t // 2 + 1, t + 1, n), np.int32)


def _layer(b, x, op_type, gates, **attributes):
    direction = b.pick("forward", "forward", "reverse", "bidirectional", "bidirectional")
    directions = 2 if direction == "bidirectional" else 1
    size, hidden = x.shape[-1], 128 if gates == 1 else b.pick(96, 128) if directions == 1 else 64
    states = 2 if op_type == "LSTM" else 1
    inputs = [
        b.transpose(x, 1, 0, 2),
        b.weight((directions, gates * hidden, size), size),
        # Weak feedback forgets an error, where strong feedback would make chaos of it.
        b.weight((directions, gates * hidden, hidden), 4 * hidden),
        b.maybe(lambda: b.bias(directions, 2 * gates * hidden)),
        _lengths(b) if b.chance(0.25) else "",
        *(_state(b, x, directions, hidden) for _ in range(states)),
    ]
    if op_type == "LSTM" and b.chance(0.3):
        inputs.append(b.bias(directions, 3 * hidden))
    if is_rectified := op_type == "RNN" and b.chance(0.3):
        attributes["activations"] = ["Relu"] * directions
    if b.chance(0.15):
        attributes["clip"] = 3.0
    attributes |= {"direction": direction, "hidden_size": hidden}
    gives_states = not is_rectified and b.chance(0.5)
    steps, *last = b.many(op_type, inputs, 1 + states * gives_states, **attributes)
    for state in last:
        b.output(state, [directions, b.batch, hidden])
    y = b.reshape(b.transpose(steps, 2, 0, 1, 3), 0, 0, -1)
    # Each gate damps the signal, which the next layer's bias would then drown.
    y = b.sequence(b.op("Mul", y, b.constant(gates)), directions * hidden)
    return dense(b, y) if is_rectified else y


def lstm(b, x):
    return _layer(b, x, "LSTM", 4, **({"input_forget": 1} if b.chance(0.1) else {}))


def gru(b, x):
    return _layer(b, x, "GRU", 3, linear_before_reset=b.pick(0, 1))


def rnn(b, x):
    return _layer(b, x, "RNN", 1)
