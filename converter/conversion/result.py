"""What `onnxq.convert` returns: the model, the plan behind it and the evidence."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnxq.analysis.figures import Figures
from onnxq.analysis.score import Score
from onnxq.conversion.accounting import WideWeights
from onnxq.conversion.islands import FloatIsland
from onnxq.conversion.verification.verify import Speed
from onnxq.data.split import Origin
from onnxq.io.atomic import check_output
from onnxq.io.fingerprints import Unchanged
from onnxq.io.identity import FileSet
from onnxq.io.load import LoadedModel
from onnxq.io.save import save_model, saved_size, whole_proto, write_model
from onnxq.passes.core.graph import opset_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.protos import stored_bytes
from onnxq.runtime.providers import short_name
from onnxq.runtime.versions import oldest_runtime
from onnxq.tasks.metrics import listed


@dataclass(frozen=True)
class Evidence(Figures):
    """What was measured on the converted model."""

    outputs: list[dict[str, Any]]
    samples: int
    verified_on: Origin
    latency_ms: float | None
    original_latency_ms: float | None
    unfused: list[str]
    provider: str = "CPU"
    """What ran the models."""
    prompt_tokens_per_second: float | None = None
    decode_tokens_per_second: float | None = None

    @classmethod
    def of(cls, score: Score, speed: Speed, verified_on: Origin, provider: str) -> "Evidence":
        return cls(
            **score.figures(),
            **asdict(speed),
            outputs=listed(score.outputs),
            samples=score.samples,
            verified_on=verified_on,
            provider=short_name(provider),
        )


@dataclass(frozen=True)
class BudgetOutcome:
    """What a budget asked for, and what it took."""

    min_sqnr: float | None
    min_agreement: float | None
    max_drop: float | None
    drop: float | None
    widened: list[str]
    """Aliases of layers and names of embedding look-ups, the best buy first."""
    attempts: int


class Conversion:
    """A converted model that passed verification. Nothing is written until `save`."""

    def __init__(
        self,
        source: LoadedModel,
        inputs: FileSet,
        source_data: Unchanged,
        model: ir.Model,
        plan: Plan,
        evidence: Evidence,
        warnings: list[str],
        budget: BudgetOutcome | None = None,
        wide_weights: Sequence[WideWeights] = (),
        float_islands: Sequence[FloatIsland] = (),
    ) -> None:
        self.float_islands = float_islands
        self.wide_weights, self.opset = wide_weights, opset_of(model)
        self.oldest_onnxruntime = oldest_runtime(model)
        self.plan, self.evidence, self.warnings, self.budget = plan, evidence, warnings, budget
        self.original_size_bytes = source.size_bytes
        self.graph, self._is_external = model, source.has_external_data
        self._inputs, self.source_data = inputs, source_data

    @cached_property
    def model(self) -> onnx.ModelProto:
        """A copy: `save` does not write changes made to it."""
        with self.source_data:
            return whole_proto(self.graph)

    @cached_property
    def size_bytes(self) -> int:
        """Estimated to within a few bytes for each weight, and exact once saved as one file."""
        return saved_size(self.graph, external=self._is_external)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all. Its weights go beside it if the original's did."""
        check_output(path, self._inputs)
        written = save_model(
            self.graph,
            path,
            external=self._is_external,
            inputs=self._inputs,
            source=self.source_data,
        )
        if written >= stored_bytes(self.graph):
            self.size_bytes = written

    def write(self, path: Path, data_name: str) -> None:
        """Write the model as a part of a folder."""
        with self.source_data:
            self.size_bytes = write_model(self.graph, path, data_name, external=self._is_external)

    def to_dict(self) -> dict[str, Any]:
        """Return what `onnxq convert --json` prints."""
        layers = self.plan.layers.values()
        fields = ("name", "alias", "op", "precision", "reason")
        return {
            "precision": self.plan.precision,
            "loss": self.plan.loss,
            "size_bytes": self.size_bytes,
            "original_size_bytes": self.original_size_bytes,
            **asdict(self.evidence),
            "layer_counts": dict(Counter(layer.precision for layer in layers)),
            "layers": [{field: getattr(layer, field) for field in fields} for layer in layers],
            "float32_nodes": self.plan.float32,
            "other_weights": {
                name: x.precision for name, x in (self.plan.other_weights or {}).items()
            },
            "wide_weights": [asdict(group) for group in self.wide_weights],
            "float_islands": [asdict(island) for island in self.float_islands],
            "opset": self.opset,
            "oldest_onnxruntime": self.oldest_onnxruntime,
            "steps": self.plan.steps,
            "budget": self.budget and asdict(self.budget),
            "warnings": self.warnings,
        }
