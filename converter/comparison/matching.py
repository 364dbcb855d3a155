"""Pairing each layer of a converted model with the original's tensors.

Tensors pair by name. A layer ends at the last tensor, of those that it alone makes, whose name the
original has too: after its bias, a folded normalisation and the rounding of its result.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.passes.core.graph import inputs_of, is_constant, is_op, name_of, sole_consumer
from onnxq.passes.core.layers import LAYER_OPS

_LONGEST_WALK = 16
_WIDENINGS = ("DequantizeLinear", "QuantizeLinear", "Cast", "Sum")
_ROUNDINGS = ("QuantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True)
class Match:
    """The nodes that carry out one layer in the converted model."""

    end: ir.Value
    end_name: str
    """The original's name for `end`."""
    nodes: list[ir.Node]
    starts: dict[ir.Value, str] | None
    """What `nodes` read, with the original's names; None if the layer cannot run alone."""


def match_layer(layer: ir.Node, known: Mapping[str, ir.Value], is_ours: bool) -> Match | None:
    """`known` holds the original's tensors. Other tools rename a tensor when they round it."""
    end = None
    value = layer.outputs[0]
    for _ in range(_LONGEST_WALK):
        maker = value.producer()
        if value.name in known and not is_op(maker, "Relu", "Clip", "LeakyRelu"):
            end = value, name_of(value)
        elif not end and (name := name_of(value).removesuffix("/unrounded")) in known:
            # Where only subgraphs read the rounded result, each restores it under a new name.
            end = None if name == value.name else (value, name)
        elif end and not is_ours and is_op(maker, "DequantizeLinear"):
            end = value, end[1]
        reader = sole_consumer(value) or _cast_to_output(value, known)
        if reader is None or not _continues(value, reader, known):
            break
        value = reader.outputs[0]
    if end is None:
        return None
    walk = _Walk(layer, known)
    walk.include(end[0], is_past_layer=False)
    return Match(*end, list(walk.nodes), walk.starts if walk.is_closed else None)


def is_fixed(value: ir.Value, depth: int = 3) -> bool:
    """Whether `value` is a constant, or a narrow one being widened."""
    if is_constant(value):
        return True
    maker = value.producer()
    if maker is None or not depth or not is_op(maker, *_WIDENINGS):
        return False
    return all(is_fixed(source, depth - 1) for source in inputs_of(maker))


def _cast_to_output(value: ir.Value, known: Mapping[str, ir.Value]) -> ir.Node | None:
    """A half that is both read and returned leaves its name to the Cast that widens it."""
    casts = (node for node in value.consumers() if is_op(node, "Cast"))
    returned = (node for node in casts if node.outputs[0].is_graph_output())
    return None if value.name in known else next(returned, None)


def _continues(value: ir.Value, reader: ir.Node, known: Mapping[str, ir.Value]) -> bool:
    if is_op(reader, *LAYER_OPS):
        return False
    if value.name not in known:
        # A residual Add is no part of the layer, even where the tensor before it was renamed.
        return _others_are_fixed(value, reader)
    if is_op(reader, "Relu", "Clip", "LeakyRelu"):
        return reader.outputs[0].name not in known
    if is_op(reader, "Add", "Sum", "Mul"):
        is_affine = _others_are_fixed(value, reader)
        return is_affine and (not is_op(reader, "Mul") or reader.outputs[0].name not in known)
    return is_op(reader, "QuantizeLinear")


def _others_are_fixed(value: ir.Value, reader: ir.Node) -> bool:
    return all(other is value or is_fixed(other) for other in inputs_of(reader))


class _Walk:
    """Goes back from a layer's end, through the layer, to tensors that the original has."""

    def __init__(self, layer: ir.Node, known: Mapping[str, ir.Value]) -> None:
        self._layer, self._known = layer, known
        self.nodes: dict[ir.Node, None] = {}
        self.starts: dict[ir.Value, str] = {}
        self.is_closed = True

    def include(self, value: ir.Value, is_past_layer: bool, depth: int = 0) -> None:
        maker = value.producer()
        if is_constant(value) or value in self.starts or maker in self.nodes:
            return
        if is_past_layer and value.name in self._known and not is_fixed(value):
            self._start_at(value)
        elif maker is None or depth > 2 * _LONGEST_WALK or self._is_another_layer(maker):
            self.is_closed = False
        else:
            for source in inputs_of(maker):
                self.include(source, is_past_layer or maker is self._layer, depth + 1)
            self.nodes[maker] = None

    def _is_another_layer(self, node: ir.Node) -> bool:
        return node is not self._layer and is_op(node, *LAYER_OPS)

    def _start_at(self, value: ir.Value) -> None:
        """Start before the rounding of `value`, since the layer needs that rounding."""
        start, widening = value, value.producer()
        if widening and is_op(widening, "DequantizeLinear"):
            rounding = inputs_of(widening)[0].producer()
            if rounding and is_op(rounding, *_ROUNDINGS):
                start = inputs_of(rounding)[0]
                self.nodes |= {rounding: None, widening: None}
        self.starts[start] = name_of(value)
