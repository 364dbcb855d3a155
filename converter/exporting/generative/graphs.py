"""Tracing the encoder, and one step of the decoder, into graphs with few nodes for each layer."""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import CommonSubexpressionEliminationPass

from onnxq.exporting.generative import layout, stepping
from onnxq.exporting.generative.check import Generation
from onnxq.exporting.generative.cross_cache import CacheCrossAttention
from onnxq.exporting.hf_inputs import Inputs
from onnxq.exporting.network import Axes
from onnxq.exporting.trace import Call, Flattened, to_onnx
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import Feed, name_of
from onnxq.passes.simplify.fuse_kv_cache import FuseKvCache
from onnxq.passes.simplify.fuse_rotary import FuseRotary
from onnxq.passes.simplify.gemm_to_matmul import GemmToMatMul
from onnxq.passes.simplify.pack_heads import PackHeads
from onnxq.passes.simplify.tie_tables import TieTables

# It has Attention, RMSNormalization and RotaryEmbedding.
OPSET = 23

_AXES: Axes = {
    layout.TOKENS: {1: layout.LENGTH},
    layout.POSITIONS: {1: layout.LENGTH},
    layout.MASK: {1: layout.TOTAL_LENGTH},
    layout.LOGITS: {1: layout.LENGTH},
    layout.ENCODER_STATES: {1: layout.ENCODER_LENGTH},
    layout.ENCODER_MASK: {1: layout.ENCODER_LENGTH},
}


def trace_encoder(module: Any, source: Inputs, label: str) -> ir.Model:
    axes = {
        name: {axis: layout.ENCODER_LENGTH if axis == 1 else x for axis, x in own.items() if axis}
        for name, own in source.axes.items()
    }
    model = _trace(module, stepping.encode, source.traced, axes, [layout.ENCODER_OUTPUT], label)
    model.metadata_props.update(source.entries)
    return model


def trace_decoder(module: Any, generation: Generation, label: str) -> ir.Model:
    """Trace the second step of `generation`. The prompt is then a step whose past is empty."""
    prompt, step = generation.steps
    past = {
        name: np.zeros((*x.shape[:2], prompt.logits.shape[1], x.shape[3]), x.dtype)
        for name, x in generation.empty_past.items()
        if not layout.is_cross(name)
    }
    feed = step.feed | past
    presents = list(map(layout.present_of, generation.empty_past))
    axes = _AXES | {name: {2: layout.PAST_LENGTH} for name in past}
    for name in presents:
        axes[name] = {2: layout.ENCODER_LENGTH if layout.is_cross(name) else layout.TOTAL_LENGTH}
    model = _trace(module, stepping.decode_with_past, feed, axes, [layout.LOGITS, *presents], label)
    run_passes(model, CacheCrossAttention())
    return model


def _trace(
    module: Any, call: Call, feed: Feed, axes: Axes, outputs: list[str], label: str
) -> ir.Model:
    named = {name: {0: layout.BATCH} | others for name, others in axes.items()}
    model = to_onnx(
        Flattened(module, call, list(feed)).eval(),
        label,
        OPSET,
        [
            # torch's exporter gives each RotaryEmbedding a Cos and a Sin of its own.
            CommonSubexpressionEliminationPass(),
            # It also folds the Transpose of a tied table that is small.
            TieTables(),
            GemmToMatMul(),
            FuseRotary(),
            FuseKvCache(),
            PackHeads(),
        ],
        args=tuple(map(torch.tensor, feed.values())),
        input_names=list(feed),
        output_names=outputs,
        dynamic_shapes=(tuple(named[name] for name in feed),),
    )
    # torch writes a sum of two axes in its own way.
    for value in model.graph.outputs:
        if value.shape and (names := named.get(name_of(value))):
            value.shape = ir.Shape(names.get(axis, size) for axis, size in enumerate(value.shape))
    return model
