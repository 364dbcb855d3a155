"""Signal that is easily rounded away: faint bands before a logarithm, and awkward outputs."""

import numpy as np
from graphs.heavy.products import dense

_WINDOW, _HOP, _BANDS = 32, 16, 16


def _samples_for(frames):
    return _HOP * (frames - 1) + _WINDOW


def _tones(b):
    """Return an input of tones of any loudness, over noise that is far fainter."""

    def draw(n, t):
        time = np.arange(_samples_for(t))
        tones = np.sin(b.rng.uniform(0.2, 2.8, (n, 1, 1)) * time + b.rng.uniform(0, 6))
        return (tones + b.rng.normal(0, 0.003, tones.shape)) * 10 ** b.rng.uniform(-1.5, 0)

    return b.input([b.batch, 1, "samples" if b.is_dynamic else _samples_for(b.length)], draw)


def _power_spectrum(b, wave):
    angles = np.pi * np.outer(np.arange(_BANDS) + 0.5, np.arange(_WINDOW)) / _BANDS
    filters = np.stack([np.cos(angles), np.sin(angles)])[:, :, None] * np.hanning(_WINDOW)
    if b.chance(0.5):
        parts = [b.op("Conv", wave, b.constant(half), strides=[_HOP]) for half in filters]
    else:
        both = b.op("Conv", wave, b.constant(np.concatenate(filters)), strides=[_HOP])
        parts = [b.part(both, start, start + _BANDS, axis=1) for start in (0, _BANDS)]
    op_type = b.pick("Mul", "Pow")
    squares = [b.op(op_type, x, x if op_type == "Mul" else b.constant(2)) for x in parts]
    return b.op("Add", *squares)


def log_spectrum(b):
    spectrum, is_magnitude = _power_spectrum(b, _tones(b)), b.chance(0.3)
    spectrum = b.op("Sqrt", spectrum) if is_magnitude else spectrum
    # Bands overlap, so that no frame falls into a null, whose logarithm nothing could follow.
    filters = sum(np.eye(_BANDS, k=k) / (1 + abs(k)) for k in (-1, 0, 1))
    if b.chance(0.5):
        bands = b.op("MatMul", b.transpose(spectrum, 0, 2, 1), b.constant(filters))
    else:
        bands = b.transpose(b.op("MatMul", b.constant(filters), spectrum), 0, 2, 1)
    logs = b.op("Log", b.op(b.pick("Add", "Max", "Clip"), bands, b.constant(1e-10)))
    mean, spread = (-3.5, 2.5) if is_magnitude else (-7.0, 5.0)
    level = b.op("Div", b.op("Sub", logs, b.constant(mean)), b.constant(spread))
    heard = dense(b, b.sequence(level, _BANDS))
    # A tone varies in few ways, so on its own it would leave some later channels nearly constant.
    context = b.normal_input(heard.shape[-1], spread=0.6)
    return b.sequence(b.op("Add", heard, context), heard.shape[-1])


def _head(b, x, gains, offsets):
    """Return the last layer's result, and whether it is an image, with its channels on axis 1."""
    size, count = x.shape[-1], len(gains)
    way = b.pick("MatMul", "Gemm", *["Conv"] * 2 * (b.dtype == np.float32))
    weight = b.rng.normal(0, size**-0.5, (size, count)) * gains
    if way == "MatMul":
        return b.op("Add", b.op("MatMul", x, b.constant(weight)), b.constant(offsets)), False
    if way == "Gemm":
        inputs = b.reshape(x, -1, size), b.constant(weight.T), b.constant(offsets)
        return b.unflatten(b.op("Gemm", *inputs, transB=1), x, count).name, False
    image = b.unsqueeze(b.transpose(x, 0, 2, 1), 3)
    return b.op("Conv", image, b.constant(weight.T[:, :, None, None]), b.constant(offsets)), True


def _as_sequence(b, y, is_image):
    return b.transpose(b.reshape(y, 0, 0, -1), 0, 2, 1) if is_image else y


def _give(b, x, gains, offsets):
    count, way = len(gains), b.pick("bare", "bare", "Reshape", "Add", "Concat")
    if way == "Concat":
        halves = zip(np.split(gains, 2), np.split(offsets, 2), strict=True)
        heads = [_as_sequence(b, *_head(b, x, *half)) for half in halves]
        return b.output(b.op("Concat", *heads, axis=2), [b.batch, b.length, count])
    y, is_image = _head(b, x, gains, 0 * offsets if way == "Add" else offsets)
    if way == "Add":
        y = b.op("Add", y, b.constant(offsets.reshape(-1, 1, 1) if is_image else offsets))
    if way == "Reshape":
        return b.output(b.reshape(_as_sequence(b, y, is_image), -1, count), [None, count])
    if is_image and b.chance(0.6):
        return b.output(y, [b.batch, count, b.length, 1])
    return b.output(_as_sequence(b, y, is_image), [b.batch, b.length, count])


def offset_output(b, x):
    count = b.pick(4, 8)
    offsets = b.rng.choice([288.0, 1013.0, -60.0], b.pick(1, count))
    _give(b, x, np.ones(count), np.broadcast_to(offsets, count))


def quiet_output(b, x):
    gains = b.rng.permutation(np.geomspace(b.pick(0.001, 0.01, 1), 1000, b.pick(4, 8)))
    _give(b, x, gains, 0.1 * gains)
