"""Whether a decoder's key/value cache can be one buffer, which each step reads and writes."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.passes.core.graph import (
    fed_inputs,
    input_at,
    is_contrib_op,
    is_op,
    maker_at,
    name_of,
    operand,
    rank_of,
)

OPERATOR, MASK = "GroupQueryAttention", "attention_mask"
LENGTH_AXIS = 2
_HEAD_STEP = 8


def input_named(model: ir.Model, name: str) -> ir.Value | None:
    return next((value for value in fed_inputs(model) if value.name == name), None)


def caches_of(model: ir.Model) -> list[ir.Value]:
    return [x for x in fed_inputs(model) if name_of(x).startswith("past") and rank_of(x) == 4]


def axes_read_by(shape: ir.Node) -> range:
    """Return the axes of a cache whose sizes a Shape node gives."""
    return range(4)[shape.attributes.get_int("start", 0) : shape.attributes.get_int("end", 4)]


def why_cache_is_copied(model: ir.Model) -> str:
    """Return the empty string if every layer writes in place."""
    if reason := next(obstacles(model), ""):
        return reason
    for cache in caches_of(model):
        for node in cache.consumers():
            if is_op(node, "Attention") or (
                is_op(node, "Shape") and LENGTH_AXIS in axes_read_by(node)
            ):
                return f"the {node.op_type} {node.name} takes {cache.name} for all that was read"
    return ""


def obstacles(model: ir.Model) -> Iterator[str]:
    """Yield what keeps a layer from becoming GroupQueryAttention."""
    for cache in caches_of(model):
        readers = [node for node in cache.consumers() if not is_op(node, "Shape")]
        if len(readers) != 1 or any(x.graph is not model.graph for x in cache.consumers()):
            yield f"{cache.name} is not read by one attention alone"
        elif is_op(node := readers[0], "Attention"):
            yield from (f"the attention {node.name} {x}" for x in _flaws(model, node, cache))
        elif not is_contrib_op(node, OPERATOR):
            yield f"{cache.name} goes into a {node.op_type}, and not into an Attention operator"


def _flaws(model: ir.Model, node: ir.Node, cache: ir.Value) -> Iterator[str]:
    _, heads, _, size = list(cache.shape or ())
    pasts, presents, mask = node.inputs[4:], node.outputs[1:], input_at(node, 3)
    if cache not in pasts or len(pasts) != 2 or len(presents) != 2:
        yield "has other inputs or outputs than a cache's"
    elif any(x.uses() or not x.is_graph_output() for x in presents):
        yield "shares its cache with other nodes"
    elif not (isinstance(heads, int) and isinstance(size, int) and query_heads(node)):
        yield "does not declare the sizes of its heads"
    elif any(not x or not x.shape or x.shape[-1] != size for x in pasts):
        yield "has keys and values of different sizes"
    elif size % _HEAD_STEP:
        yield f"has heads of {size} channels, and {OPERATOR} needs a multiple of {_HEAD_STEP}"
    if not input_named(model, MASK):
        yield f"has no {MASK} input to tell how much of the cache is filled"
    if mask is None and not node.attributes.get_int("is_causal", 0):
        yield "is not causal"
    if mask and (not mask.shape or len(mask.shape) != 4 or 1 in mask.shape[2:]):
        yield "has a mask without a row for each query"


def query_heads(node: ir.Node) -> int:
    """Return those of an Attention, or 0 if they are not known."""
    shape, rotary = operand(node, 0).shape, maker_at(node, 0, "RotaryEmbedding")
    if shape and len(shape) == 4 and isinstance(heads := shape[1], int):
        return heads
    stated = rotary.attributes.get_int("num_heads", 0) if rotary else 0
    return node.attributes.get_int("q_num_heads", stated)
