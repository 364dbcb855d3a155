"""Everything that is measured on a pair of models."""

from collections.abc import Iterator
from itertools import chain

from onnxq.analysis.comparison.layers import LayerComparer, LayerError
from onnxq.analysis.comparison.quantizers import Quantizer, Quantizers
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.comparison.suspects import (
    MOST_SUSPECTS,
    TELLING_DB,
    Suspect,
    is_harmed_by_fusion,
    layer_cause,
    quantization_cause,
)
from onnxq.analysis.comparison.tensors import TensorComparer, TensorError
from onnxq.analysis.kernels import is_any_layer, operands_of
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.data.batches import Batch
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import is_layer
from onnxq.passes.core.metadata import read_record
from onnxq.runtime.exposed import with_layers_of
from onnxq.runtime.named import named_copy
from onnxq.tasks.metrics import Error

# Above this an output is sound, whatever fusion does to it.
_SOUND_DB = 40.0
# Above this an error is float32's own.
_BLAMELESS_DB = 100.0


class ModelComparer:
    """Measures as it is made. `result` has the figures, and the rest is what a report draws."""

    def __init__(
        self,
        scorer: Scorer,
        converted: LoadedModel,
        score: Score,
        batches: Spool[Batch],
        *,
        all_tensors: bool = False,
    ) -> None:
        """`score` is what `scorer` gave the model. Layers are measured on `batches`."""
        original, runtime = scorer.original, scorer.runtime
        self.original, self.converted, self.batches = original, converted, batches
        self.scorer, self.score = scorer, score
        unfused_outputs = self._better_without_fusion(scorer)
        self.record = read_record(converted.model, converted.label)
        self.origin = named_copy(original.model, original.label)
        if self.record:
            self.origin = with_layers_of(self.origin, self.record.precision)
        model = named_copy(converted.model, converted.label).model
        self.layers = comparer = LayerComparer(self.origin, model, self.record, runtime)
        matched = dict.fromkeys(comparer.pairing.nodes[name] for name in comparer.matches)
        self.quantizers = Quantizers(model, comparer.pairing, matched)
        every = all_tensors and TensorComparer(self.origin, comparer.pairing, comparer.runner)

        probes = comparer.probes()
        fused = comparer.probes(is_fused=True) if unfused_outputs else {}
        followed = [*probes.values(), *(every.probes.values() if every else ())]
        comparer.runner.run(batches, [*followed, *fused.values(), *self.quantizers], followed)

        layers, tensors = comparer.describe(probes, fused), every.describe() if every else []
        strangers = [n for n in model.graph.all_nodes() if is_any_layer(n) and n not in matched]
        self.result = Comparison(
            layers=layers,
            outputs=score.outputs,
            **score.figures(),
            unmatched=comparer.unmatched,
            samples=score.samples,
            synthetic=scorer.rubric.is_synthetic,
            suspects=self._suspects(layers, tensors),
            roundings=list(filter(None, (quantizer.result() for quantizer in self.quantizers))),
            tensors=tensors,
            unmatched_tensors=every.unmatched if every else [],
            unmatched_outputs=score.missing,
            unmatched_converted=[*map(name_of, strangers), *self.quantizers.untraced],
            unfused_outputs=unfused_outputs if any(map(is_harmed_by_fusion, layers)) else {},
        )

    def quantizers_of(self, layer: str) -> list[Quantizer]:
        """Return the quantizers of a layer's inputs, and then those of its result."""
        inputs = map(self.quantizers.of_input, operands_of(self.layers.pairing.nodes[layer]))
        inside = self.quantizers.among(self.layers.matches[layer].nodes)
        return list(dict.fromkeys(filter(None, [*inputs, *inside])))

    def _better_without_fusion(self, scorer: Scorer) -> dict[str, Error]:
        """Return the outputs of the graph as written, if they beat a default session's."""
        # Unfused, every cached step would dequantize every weight.
        if self.score.rank >= _SOUND_DB or not scorer.program.is_alone:
            return {}
        session = scorer.runtime.open_as_written(self.converted.model, self.converted.label)
        unfused = scorer.score_in(session)
        return unfused.outputs if unfused.rank > self.score.rank + TELLING_DB else {}

    def _suspects(self, layers: list[LayerError], tensors: list[TensorError]) -> list[Suspect]:
        found = chain(self._layer_suspects(layers), self._other_suspects(tensors))
        by_tensor: dict[str, Suspect] = {}
        for suspect in sorted(found, key=lambda suspect: suspect.sqnr_db):
            if suspect.sqnr_db < _BLAMELESS_DB:
                by_tensor.setdefault(suspect.tensor, suspect)
        return list(by_tensor.values())[:MOST_SUSPECTS]

    def _layer_suspects(self, layers: list[LayerError]) -> Iterator[Suspect]:
        for layer in layers:
            if error := layer.worst_isolated:
                errors = filter(None, (x.result() for x in self.quantizers_of(layer.name)))
                is_kernel = not is_layer(self.layers.pairing.nodes[layer.name])
                cause = layer_cause(layer, list(errors), is_kernel)
                tensor = self.layers.matches[layer.name].end_name
                yield Suspect(tensor, layer.name, layer.alias, True, error.rank, cause)

    def _other_suspects(self, tensors: list[TensorError]) -> Iterator[Suspect]:
        """Yield what no layer answers for. A mask hides its harm from the layer before it."""
        matches, pairing = self.layers.matches, self.layers.pairing
        nodes = [node for match in matches.values() for node in match.nodes]
        counted = set(self.quantizers.among(nodes))
        for quantizer in self.quantizers:
            if (error := quantizer.result()) and (error.holds_mask or quantizer not in counted):
                yield self._suspect(error.name, error.isolated, quantization_cause(error))
        taken = {pairing.tensors.get(value) for node in nodes for value in node.outputs}
        taken |= {quantizer.name for quantizer in self.quantizers}
        for tensor in tensors:
            if tensor.isolated and tensor.name not in taken:
                yield self._suspect(tensor.name, tensor.isolated, f"its {tensor.op} or its inputs")

    def _suspect(self, tensor: str, error: Error, cause: str) -> Suspect:
        maker = self.layers.pairing.known[tensor].producer()
        node = name_of(maker) if maker else None
        return Suspect(tensor, node, self.origin.aliases.get(node or ""), False, error.rank, cause)
