"""The operators that ONNX Runtime's optimizers write, as far as its CPU provider runs them."""

import numpy as np
from graphs.heavy.products import dense


def _mask(b):
    def draw(n, t):
        return np.arange(t) < b.rng.integers(t // 2 + 1, t + 1, (n, 1))

    return b.input([b.batch, b.length], draw, np.int32) if b.chance(0.4) else ""


def _normalized(b, y, skip):
    size = skip.shape[-1]
    inputs = [y, skip, b.noise((size,), 1, 0.1)]
    if b.chance(0.3):
        return b.sequence(b.fused("SkipSimplifiedLayerNormalization", *inputs), size)
    inputs += [b.bias(size) for _ in range(b.pick(0, 1, 2))]
    return b.sequence(b.fused("SkipLayerNormalization", *inputs), size)


def attention(b, x):
    size = x.shape[-1]
    inputs = [x, b.weight((size, 3 * size), size), b.bias(3 * size), _mask(b)]
    y = b.fused("Attention", *inputs, num_heads=b.pick(2, 4), unidirectional=b.pick(0, 0, 1))
    return _normalized(b, dense(b, b.sequence(y, size), size) if b.chance(0.5) else y, x)


def multi_head_attention(b, x):
    size = x.shape[-1]
    inputs = [*(dense(b, x, size) for _ in "qkv"), b.maybe(lambda: b.bias(3 * size)), _mask(b)]
    return _normalized(b, b.fused("MultiHeadAttention", *inputs, num_heads=b.pick(2, 4)), x)


def fused_gelu(b, x):
    size, width = x.shape[-1], b.width()
    wide = b.op("MatMul", x, b.weight((size, width), size))
    op_type = b.pick("BiasGelu", "BiasGelu", "FastGelu", "Gelu", "QuickGelu")
    bias = [b.bias(width)] if op_type in ("BiasGelu", "FastGelu") else []
    return _normalized(b, dense(b, b.sequence(b.fused(op_type, wide, *bias), width), size), x)


def fused_matmul(b, x):
    size, width, flip_a, flip_b = x.shape[-1], b.width(), b.pick(0, 0, 1), b.pick(0, 1)
    rows = b.transpose(x, 0, 2, 1) if flip_a else x
    weight = b.weight((width, size) if flip_b else (size, width), size)
    options = {"transA": flip_a, "transB": flip_b, "alpha": b.pick(1.0, 0.75)}
    return b.sequence(b.fused("FusedMatMul", rows, weight, **options), width)


def fused_gemm(b, x):
    size, width, flip = x.shape[-1], b.width(), b.pick(0, 1)
    weight = b.weight((width, size) if flip else (size, width), size)
    options = b.pick(
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_alpha": 0.2},
    )
    inputs = [b.reshape(x, -1, size), weight, b.maybe(lambda: b.bias(width))]
    return dense(b, b.unflatten(b.fused("FusedGemm", *inputs, transB=flip, **options), x, width))


def fused_conv(b, x):
    size, kernel, is_residual = x.shape[-1], b.pick(1, 3), b.chance(0.3)
    width = size if is_residual else b.width()
    image = b.unsqueeze(b.transpose(x, 0, 2, 1), 3)
    inputs = [image, b.weight((width, size, kernel, 1), size * kernel), b.bias(width)]
    options = b.pick(
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [0.0, 6.0]},
    )
    y = b.fused("FusedConv", *inputs, *[image] * is_residual, pads=[kernel // 2, 0] * 2, **options)
    return dense(b, b.sequence(b.transpose(b.squeeze(y, 3), 0, 2, 1), width))
