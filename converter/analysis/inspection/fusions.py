"""What keeps a runtime that fuses a graph as it is written from doing so."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.analysis.inspection.refusals import Finding
from onnxq.analysis.kernels import is_fixed
from onnxq.analysis.precisions import dequantizer_of, precision_of
from onnxq.passes.core.attention import SCORE_OPS, products_around
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import (
    MOVING_OPS,
    inputs_of,
    is_float,
    is_float32,
    is_op,
    operand,
    reachable,
    sole_consumer,
)
from onnxq.passes.core.layers import is_layer
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.rules import Breach, reconversion
from onnxq.targets.shapes import are_alike, bias_add
from onnxq.targets.target import Target

_POOLS = ("AveragePool", "GlobalAveragePool", "MaxPool")


def unfused(model: ir.Model, target: Target) -> Iterator[Finding]:
    for node, fault in _Fusions(list(model.graph.all_nodes()), target).faults():
        yield node, Breach(f"{target.title} {fault}. {reconversion(target.name)}", "slow")


class _Fusions:
    def __init__(self, nodes: list[ir.Node], target: Target) -> None:
        self._nodes, self._target = nodes, target
        self._precisions = {node: precision_of(node) for node in nodes if is_layer(node)}
        # The layers that have both operands quantized.
        self._quantized = {
            node: name
            for node, name in self._precisions.items()
            if name in PRECISIONS and PRECISIONS[name].activations
        }

    def faults(self) -> Iterator[tuple[ir.Node, str]]:
        yield from self._in_float32()
        for node in self._nodes:
            if is_layer(node):
                yield from ((node, fault) for fault in self._around_layer(node))
            elif is_op(node, "Add") and (fault := self._residual(node)):
                yield fault
            elif is_op(node, "Softmax"):
                yield from self._attention(node)

    def _in_float32(self) -> Iterator[tuple[ir.Node, str]]:
        """A few layers may well need it."""
        wide = [node for node in self._precisions if is_float32(node.outputs[0])]
        is_narrowed = {*self._precisions.values()} - FLOAT_TYPES.keys()
        if is_narrowed and 2 * len(wide) > len(self._precisions):
            fault = "computes in float32 around these layers, where fp16 and fp16 scales are faster"
            yield from ((node, fault) for node in wide)

    def _around_layer(self, layer: ir.Node) -> Iterator[str]:
        operands = inputs_of(layer)[:2]
        # NVIDIA's own tools write a Cast behind four-bit floats, whose scales are float32.
        is_fp4 = (own := PRECISIONS.get(self._precisions[layer])) and own.is_float4
        makers = [] if is_fp4 else [value.producer() for value in operands]
        if any(is_op(maker, "Cast") and _is_dequantized(operand(maker, 0)) for maker in makers):
            yield "does not fuse a DequantizeLinear into a layer across a Cast"
        quantized = [x for x in operands if _is_dequantized(x) and not is_fixed(x)]
        if quantized and layer not in self._quantized and not self._is_shared(quantized[0], layer):
            yield "runs a layer in float unless both of its operands are quantized"
        result = layer.outputs[0]
        reader = sole_consumer(result)
        if is_op(reader, "Cast") and bias_add(reader.outputs[0], is_fixed):
            yield "does not fuse a bias into its product across a Cast"
        dequantized = [*_dequantized_forms(result)]
        if add := bias_add(result, is_fixed):
            dequantized += _dequantized_forms(add.outputs[0])
            if any(_is_dequantized(value) and is_fixed(value) for value in inputs_of(add)):
                yield "fuses a bias only if it is a float"
        if not all(map(_is_wanted, dequantized)):
            yield "wants Q/DQ on a layer's inputs, and not on its output"

    def _is_shared(self, value: ir.Value, layer: ir.Node) -> bool:
        return any(node in self._quantized for node in value.consumers() if node is not layer)

    def _residual(self, add: ir.Node) -> tuple[ir.Node, str] | None:
        ends = inputs_of(add)
        if any(map(is_fixed, ends)) or not are_alike(*ends):
            return None
        bare = [x.producer() for x in ends if is_op(x.producer(), "Conv") and sole_consumer(x)]
        quantized = [conv for x in ends if (conv := _quantized_conv(x)) in self._quantized]
        if quantized and not bare:
            return quantized[0], "cannot fold a residual Add into a Conv whose result is rounded"
        is_quantized = bare and all(conv in self._quantized for conv in bare)
        if is_quantized and not any(map(dequantizer_of, ends)):
            return add, "keeps a residual Add in float unless its skip input is quantized"
        return None

    def _attention(self, softmax: ir.Node) -> Iterator[tuple[ir.Node, str]]:
        found = [node for side in products_around(softmax) for node in _weightless(side)[:1]]
        if len(found) < 2:
            return
        if not (wide := [node for node in found if node not in self._quantized]):
            return
        near = reachable(found, lambda n: () if is_layer(n) and n not in found else _makers(n))
        names = (self._quantized[node] for node in near if node in self._quantized)
        name = next((name for name in names if not PRECISIONS[name].is_float4), None)
        if name and not any(self._target.obstacle(node, name) for node in found):
            fault = f"fuses an attention in {name} only with Q/DQ on both of its products"
            yield from ((node, fault) for node in wide)


def _makers(node: ir.Node) -> list[ir.Node | None]:
    """Those on the short way from a projection to an attention's product."""
    is_passed = is_layer(node) or is_op(node, "Neg", *SCORE_OPS)
    floats = (x for x in inputs_of(node) if is_float(x) or is_op(node, "DequantizeLinear"))
    return [value.producer() for value in floats] if is_passed else []


def _weightless(products: list[ir.Node]) -> list[ir.Node]:
    """A quantized weight looks computed."""
    return [node for node in products if not any(map(is_fixed, inputs_of(node)[:2]))]


def _is_dequantized(value: ir.Value) -> bool:
    return is_op(value.producer(), "DequantizeLinear")


def _dequantized_forms(value: ir.Value) -> Iterator[ir.Value]:
    """Yield what DequantizeLinear makes of `value` once it is quantized."""
    for quantizer in (node for node in value.consumers() if is_op(node, "QuantizeLinear")):
        yield from (x.outputs[0] for x in quantizer.successors() if is_op(x, "DequantizeLinear"))


def _is_wanted(dequantized: ir.Value) -> bool:
    """Tell whether a quantized tensor is the input of a node with a quantized kernel."""

    def gains(node: ir.Node) -> bool:
        is_sum = is_op(node, "Add") and not any(map(is_fixed, inputs_of(node)))
        return is_sum or is_layer(node) or is_op(node, "Attention", *_POOLS, *MOVING_OPS)

    return any(map(gains, dequantized.consumers()))


def _quantized_conv(value: ir.Value) -> ir.Node | None:
    """Return the Conv whose result is quantized for the one reader of `value`."""
    for op_type in ("DequantizeLinear", "QuantizeLinear", "Conv"):
        if not (sole_consumer(value) and is_op(maker := value.producer(), op_type)):
            return None
        value = operand(maker, 0)
    return maker
