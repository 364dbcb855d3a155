"""Large constants that no product reads: embeddings and tables of positions."""

import numpy as np
from graphs.heavy.builder import FUSED

ROWS = 256
"""Of each table, and so the longest sequence."""


def _ids(b, count, dtype):
    return b.input([b.batch, b.length], lambda n, t: b.rng.integers(0, count, (n, t)), dtype)


def embedding(b):
    width, ids = b.width(), _ids(b, ROWS, b.pick(np.int64, np.int32))
    return b.sequence(b.op("Gather", b.table((ROWS, width)), ids), width)


def embedding_in_columns(b):
    width = b.width()
    columns = b.op("Gather", b.table((width, ROWS)), _ids(b, ROWS, np.int64), axis=1)
    return b.sequence(b.transpose(columns, 1, 2, 0), width)


def tied_embedding(b):
    """Score the words with the table that embedded them."""
    table = b.table((ROWS, 128))
    rows = b.op("Gather", table, _ids(b, ROWS, np.int64))
    hidden = b.op("MatMul", rows, b.weight((128, 128), 128**2))
    return b.sequence(b.op("MatMul", hidden, b.transpose(table, 1, 0)), ROWS)


def embed_layer_normalization(b):
    width, has_segments = b.width(), b.chance(0.5)
    inputs = [
        _ids(b, ROWS, np.int32),
        _ids(b, 2, np.int32) if has_segments else "",
        b.table((ROWS, width)),
        b.table((ROWS, width), spread=0.5),
        b.bias(2, width) if has_segments else "",
        b.noise((width,), 1, 0.1),
        b.bias(width),
    ]
    return b.sequence(b.many("EmbedLayerNormalization", inputs, 2, domain=FUSED)[0], width)


def _applied(b, x, rows_of):
    """Add a table to `x`, or scale `x` by one. `rows_of` makes it from its mean and spread."""
    op_type = b.pick("Add", "Add", "Sub", "Mul")
    rows = rows_of(1.0, 0.25) if op_type == "Mul" else rows_of(0.0, 0.5)
    return b.sequence(b.op(op_type, *[x, rows][:: b.pick(1, -1)]), x.shape[-1])


def whole_positions(b, x):
    return _applied(b, x, lambda *values: b.table((*b.pick((), (1,)), *x.shape), *values))


def sliced_positions(b, x):
    def rows_of(*values):
        table = b.table((1, ROWS, x.shape[-1]), *values)
        return b.op("Slice", table, b.ints([0]), b.size_of(x, [1]), b.ints([1]))

    return _applied(b, x, rows_of)


def gathered_positions(b, x):
    """Count from an offset that is an input, as a decoder does after its cached steps."""
    start = b.input([], lambda _, t: b.rng.integers(ROWS - t + 1), np.int64)
    places = b.op("Range", start, b.op("Add", start, b.size_of(x, 1)), b.ints(1))
    return _applied(b, x, lambda *v: b.op("Gather", b.table((ROWS, x.shape[-1]), *v), places))
