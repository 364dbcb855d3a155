"""The error of each layer: cumulative from the model's input, and isolated."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.analysis.comparison.matching import match_layer
from onnxq.analysis.comparison.pairing import pair
from onnxq.analysis.comparison.probes import Probe, ProbeRunner
from onnxq.analysis.precisions import precision_of
from onnxq.data.batches import Batch
from onnxq.io.spool import Spool
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.metadata import Record
from onnxq.runtime.named import Named
from onnxq.runtime.session import Runtime
from onnxq.tasks.metrics import Error


@dataclass(frozen=True)
class LayerError:
    """`cumulative` and `isolated` are None where the samples never reach the layer."""

    name: str
    alias: str
    op: str
    precision: str
    cumulative: Error | None
    isolated: Error | None
    fused: Error | None = None
    """`isolated` on the runtime's fused kernels. Measured only where fusion harms the outputs."""

    @property
    def worst_isolated(self) -> Error | None:
        """The worse of `isolated` and `fused`."""
        errors = filter(None, (self.isolated, self.fused))
        return min(errors, key=lambda error: error.rank, default=None)


def worst_first(layers: Iterable[LayerError]) -> list[LayerError]:
    """Return the layers that have an isolated error, the largest first."""
    ranked = [(layer.worst_isolated.rank, layer) for layer in layers if layer.worst_isolated]
    return [layer for rank, layer in sorted(ranked, key=lambda pair: pair[0]) if rank < np.inf]


class LayerComparer:
    """`record` is None for another tool's model, to which the comparer may add nodes."""

    def __init__(
        self,
        origin: Named,
        converted: ir.Model,
        record: Record | None,
        runtime: Runtime,
    ) -> None:
        self._aliases, self._layers = origin.aliases, layers_of(origin.model)
        self.pairing = pair(origin, converted, record)
        self.runner = ProbeRunner(origin.model, converted, record, runtime)
        self.matches = {
            name: match
            for name in self._layers
            if (node := self.pairing.nodes.get(name)) and (match := match_layer(node, self.pairing))
        }
        self.unmatched = [name for name in self._layers if name not in self.matches]

    def measure(self, batches: Spool[Batch], *, cumulative: bool = True) -> list[LayerError]:
        probes = self.probes()
        listed = list(probes.values())
        self.runner.run(batches, listed, listed if cumulative else [])
        return self.describe(probes, {})

    def probes(self, *, is_fused: bool = False) -> dict[str, Probe]:
        return {
            name: self.runner.probe(match, self.pairing.view_of(match.end_name), is_fused=is_fused)
            for name, match in self.matches.items()
        }

    def describe(self, probes: Mapping[str, Probe], fused: Mapping[str, Probe]) -> list[LayerError]:
        return [
            LayerError(
                name=name,
                alias=self._aliases.get(name, name),
                op=self._layers[name].node.op_type,
                precision=precision_of(self.pairing.nodes[name]),
                cumulative=probe.cumulative.result_if_any(),
                isolated=probe.isolated.result_if_any(),
                fused=fused[name].isolated.result_if_any() if fused else None,
            )
            for name, probe in probes.items()
        ]
