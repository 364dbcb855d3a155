"""The error of every tensor, for `--all`."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from onnxq.analysis.comparison.matching import match_tensor
from onnxq.analysis.comparison.pairing import Pairing
from onnxq.analysis.comparison.probes import Probe, ProbeRunner
from onnxq.analysis.comparison.views import as_they_count, softmax_axis
from onnxq.passes.core.graph import is_constant, name_of
from onnxq.runtime.named import Named
from onnxq.tasks.metrics import Error


@dataclass(frozen=True)
class TensorError:
    name: str
    node: str
    """The original's node that makes it. `alias` and `op` are that node's."""
    alias: str
    op: str
    cumulative: Error | None
    isolated: Error | None


class TensorComparer:
    """Covers each tensor that a node of the original makes."""

    def __init__(self, origin: Named, pairing: Pairing, runner: ProbeRunner) -> None:
        self._aliases = origin.aliases
        self._makers = {
            name_of(value): node
            for node in origin.model.graph.all_nodes()
            for value in node.outputs
            if value.name and isinstance(value.type, ir.TensorType | None)
        }
        twins = {name: value for value, name in pairing.tensors.items() if not is_constant(value)}
        self.probes: dict[str, Probe] = {
            name: runner.probe(
                match_tensor(twins[name], pairing),
                pairing.view_of(name)
                or partial(as_they_count, axis=softmax_axis(pairing.known[name])),
            )
            for name in self._makers
            if name in twins
        }
        self.unmatched = [name for name in self._makers if name not in self.probes]

    def describe(self) -> list[TensorError]:
        return [
            TensorError(
                name=name,
                node=(node := name_of(self._makers[name])),
                alias=self._aliases.get(node, node),
                op=self._makers[name].op_type,
                cumulative=probe.cumulative.result_if_any(),
                isolated=probe.isolated.result_if_any(),
            )
            for name, probe in self.probes.items()
        ]
