"""Which nodes and tensors of a converted model stand for the original's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.analysis.comparison.alignment import Alignment
from onnxq.analysis.comparison.views import View, behind_activation
from onnxq.analysis.kernels import expose_floats
from onnxq.passes.core.graph import is_op, name_of, nodes_by_name, operand, values_by_name
from onnxq.passes.core.metadata import Record
from onnxq.runtime.named import Named

_UNROUNDED = "/unrounded"


@dataclass(frozen=True)
class Pairing:
    nodes: dict[str, ir.Node]
    """The converted model's nodes, by the original's names."""
    tensors: dict[ir.Value, str]
    """The original's name for each converted tensor that has one."""
    known: Mapping[str, ir.Value]
    """The original's tensors."""
    is_ours: bool
    requantized: Collection[str] = ()
    """The tensors that onnxq has an integer kernel make."""

    def name_before_quantizing(self, value: ir.Value) -> str | None:
        """Like `tensors`, but also for one whose name onnxq handed on to its quantized twin."""
        name = name_of(value).removesuffix(_UNROUNDED)
        return self.tensors.get(value, name if name in self.known else None)

    def view_of(self, name: str) -> View | None:
        """Return how to judge the original's tensor `name`, if not as it is."""
        return behind_activation(self.known[name]) if name in self.requantized else None


def pair(origin: Named, converted: ir.Model, record: Record | None) -> Pairing:
    """onnxq's own files pair by name. Another tool's also pair by structure, and gain nodes."""
    known = values_by_name(origin.model)
    if not record:
        expose_floats(converted)
    tensors = {value: name for name, value in values_by_name(converted).items() if name in known}
    if record:
        nodes = nodes_by_name(converted)
        nodes |= {name: nodes[x] for name, x in record.lowered.fused.items() if x in nodes}
        sources = (name_of(operand(n, 0)) for n in nodes.values() if is_op(n, "QuantizeLinear"))
        requantized = {x.removesuffix(_UNROUNDED) for x in sources if x.endswith(_UNROUNDED)}
        return Pairing(nodes, _half_outputs(tensors) | tensors, known, True, requantized)
    alignment = Alignment(origin, converted, {v: known[name] for v, name in tensors.items()})
    nodes = {name_of(twin): node for twin, node in alignment.nodes.items()}
    return Pairing(nodes, alignment.tensors() | tensors, known, is_ours=False)


def _half_outputs(tensors: Mapping[ir.Value, str]) -> dict[ir.Value, str]:
    """A half that a graph returns leaves its name to the Cast that widens it."""
    return {
        operand(maker, 0): name
        for value, name in tensors.items()
        if value.is_graph_output() and is_op(maker := value.producer(), "Cast")
    }
