"""Pairing another tool's nodes with the original's, where they were renamed, replaced or fused.

Both graphs are followed from their inputs. A node's twin is the node of the same family that
reads the same tensors in the original. Among several, names decide, and then weights.
"""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnxq.analysis.comparison.weights import likeness
from onnxq.analysis.kernels import family_of, is_any_layer, is_fixed
from onnxq.passes.core.graph import (
    input_at,
    inputs_of,
    is_float,
    is_op,
    name_of,
    nodes_by_name,
    sole_consumer,
)
from onnxq.passes.core.quantization import QUANTIZING_OPS
from onnxq.runtime.named import Named

_QDQ_OPS = (*QUANTIZING_OPS, "DequantizeLinear")
# What tools put before a layer: smoothing factors, and casts or shapes that suit a kernel.
_RESHAPING_OPS = ("Flatten", "Reshape")
_ADDED_OPS = ("Cast", "Div", "Identity", "Mul", *_RESHAPING_OPS)
# What they fold into a layer or a quantizer.
_FOLDED_OPS = ("BatchNormalization", "Clip", "Dropout", "Identity", "Relu")
_TAKE_NO_BIAS = ("ConvInteger", "MatMul", "MatMulInteger", "MatMulNBits", "QLinearMatMul")


class Alignment:
    """`named` holds the converted tensors that kept their names, with the original's."""

    def __init__(
        self, origin: Named, converted: ir.Model, named: Mapping[ir.Value, ir.Value]
    ) -> None:
        self.nodes: dict[ir.Node, ir.Node] = {}
        """The converted model's nodes, by the original's."""
        self._named, self._by_name = named, nodes_by_name(origin.model)
        # The original's tensor that each converted one was last seen to come from.
        self._anchors = {value: twin for value, twin in named.items() if not is_fixed(value)}
        self._results: dict[ir.Value, ir.Value] = {}
        self._spoken_for: set[ir.Node] = set()
        self._reshaped: set[ir.Value] = set()
        twins = {}
        for node in converted.graph.all_nodes():
            # A name like Conv_3 may only count nodes, which tools reorder.
            if origin.aliases.get(name_of(node)) != node.name and (twin := self._namesake(node)):
                self.nodes[twin], twins[node] = node, twin
        for node in converted.graph.all_nodes():
            if node not in self._spoken_for:
                self._follow(node, twins.get(node))

    def tensors(self) -> dict[ir.Value, str]:
        """Return the original's name for the result of each node that has a twin."""
        names = {}
        for result, twin in self._results.items():
            while (reader := sole_consumer(twin)) and self._was_folded(reader):
                twin = reader.outputs[0]
            readers = result.consumers()
            floats = [node.outputs[0] for node in readers if is_op(node, "DequantizeLinear")]
            for value in floats if floats and not is_fixed(result) else [result]:
                if is_float(value) == is_float(twin) or None in (value.dtype, twin.dtype):
                    names[value] = name_of(twin)
        return names

    def _follow(self, node: ir.Node, twin: ir.Node | None) -> None:
        sources = [value for value in inputs_of(node) if value in self._anchors]
        is_reshaped = not self._reshaped.isdisjoint(sources)
        if twin or (twin := self._find_twin(node, sources)):
            self.nodes[twin] = node
            results = [self._last_result(node, twin), *node.outputs[1:]]
            for result, original in zip(results, twin.outputs, strict=False):
                if result and result.name and original.name:
                    self._anchors.setdefault(result, original)
                    if not is_reshaped:
                        self._results[result] = original
        elif sources and (node.op_type in _QDQ_OPS or is_op(node, *_ADDED_OPS)):
            self._anchors.setdefault(node.outputs[0], self._anchors[sources[0]])
            is_new = node.outputs[0] not in self._named
            if is_new and (is_reshaped or is_op(node, *_RESHAPING_OPS)):
                self._reshaped.add(node.outputs[0])

    def _find_twin(self, node: ir.Node, sources: list[ir.Value]) -> ir.Node | None:
        reached = [list(self._readers(self._anchors[value])) for value in sources] or [[]]
        found = [other for other in reached[0] if all(other in more for more in reached[1:])]
        candidates = [
            other
            for other in found
            if self._is_free(other, node) and (is_any_layer(node) or _reads_alike(node, other))
        ]
        maker = self._maker_of_result(node)
        if maker and self._is_free(maker, node):
            return maker
        if len(candidates) > 1:
            # ONNX Runtime appends to the names of the nodes that it replaces.
            return max(
                candidates,
                key=lambda other: (
                    name_of(node).startswith(f"{other.name}_"),
                    likeness(node, other) if is_any_layer(node) else node.name == other.name,
                ),
            )
        return candidates[0] if candidates else None

    def _namesake(self, node: ir.Node) -> ir.Node | None:
        twin = self._by_name.get(name_of(node))
        return twin if twin and self._is_free(twin, node) else None

    def _maker_of_result(self, node: ir.Node) -> ir.Node | None:
        """Return the original's node that makes the tensor whose name `node` writes."""
        result = (self._rescaling_of(node) or [node])[-1].outputs[0] if node.outputs else None
        maker = self._named[result].producer() if result and result in self._named else None
        while maker and family_of(maker) != family_of(node) and self._was_folded(maker):
            maker = next((v.producer() for v in inputs_of(maker) if not is_fixed(v)), None)
        return maker

    def _is_free(self, twin: ir.Node, node: ir.Node) -> bool:
        return twin not in self.nodes and family_of(twin) == family_of(node)

    def _readers(self, value: ir.Value) -> Iterator[ir.Node]:
        readers = value.consumers()
        yield from readers
        for reader in readers:
            if self._was_folded(reader) or (is_op(reader, "Pad") and reader not in self.nodes):
                yield from self._readers(reader.outputs[0])

    def _was_folded(self, node: ir.Node) -> bool:
        is_affine = is_op(node, "Add", "Mul") and any(map(is_fixed, inputs_of(node)))
        return node not in self.nodes and (is_affine or is_op(node, *_FOLDED_OPS))

    def _last_result(self, node: ir.Node, twin: ir.Node) -> ir.Value | None:
        """Return what stands for the twin's result: that may take a scale, and a bias."""
        tail = self._rescaling_of(node)
        self._spoken_for.update(tail)
        result = (tail or [node])[-1].outputs[0]
        if not (node.op_type in _TAKE_NO_BIAS and is_any_layer(twin) and input_at(twin, 2)):
            return result
        while (reader := sole_consumer(result)) and reader.op_type in _QDQ_OPS:
            result = reader.outputs[0]
        if reader is None or family_of(reader) != "Add":
            return None
        self._spoken_for.add(reader)
        return reader.outputs[0]

    @staticmethod
    def _rescaling_of(node: ir.Node) -> list[ir.Node]:
        """Return the Cast and the Mul that turn the sums of an integer kernel into floats."""
        if is_op(node, "ConvInteger", "MatMulInteger"):
            cast = sole_consumer(node.outputs[0])
            if is_op(cast, "Cast") and is_op(scaling := sole_consumer(cast.outputs[0]), "Mul"):
                return [cast, scaling]
        return []


def _reads_alike(node: ir.Node, other: ir.Node) -> bool:
    """A smoothing factor is not the original's product of two computed tensors."""
    first, second = (sum(not is_fixed(value) for value in inputs_of(n)) for n in (node, other))
    return first == second
