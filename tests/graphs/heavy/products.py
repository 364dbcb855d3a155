"""Products with a weight, in each way that exporters spell them."""

import math


def activated(b, x):
    # The runtime has no float64 Relu before opset 14.
    names = ("Tanh", "Identity", *["Relu"] * 2 * (b.opset >= 14))
    return b.sequence(b.op(b.pick(*names), x), x.shape[-1])


def dense(b, x, width=None):
    size, width = x.shape[-1], width or b.width()
    y = b.op("MatMul", x, b.weight((size, width), size))
    return b.sequence(b.op("Add", y, b.bias(width)) if b.chance(0.6) else y, width)


def left_matmul(b, x):
    size, width = x.shape[-1], b.width()
    weight = b.weight((*b.pick((), (), (1,)), width, size), size)
    columns = b.op("MatMul", weight, b.transpose(x, 0, 2, 1))
    if b.chance(0.5):
        columns = b.op("Add", columns, b.bias(width, 1))
    return b.sequence(b.transpose(columns, 0, 2, 1), width)


def left_gemm(b, x):
    size, width, flip_a, flip_b = x.shape[-1], b.width(), b.pick(0, 1), b.pick(0, 1)
    rows = b.reshape(x, -1, size)
    columns = b.op(
        "Gemm",
        b.weight((size, width) if flip_a else (width, size), size),
        rows if flip_b else b.transpose(rows, 1, 0),
        b.maybe(lambda: b.bias(width, 1)),
        transA=flip_a,
        transB=flip_b,
        alpha=b.pick(1.0, 1.0, -1.25),
    )
    return b.unflatten(b.transpose(columns, 1, 0), x, width)


def _einsum(b, x, equation, **sizes):
    """Add `equation`, with the weight's axes and the operands in any order."""
    given, *weights, result = equation.replace("->", ",").split(",")
    operands = [(given, x)]
    for axes in weights:
        summed = set(axes) & set(operands[-1][0]) - set(result)
        axes = "".join(b.rng.permutation(list(axes)))
        shape, fan_in = tuple(map(sizes.get, axes)), math.prod(map(sizes.get, summed))
        operands.append((axes, b.weight(shape, fan_in)))
    terms, names = zip(*operands[:: b.pick(1, 1, -1)], strict=True)
    equation = b.pick("{}->{}", "{} -> {}").format(b.pick(",", ", ").join(terms), result)
    if b.chance(0.3):
        leads = result.startswith("bt") and given.startswith("bt") and "t" not in "".join(weights)
        equation = equation.replace("bt" if leads else "b", "...")
    return b.op("Einsum", *names, equation=equation)


def einsum(b, x):
    size, width = x.shape[-1], b.width()
    if b.chance(0.2):  # With no arrow, the result's axes are in alphabetical order.
        y = b.op("Einsum", x, b.weight((size, width), size), equation="abd,dc")
    elif b.chance(0.3):
        y = b.transpose(_einsum(b, x, "btd,de->bet", d=size, e=width), 0, 2, 1)
    else:
        y = _einsum(b, x, "btd,de->bte", d=size, e=width)
    return b.sequence(y, width)


def einsum_heads(b, x):
    sizes, heads = {"d": x.shape[-1], "h": 4, "k": 32, "e": b.width()}, b.pick("bthk", "bhtk")
    split = b.op("Tanh", _einsum(b, x, f"btd,dhk->{heads}", **sizes))
    return b.sequence(_einsum(b, split, f"{heads},hke->bte", **sizes), sizes["e"])


def einsum_batched(b, x):
    """Give each group of channels, or each position, a matrix of its own."""
    length, size = x.shape
    if not b.is_dynamic and length <= 8 and b.chance(0.5):
        return b.sequence(_einsum(b, x, "btd,tde->bte", t=length, d=size, e=96), 96)
    y = _einsum(b, b.reshape(x, 0, 0, 2, -1), "btgd,gde->btge", g=2, d=size // 2, e=96)
    return b.sequence(b.reshape(y, 0, 0, -1), 192)


def einsum_factored(b, x):
    width = b.width()
    return b.sequence(_einsum(b, x, "btd,dr,re->bte", d=x.shape[-1], r=128, e=width), width)
