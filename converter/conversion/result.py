"""What `onnxq.convert` returns: the model, the plan behind it and the evidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import InitVar, asdict, dataclass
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
from onnxq.generation.graphs import prefixed
from onnxq.io.atomic import check_output, check_unnamed, keep_private
from onnxq.io.fingerprints import Unchanged
from onnxq.io.identity import resolved
from onnxq.io.ledger import current_ledger, keeping_ledger
from onnxq.io.load import LoadedModel
from onnxq.io.marks import is_converted
from onnxq.io.remote.urls import Location, Name, beside, located, shown
from onnxq.io.save import needs_data_file, save_model, saved_size, whole_proto, write_model
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.passes.core.graph import opset_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.protos import stored_bytes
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
            provider=provider,
        )


@dataclass(frozen=True)
class BudgetOutcome:
    """What a budget asked for, and what it took."""

    min_sqnr: float | None
    min_agreement: float | None
    max_drop: float | None
    drop: float | None
    widened: list[str]
    """Aliases of layers and names of embedding look-ups, the most useful first."""
    attempts: int


@dataclass(frozen=True)
class Attempt:
    """One candidate of `--precision auto`, as the samples of its search saw it."""

    name: str
    verdict: str | None
    finding: str
    size_bytes: int
    latency_ms: float | None = None
    chosen_as: str = ""
    """Why it won, if it did."""


class BrokenError(VerificationError):
    """A broken result was saved under another name, which is `output`."""

    def __init__(self, message: str, output: Name) -> None:
        super().__init__(message)
        self.output = output


@dataclass(eq=False, repr=False)
class Conversion:
    """A converted model that passed verification. Nothing is written until `save`."""

    source: InitVar[LoadedModel]
    source_data: Unchanged
    graph: ir.Model
    plan: Plan
    evidence: Evidence
    warnings: list[str]
    wide_weights: Sequence[WideWeights]
    float_islands: Sequence[FloatIsland]
    is_broken: bool
    force: bool
    budget: BudgetOutcome | None = None
    candidates: Sequence[Attempt] = ()
    max_size: int | None = None

    def __post_init__(self, source: LoadedModel) -> None:
        self.opset, self.oldest_onnxruntime = opset_of(self.graph), oldest_runtime(self.graph)
        self.plans = {"": self.plan}
        """By what the names of a graph's layers start with, such as `encoder_model:`."""
        self.original_size_bytes, self._is_external = source.size_bytes, source.has_external_data
        self._ledger, self._originals = current_ledger(), [*map(resolved, source.files)]

    @cached_property
    def model(self) -> onnx.ModelProto:
        """A copy: `save` does not write changes made to it."""
        with self.source_data:
            return whole_proto(self.graph)

    @cached_property
    def size_bytes(self) -> int:
        """Estimated to within a few bytes for each weight, and exact once saved as one file."""
        return saved_size(self.graph, external=self._is_external)

    @property
    def needs_data_file(self) -> bool:
        return needs_data_file(self.graph, self._is_external)

    def save(self, path: Name, *, force: bool = False) -> None:
        """Write the model, whole or not at all. Its weights go beside it if the original's did.

        Without `force`, here or in `convert`, a broken model goes to NAME.broken.onnx, and
        `OnnxqError` is raised.
        """
        force = force or self.force
        with keeping_ledger(self._ledger):
            if force or not self.is_broken:
                return self._write(path, force)
            refusal = (
                f"The model is broken: {self.evidence.finding}. {shown(path)} was not written."
            )
            try:
                check_unnamed(aside := self._broken_name(path), is_converted, "Move it.")
                self._write(aside, force=False)
            except OnnxqError as error:
                raise VerificationError(f"{refusal} Nor could it be set aside: {error}") from error
        raise BrokenError(
            f"{refusal} The result is in {shown(aside)}, where `onnxq compare` shows what was "
            "lost. Pass --force to take it as it is.",
            aside,
        )

    def _broken_name(self, path: Name) -> Location:
        return broken_name(path, ".onnx")

    def _write(self, path: Name, force: bool) -> None:
        check_output(path)
        written = save_model(
            self.graph,
            path,
            external=self._is_external,
            source=self.source_data,
            originals=self._originals,
        )
        if written >= stored_bytes(self.graph):
            self.size_bytes = written

    def write(self, path: Path, data: Path | None) -> None:
        """Write the model as a part of a folder."""
        with self.source_data:
            self.size_bytes = write_model(self.graph, path, data)
        for file in filter(None, (path, data)):
            keep_private(file, self._originals)

    def to_dict(self) -> dict[str, Any]:
        """Return what `onnxq convert --json` prints."""
        plans, steps = self.plans.items(), defaultdict[str, list[str]](list)
        layers = [prefixed(x, prefix) for prefix, plan in plans for x in plan.layers.values()]
        for prefix, plan in plans:
            for step, names in plan.steps.items():
                steps[step] += (prefix + name for name in names)
        fields = ("name", "alias", "op", "precision", "reason")
        return {
            "precision": self.plan.precision,
            "cpu": self.plan.settings.get("cpu"),
            "loss": self.plan.loss,
            "size_bytes": self.size_bytes,
            "original_size_bytes": self.original_size_bytes,
            **asdict(self.evidence),
            "layer_counts": dict(Counter(layer.precision for layer in layers)),
            "layers": [{field: getattr(layer, field) for field in fields} for layer in layers],
            "float32_nodes": {
                p + name: why for p, plan in plans for name, why in plan.float32.items()
            },
            "other_weights": {
                p + name: x.precision for p, plan in plans for name, x in plan.other_weights.items()
            },
            "wide_weights": [asdict(group) for group in self.wide_weights],
            "float_islands": [asdict(island) for island in self.float_islands],
            "opset": self.opset,
            "oldest_onnxruntime": self.oldest_onnxruntime,
            "steps": dict(steps),
            "budget": self.budget and asdict(self.budget),
            "candidates": [*map(asdict, self.candidates)],
            "warnings": self.warnings,
        }


def broken_name(name: Name, suffix: str) -> Location:
    """Return NAME.broken.onnx for NAME.onnx."""
    stem = located(name).name
    stem = stem[: -len(suffix)] if stem.lower().endswith(suffix) else stem
    return beside(name, f"{stem}.broken{suffix}")
