"""Random models of the kinds that people bring, each with enough weights to decide its size.

A model is an opening, a few layers and an ending. Every layer keeps its values near 1 and damps
errors, so a sound converter clears the floors of `judging.py` with room to spare. None ends in a
Relu, which may leave a channel with no spread to judge it by.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from graphs.heavy import branching, fused, products, recurrent, signals, tables
from graphs.heavy.builder import FUSED, HeavyBuilder
from onnx import helper

_SAMPLES = 16
# Past the first, scales and nodes add little to the file. Past the second, one layer hardly would.
_LEAST_WEIGHTS, _ENOUGH_WEIGHTS = 60_000, 100_000


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    calibration: list
    unseen: list
    kinds: tuple[str, ...] = ()


def features(b):
    return b.normal_input(b.width())


def plain_output(b, x):
    b.output(x.name, [b.batch, *x.shape])


OPENINGS = (
    *[features] * 10,
    tables.embedding,
    tables.embedding_in_columns,
    tables.tied_embedding,
    tables.embed_layer_normalization,
    *[signals.log_spectrum] * 2,
)
# A family is drawn first, so that one with many spellings is no likelier than another.
FAMILIES = (
    (recurrent.lstm, recurrent.lstm, recurrent.gru, recurrent.rnn),
    (products.einsum, products.einsum_heads, products.einsum_batched, products.einsum_factored),
    (products.dense, products.left_matmul, products.left_gemm),
    (
        fused.attention,
        fused.multi_head_attention,
        fused.fused_gelu,
        fused.fused_matmul,
        fused.fused_gemm,
        fused.fused_conv,
    ),
    (tables.whole_positions, tables.sliced_positions, tables.gathered_positions),
    (
        branching.if_tied,
        branching.if_transposed,
        branching.if_own_weights,
        branching.if_lstm,
        branching.loop_over_layers,
        branching.scan_over_layers,
        branching.scan_over_time,
    ),
)
ENDINGS = (*[plain_output] * 3, signals.offset_output, signals.quiet_output)

_UNFIT = {
    np.float32: set(),
    # The runtime has no kernels for these.
    np.float64: {
        *FAMILIES[0],
        *FAMILIES[3],
        branching.if_lstm,
        signals.log_spectrum,
        tables.embed_layer_normalization,
    },
    np.float16: {
        # The type cannot hold their signal.
        signals.log_spectrum,
        signals.offset_output,
        signals.quiet_output,
        # The runtime can crash on the original, as it fuses their Transpose with a MatMul.
        products.left_gemm,
        tables.embedding_in_columns,
    },
}


def heavy_case(seed):
    rng = np.random.default_rng(seed)
    b = HeavyBuilder(rng, opset=int(rng.integers(13, 24)))
    b.dtype = b.pick(*[np.float32] * 6, np.float64, np.float16)
    b.batch, b.length = b.pick(1, 2, "batch"), b.pick(8, 8, 12, "length", "length")
    layers = [_draw(b, *FAMILIES) for _ in range(b.pick(1, 2, 3))]
    if tables.whole_positions in layers:
        b.batch, b.length = 1, 128  # Only a long sequence makes that table large.
    x = _add(b, _draw(b, OPENINGS))
    x = _add(b, layers[0], x)
    for layer in layers[1:]:
        if _has_room(b):
            x = _add(b, layer, products.activated(b, x))
    while sum(b.weight_sizes) < _LEAST_WEIGHTS:
        x = products.dense(b, x, 256)
    _add(b, _draw(b, ENDINGS), x)
    feeds = [_feed(b) for _ in range(2 * _SAMPLES)]
    kinds = (np.dtype(b.dtype).name, *b.kinds)
    return Case(_finished(b), feeds[:_SAMPLES], feeds[_SAMPLES:], kinds)


def _has_room(b):
    """Each rounded weight adds noise, so models stay shallow."""
    return len(b.weight_sizes) < 3 and sum(b.weight_sizes) < _ENOUGH_WEIGHTS


def _draw(b, *families):
    while (step := b.pick(*b.pick(*families))) in _UNFIT[b.dtype]:
        pass
    return step


def _add(b, step, *operands):
    b.kinds.append(step.__name__)
    return step(b, *operands)


def _feed(b):
    batch = b.pick(1, 2, 3) if isinstance(b.batch, str) else b.batch
    length = b.pick(5, 8, 11, 14) if b.is_dynamic else b.length
    return {name: draw(batch, length) for name, draw in b.draws.items()}


def _finished(b):
    opsets = [helper.make_opsetid("", b.opset)]
    version = helper.find_min_ir_version_for(opsets)
    if any(node.domain == FUSED for node in b.nodes):
        opsets.append(helper.make_opsetid(FUSED, 1))
    graph = b.graph(b.inputs, b.outputs)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
    onnx.checker.check_model(model, full_check=True)
    return onnx.shape_inference.infer_shapes(model) if b.chance(0.3) else model
