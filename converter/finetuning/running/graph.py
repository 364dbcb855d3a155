"""A graph as a list of PyTorch kernels."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
import torch

from onnxq.finetuning.running.control_flow import CONTROL_FLOW
from onnxq.finetuning.running.kernels import kernel_for, untrainable
from onnxq.finetuning.running.library import Kernel, Tensor
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import is_op, reads_of

Apply = Callable[[ir.Node, Kernel, list[Tensor]], list[Tensor]]
"""Runs one node's kernel on its operands. This is where a caller puts fake quantization in."""


class TorchGraph:
    """Making one refuses the operators that cannot be trained."""

    def __init__(self, graph: ir.Graph, opset: int, device: torch.device) -> None:
        self._graph = graph
        self._kernels: dict[ir.Node, Kernel] = {}
        self._bodies: dict[ir.Node, dict[str, TorchGraph]] = {}
        for node in graph:
            if is_op(node, *CONTROL_FLOW):
                graphs = (a for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
                bodies = {a.name: TorchGraph(a.as_graph(), opset, device) for a in graphs}
                self._bodies[node] = bodies
            else:
                self._kernels[node] = kernel_for(node, opset, device)
        last_reader = {value: node for node in graph for value in reads_of(node)}
        self._spent: dict[ir.Node, list[ir.Value]] = {node: [] for node in graph}
        for value, node in last_reader.items():
            if value not in graph.outputs:
                self._spent[node].append(value)

    def run(
        self, outer: Mapping[ir.Value, Tensor], apply: Apply, inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the outputs. `outer` holds the constants, and the values of enclosing graphs."""
        own = dict(zip(self._graph.inputs, inputs, strict=True))
        known: Any = ChainMap(own, outer)  # type: ignore[arg-type]
        for node, spent in self._spent.items():
            operands = [None if value is None else known[value] for value in node.inputs]
            try:
                results = apply(node, self._kernel(node, known, apply), operands)
            except (OnnxqError, MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:  # torch's exceptions share no other base.
                gist = " ".join(str(error).split())[:300]
                raise untrainable(node, f"PyTorch could not run it ({gist})") from error
            own.update(zip(node.outputs, results, strict=False))
            for value in spent:
                own.pop(value, None)
        return [known[value] for value in self._graph.outputs]

    def _kernel(self, node: ir.Node, known: Mapping[ir.Value, Tensor], apply: Apply) -> Kernel:
        if node in self._kernels:
            return self._kernels[node]
        bodies = {name: partial(b.run, known, apply) for name, b in self._bodies[node].items()}
        return partial(CONTROL_FLOW[node.op_type], node, bodies)
