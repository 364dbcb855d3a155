"""The nodes of a converted model that carry out one layer, or make one tensor, of the original.

A layer ends at the last tensor, of those that it alone makes, that the original has too: after
its bias, a folded normalization and the quantization of its result.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.analysis.comparison.pairing import Pairing
from onnxq.analysis.kernels import is_any_layer, is_fixed
from onnxq.passes.core.graph import inputs_of, is_constant, is_op, sole_consumer, subgraphs_of
from onnxq.passes.core.quantization import QUANTIZING_OPS

_LONGEST_WALK = 16
_RECTIFIERS = ("Relu", "Clip", "LeakyRelu")

Names = Mapping[ir.Value, str]
End = tuple[ir.Value, str]


@dataclass(frozen=True)
class Match:
    end: ir.Value
    end_name: str
    """The original's name for `end`."""
    nodes: list[ir.Node]
    starts: dict[ir.Value, str] | None
    """What `nodes` read, with the original's names; None if they cannot run alone."""


def match_layer(layer: ir.Node, pairing: Pairing) -> Match | None:
    end = _our_end(layer, pairing) if pairing.is_ours else _their_end(layer, pairing.tensors)
    return end and _Walk(layer, pairing.tensors).back_from(*end)


def match_tensor(value: ir.Value, pairing: Pairing) -> Match:
    """Match `value` as its readers get it: another tool may leave a Relu to the quantizer."""
    names, name = pairing.tensors, pairing.tensors[value]
    quantizer = sole_consumer(value)
    if not pairing.is_ours and is_op(quantizer, "QuantizeLinear"):
        readers = quantizer.outputs[0].consumers()
        value = next((n.outputs[0] for n in readers if is_op(n, "DequantizeLinear")), value)
    return _Walk(None, names).back_from(value, name)


def _our_end(layer: ir.Node, pairing: Pairing) -> End | None:
    names, end, value = pairing.tensors, None, layer.outputs[0]
    for _ in range(_LONGEST_WALK):
        if value in names and not is_op(value.producer(), *_RECTIFIERS):
            end = value, names[value]
        elif not end and value not in names and (name := pairing.name_before_quantizing(value)):
            # Where only subgraphs read the quantized result, each dequantizes it under a new name.
            end = value, name
        dequantizers = [n for n in value.consumers() if n.outputs[0] in names]
        is_quantized = is_op(value.producer(), "QuantizeLinear") and dequantizers
        reader = dequantizers[0] if is_quantized else sole_consumer(value)
        if reader is None or not _continues(value, reader, names):
            break
        value = reader.outputs[0]
    return end


def _their_end(layer: ir.Node, names: Names) -> End | None:
    """Other tools rename a tensor when they quantize it."""
    end: End | None = None
    value = layer.outputs[0]
    for _ in range(_LONGEST_WALK):
        if value in names:
            end = value, names[value]
        elif end and is_op(value.producer(), "DequantizeLinear"):
            end = value, end[1]
        reader = sole_consumer(value)
        if reader is None or is_any_layer(reader):
            break
        is_bias = is_op(reader, "Add") and _others_are_fixed(value, reader)
        if end and not (is_bias or is_op(reader, "QuantizeLinear", "DequantizeLinear")):
            break
        value = reader.outputs[0]
    return end


def _continues(value: ir.Value, reader: ir.Node, names: Names) -> bool:
    if is_any_layer(reader):
        return False
    if value not in names:
        # A residual Add is no part of the layer, even where the tensor before it was renamed.
        return _others_are_fixed(value, reader)
    if is_op(reader, *_RECTIFIERS):
        return reader.outputs[0] not in names
    if is_op(reader, "Add", "Sum", "Mul"):
        is_affine = _others_are_fixed(value, reader)
        return is_affine and (not is_op(reader, "Mul") or reader.outputs[0] not in names)
    return is_op(reader, "QuantizeLinear")


def _others_are_fixed(value: ir.Value, reader: ir.Node) -> bool:
    return all(x is value or is_fixed(x) or _is_measured_scale(x) for x in inputs_of(reader))


def _is_measured_scale(value: ir.Value) -> bool:
    """Tell the product of a weight's scales and of the one that dynamic quantization found."""
    sources = inputs_of(maker) if is_op(maker := value.producer(), "Mul") else []
    return any(is_op(source.producer(), "DynamicQuantizeLinear") for source in sources)


class _Walk:
    """Goes back from an end, through `layer` if there is one, to tensors that the original has."""

    def __init__(self, layer: ir.Node | None, names: Names) -> None:
        self._layer, self._names = layer, names
        self._nodes: dict[ir.Node, None] = {}
        self._starts: dict[ir.Value, str] = {}
        self._is_closed = True

    def back_from(self, end: ir.Value, name: str) -> Match:
        self._end_name = name
        self._include(end, is_past_layer=self._layer is None)
        is_whole = self._is_closed and bool(self._nodes)
        return Match(end, name, list(self._nodes), self._starts if is_whole else None)

    def _include(self, value: ir.Value, is_past_layer: bool, depth: int = 0) -> None:
        maker = value.producer()
        if is_constant(value) or value in self._starts or maker in self._nodes:
            return
        is_named = self._names.get(value, self._end_name) != self._end_name
        if is_past_layer and is_named and not is_fixed(value):
            self._start_at(value)
        elif maker is None or depth > 2 * _LONGEST_WALK or self._is_beyond(maker):
            self._is_closed = False
        else:
            # The scale of dynamic quantization goes around the layer.
            is_past_layer |= maker is self._layer or is_op(maker, "DynamicQuantizeLinear")
            for source in inputs_of(maker):
                self._include(source, is_past_layer, depth + 1)
            self._nodes[maker] = None

    def _is_beyond(self, node: ir.Node) -> bool:
        is_another_layer = self._layer not in (None, node) and is_any_layer(node)
        return is_another_layer or next(subgraphs_of(node), None) is not None

    def _start_at(self, value: ir.Value) -> None:
        """Start before `value` is quantized, since its reader needs it quantized."""
        start, dequantizer = value, value.producer()
        if is_op(dequantizer, "DequantizeLinear"):
            quantizer = inputs_of(dequantizer)[0].producer()
            if is_op(quantizer, *QUANTIZING_OPS):
                start = inputs_of(quantizer)[0]
                self._nodes |= {quantizer: None, dequantizer: None}
        self._starts[start] = self._names[value]
