"""The steps that random graphs are made of. Each returns a new tensor, or None if it does not fit.

Steps keep values near 1 and are continuous, so that a large error is a fault and not bad luck.
"""

import math

import numpy as np
from graphs.graph_builder import Tensor
from onnx import TensorProto

WIDTHS = (3, 4, 7, 8, 16, 33, 40)


def linear(b, x, width=None):
    size, width = x.shape[-1], width or b.pick(*WIDTHS)
    leading = (1,) * (x.rank - 2) if b.chance(0.1) else ()
    y = b.op("MatMul", x, b.weight((*leading, size, width), size))
    if b.chance(0.6):
        operands = [y, b.noise(b.pick((width,), (width,), (1, width), (), (*x.shape[:-1], 1)))]
        y = b.op("Add", *operands[:: b.pick(1, -1)])
    return Tensor(y, (*x.shape[:-1], width))


def left_linear(b, x):
    if x.rank < 3:
        return None
    rows = b.pick(*WIDTHS[:4])
    y = b.op("MatMul", b.weight((rows, x.shape[-2]), x.shape[-2]), x)
    return Tensor(y, (*x.shape[:-2], rows, x.shape[-1]))


def dot(b, x):
    if x.rank < 3:
        return None
    return Tensor(b.op("MatMul", x, b.weight(x.shape[-1:], x.shape[-1])), x.shape[:-1])


def gemm(b, x):
    if x.rank != 2:
        return None
    size, width, flip_a, flip_b = x.shape[0], b.pick(*WIDTHS), b.pick(0, 0, 1), b.pick(0, 1)
    inputs = [b.op("Transpose", x) if flip_a else x]
    inputs.append(b.weight((width, size) if flip_b else (size, width), size))
    if b.chance(0.15):
        inputs.append(linear(b, x, width))
    elif b.opset < 11 or b.chance(0.7):
        inputs.append(b.noise(b.pick((width,), (1, width), (1,), ())))
    scales = {"alpha": b.pick(1.0, 1.0, 0.5, -1.5), "beta": b.pick(1.0, 1.0, 0.0, 2.0)}
    return Tensor(b.op("Gemm", *inputs, transA=flip_a, transB=flip_b, **scales), (width,))


def conv(b, x):
    if x.rank < 3:
        return None
    channels, *sizes = x.shape
    group = b.pick(1, 1, channels, 2 - channels % 2)
    width, kernel, stride = group * b.pick(1, 2, 4 if group > 2 else 8), b.pick(1, 3), b.pick(1, 2)
    axes, options = len(sizes), {"group": group, "strides": [stride] * len(sizes)}
    if b.chance(0.2):
        options["auto_pad"] = b.pick("SAME_UPPER", "SAME_LOWER")
    elif b.chance(0.3):
        pads = [0, 0, *[kernel // 2] * axes] * 2
        x = b.with_ints("Pad", x, "pads", pads, 11, mode=b.pick("constant", "constant", "edge"))
    else:
        reach = b.pick(1, 1, 2)
        options |= {"pads": [kernel // 2 * reach] * 2 * axes, "dilations": [reach] * axes}
    shape = (width, channels // group, *[kernel] * axes)
    inputs = [x, b.weight(shape, math.prod(shape[1:]))]
    inputs += [b.noise((width,))] if b.chance(0.6) else []
    return Tensor(b.op("Conv", *inputs, **options), (width, *(-(-s // stride) for s in sizes)))


def conv_transpose(b, x):
    if x.rank < 3 or math.prod(x.shape) > 600:
        return None
    channels, *sizes = x.shape
    group, each = b.pick(1, channels, 2 - channels % 2), b.pick(1, 3)
    inputs = [x, b.weight((channels, each, *[2] * len(sizes)), channels // group)]
    inputs += [b.noise((group * each,))] if b.chance(0.6) else []
    y = b.op("ConvTranspose", *inputs, group=group, strides=[2] * len(sizes))
    return Tensor(y, (group * each, *(2 * size for size in sizes)))


def attention(b, x):
    if x.rank < 3:
        return None
    query, key = linear(b, x, 8), linear(b, x, 8)
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    scores = b.op("MatMul", query, b.op("Transpose", key, perm=order))
    scores = b.op("Div", scores, b.constant(8))
    if b.chance(0.5):
        low = b.pick(-1e4, -1e9, np.finfo(np.float32).min, -np.inf)
        scores = b.op("Add", scores, b.constant(np.triu(np.full([x.shape[-2]] * 2, low), 1)))
    return Tensor(b.op("MatMul", b.op("Softmax", scores, axis=x.rank - 1), x), x.shape)


def recurrent(b, x):
    if x.rank != 3:
        return None
    op_type, gates = b.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    weights = b.weight((1, gates * 4, x.shape[1]), x.shape[1]), b.weight((1, gates * 4, 4), 16)
    steps = b.op(op_type, b.op("Transpose", x, perm=[1, 0, 2]), *weights, hidden_size=4)
    y = b.op("Transpose", b.with_ints("Squeeze", steps, "axes", [1], 13), perm=[1, 0, 2])
    return Tensor(y, (x.shape[0], 4))


def activation(b, x):
    since = {"Erf": 9, "Celu": 12, "HardSwish": 14, "Mish": 18, "Gelu": 20}
    names = ["Relu", "Relu", "Relu", "LeakyRelu", "Tanh", "Elu", "Selu", "Softsign", "Abs", "Neg"]
    names += ["Identity", "Dropout", "Sin", "Sigmoid", "Softplus", "HardSigmoid"]
    names += [name for name in since if b.opset >= since[name]]
    return Tensor(b.op(b.pick(*names), x), x.shape)


def clip(b, x):
    low, high = b.pick((0.0, 6.0), (-1.0, 1.0), (0.0, 3e38), (-0.5, 2.0))
    if b.opset < 11:
        return Tensor(b.op("Clip", x, min=low, max=high), x.shape)
    return Tensor(b.op("Clip", x, b.pick(b.constant(low), ""), b.constant(high)), x.shape)


def affine(b, x):
    shape = b.pick((), (1,), x.shape[-1:], (x.shape[0], *[1] * (x.rank - 2)), x.shape)
    op_type = b.pick("Add", "Sub", "Mul", "Div", "PRelu")
    operands = [x, b.noise(shape, 1.0, 0.1) if op_type in ("Mul", "Div") else b.noise(shape)]
    order = b.pick(1, -1) if op_type in ("Add", "Sub", "Mul") else 1
    return Tensor(b.op(op_type, *operands[::order]), x.shape)


def merge(b, x):
    other = b.pick(*(tensor for tensor in b.tensors if tensor.shape == x.shape))
    if b.chance(0.25):
        return Tensor(b.op("Concat", x, other, axis=1), (2 * x.shape[0], *x.shape[1:]))
    if b.chance(0.25):
        return Tensor(b.op("Mul", x, b.op("Sigmoid", other)), x.shape)
    return Tensor(b.op(b.pick("Add", "Add", "Sum", "Max", "Mean"), x, other), x.shape)


def normalize(b, x):
    channels, width = x.shape[:1], x.shape[-1:]
    if b.chance(0.5):
        stats = [b.noise(channels, mean, 0.1) for mean in (1, 0, 0, 1)]
        return Tensor(b.op("BatchNormalization", x, *stats), x.shape)
    if width[0] < 7:
        return None
    if b.opset >= 17 and b.chance(0.6):
        bias = [b.noise(width)] if b.chance(0.7) else []
        y = b.op("LayerNormalization", x, b.noise(width, 1, 0.1), *bias, epsilon=0.01)
        return Tensor(y, x.shape)
    last = [x.rank - 1]
    centered = b.op("Sub", x, b.with_ints("ReduceMean", x, "axes", last, 18))
    variance = b.with_ints("ReduceMean", b.op("Pow", centered, b.constant(2)), "axes", last, 18)
    y = b.op("Div", centered, b.op("Sqrt", b.op("Add", variance, b.constant(0.01))))
    return Tensor(b.op("Add", b.op("Mul", y, b.noise(width, 1, 0.1)), b.noise(width)), x.shape)


def pool(b, x):
    if x.rank < 3:
        return None
    axes = x.rank - 2
    if b.chance(0.6):
        window = {"kernel_shape": [3] * axes, "pads": [1] * 2 * axes}
        return Tensor(b.op(b.pick("MaxPool", "AveragePool"), x, **window), x.shape)
    keep = b.pick(0, 1)
    y = b.with_ints("ReduceMean", x, "axes", list(range(2, x.rank)), 18, keepdims=keep)
    return Tensor(y, (x.shape[0], *[1] * axes * keep))


def resize(b, x):
    if x.rank != 4 or math.prod(x.shape) > 600:
        return None
    scales, mode = [1.0, 1.0, 2.0, 2.0], b.pick("nearest", "linear")
    if b.opset < 9:
        y = b.op("Upsample", x, scales=scales, mode=mode)
    else:
        inputs = [x, *([b.constant([])] if b.opset >= 11 else []), b.constant(scales)]
        y = b.op("Resize" if b.opset >= 10 else "Upsample", *inputs, mode=mode)
    return Tensor(y, (x.shape[0], 2 * x.shape[1], 2 * x.shape[2]))


def rearrange(b, x):
    size = math.prod(x.shape)
    if b.chance(0.3):
        order = [0, *map(int, 1 + b.rng.permutation(x.rank - 1))]
        return Tensor(b.op("Transpose", x, perm=order), tuple(x.shape[i - 1] for i in order[1:]))
    if b.chance(0.3):
        return Tensor(b.op("Flatten", x), (size,))
    shape = (2, size // 2) if size % 2 == 0 else (size, 1)
    batch = b.op("Gather", b.op("Shape", x), b.ints([0])) if b.chance(0.5) else b.ints([-1])
    return Tensor(b.op("Reshape", x, b.op("Concat", batch, b.ints(shape), axis=0)), shape)


def split(b, x):
    if x.shape[0] % 2:
        return None
    halves = b.many("Split", [x], 2, axis=1, **({"num_outputs": 2} if b.opset >= 18 else {}))
    return Tensor(b.pick(*halves), (x.shape[0] // 2, *x.shape[1:]))


def softmax(b, x):
    y = b.op("Softmax", b.op("Tanh", x), axis=int(b.rng.integers(1, x.rank)))
    return Tensor(b.op("Mul", y, b.constant(3)), x.shape)


def excursion(b, x):
    """Leave float16's range, or float32 itself, and come back."""
    if b.chance(0.5):
        factor = b.pick(1e6, 1e-7)
        y = b.op("Relu", b.op("Mul", x, b.constant(factor)))
        return Tensor(b.op("Add", x, b.op("Div", y, b.constant(factor))), x.shape)
    wide = b.op("Cast", x, to=TensorProto.DOUBLE)
    if b.chance(0.5):
        wide = b.op("MatMul", wide, b.constant(np.eye(x.shape[-1]), np.float64))
    return Tensor(b.op("Cast", wide, to=TensorProto.FLOAT), x.shape)


def select(b, x):
    if b.opset < 9:
        return None
    zero = b.constant(0)
    return Tensor(b.op("Where", b.op("Greater", x, zero), x, zero), x.shape)


def through_sequence(b, x):
    if b.opset < 11:
        return None
    items = b.op("SequenceConstruct", x, b.op("Tanh", x))
    return Tensor(b.op("SequenceAt", items, b.ints(b.pick(0, 1))), x.shape)


# fmt: off
PLAIN_STEPS = (
    linear, linear, linear, left_linear, dot, gemm, gemm, conv, conv, conv, conv, conv_transpose,
    attention, recurrent, activation, activation, activation, activation, clip, affine, affine,
    merge, merge, normalize, normalize, pool, resize, rearrange, split, softmax, excursion, select,
    through_sequence,
)
# fmt: on
