"""Functions of one tensor that are decomposed into several nodes, such as SiLU or Gelu."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import Array, inputs_of, is_float32, is_op, scalar_of

_MOST_NODES = 12
# NumPy has no erf. This table is within 3e-7 of it.
_ERF_POINTS = np.linspace(-6, 6, 2**13 + 1)
_ERF = np.array([*map(math.erf, _ERF_POINTS)])


def _hard_sigmoid(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


# Each takes the node's inputs, and its attributes by name.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Clip": lambda x, min=-np.inf, max=np.inf: np.clip(x, min, max),
    "Div": np.divide,
    "Erf": lambda x: np.interp(x, _ERF_POINTS, _ERF),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Mul": np.multiply,
    "Pow": np.power,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}


@dataclass(frozen=True)
class Pointwise:
    """The nodes that read nothing but `source`, single numbers and each other."""

    source: ir.Value
    nodes: list[ir.Node]

    @classmethod
    def after(cls, source: ir.Value) -> "Pointwise":
        known, nodes = [source], list[ir.Node]()
        for value in known:
            for node in value.consumers():
                is_new = node not in nodes and len(nodes) < _MOST_NODES
                if is_new and node.graph is source.graph and _reads_only(node, known):
                    nodes.append(node)
                    known.append(node.outputs[0])
        return cls(source, nodes)

    @property
    def exits(self) -> list[ir.Value]:
        """The tensors that other nodes read, or the caller. The source may be among them."""
        return [
            value
            for value in (self.source, *(node.outputs[0] for node in self.nodes))
            if value.is_graph_output()
            or any(x not in self.nodes and not is_op(x, "Shape") for x in value.consumers())
        ]

    def evaluate(self, points: Array) -> dict[ir.Value, Array]:
        """Return what each tensor holds where the source holds `points`."""
        known = {self.source: points}
        for node in self.nodes:
            operands = [known.get(v, scalar_of(v)) if v else None for v in node.inputs]
            attributes = {name: given.value for name, given in node.attributes.items()}
            with np.errstate(all="ignore"):
                known[node.outputs[0]] = _FUNCTIONS[node.op_type](*operands, **attributes)
        return known


def number_of(value: ir.Value | None, beside: ir.Value) -> float | None:
    """Return the number in a constant of one element, if it would give `beside` no more axes."""
    axes = len(value.shape or ()) if value else 0
    return scalar_of(value) if axes <= len(beside.shape or ()) else None


def _reads_only(node: ir.Node, known: list[ir.Value]) -> bool:
    return (
        is_op(node, *_FUNCTIONS)
        and is_float32(node.outputs[0])
        and all(v in known or number_of(v, known[0]) is not None for v in inputs_of(node))
    )
