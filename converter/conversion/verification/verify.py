"""The evidence that a converted model loads, answers like the original and is worth having."""

import time
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir

from onnxq.analysis.scoring import OutputErrors, Reference
from onnxq.conversion.verification.fusion import unfused_layers
from onnxq.conversion.verification.rules import check_rules
from onnxq.data.batches import Batch
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.protos import flaw_of
from onnxq.runtime.providers import CPU
from onnxq.runtime.session import Runtime, Session, is_large
from onnxq.runtime.support import computes_in
from onnxq.runtime.timing import latency_ms
from onnxq.targets.target import TARGETS

LABEL = "the converted model"
_TIMED_RUNS = 40
_TIMING_BUDGET_S = 1.0


@dataclass(frozen=True)
class Verdict:
    outputs: OutputErrors
    latency_ms: float | None
    original_latency_ms: float | None
    unfused: list[str]


@dataclass(frozen=True)
class Verifier:
    original: ir.Model
    label: str
    reference: Reference
    runtime: Runtime

    @classmethod
    def of(cls, original: ir.Model, label: str, batches: Spool[Batch], runtime: Runtime) -> Self:
        return cls(original, label, Reference(runtime.open(original, label), batches), runtime)

    def on(self, batches: Spool[Batch]) -> Self:
        """Return a verifier against the same original, on other samples."""
        return self.of(self.original, self.label, batches, self.runtime)

    def check_outputs(self, model: ir.Model) -> OutputErrors:
        """Raise unless `model` is valid and runs. Return the error of its outputs.

        The CPU runs most float16 nodes in float32 without rounding between them, which hides the
        overflow that a GPU would show. Such a model is also run as written, and the worse counts.
        """
        self._check_validity(model)
        try:
            results = [self.reference.measure(self.runtime.open(model, LABEL))]
            if computes_in(model, ir.DataType.FLOAT16):
                results.append(self.reference.measure(self.runtime.open_as_written(model, LABEL)))
        except OnnxqError as error:
            raise VerificationError(
                f"{error} Nothing was written. Leave the node out with --skip or --skip-op."
            ) from error
        return min(results, key=lambda result: (not result.non_finite, result.worst.rank))

    def conclude(self, model: ir.Model, plan: Plan, outputs: OutputErrors) -> Verdict:
        """Add the speed of `model` to what is known of its outputs."""
        target, is_on_cpu = TARGETS[plan.target], self.runtime.provider == CPU
        if not target.is_onnx_runtime:
            check_rules(self.original, self.label, model, target)
        if is_on_cpu and not target.is_onnx_runtime:
            # The speed of a file that is laid out for another runtime says nothing about it there.
            return Verdict(outputs, None, None, [])
        unfused = []
        if is_on_cpu and any(layer.precision == "int8" for layer in plan.layers.values()):
            unfused = unfused_layers(self.runtime.optimized_graph(model, LABEL), plan)
        is_emulated = computes_in(model, ir.DataType.BFLOAT16)
        if is_emulated or is_large(self.original):  # Timing needs both loaded at once.
            return Verdict(outputs, None, None, unfused)
        sessions = [self.runtime.open(model, LABEL), self.runtime.open(self.original, self.label)]
        converted_ms, original_ms = self._time(sessions)
        return Verdict(outputs, converted_ms, original_ms, unfused)

    def _time(self, sessions: list[Session]) -> list[float]:
        feed = self.reference.batches[0].feed
        start = time.perf_counter()
        sessions[-1].run(feed)
        budget_s = min(_TIMED_RUNS * (time.perf_counter() - start), _TIMING_BUDGET_S)
        return latency_ms(sessions, feed, budget_s)

    def _check_validity(self, model: ir.Model) -> None:
        # A flaw that the original has too is not the conversion's, and the runtime accepts it.
        if (flaw := flaw_of(model)) and not flaw_of(self.original):
            raise VerificationError(
                f"The converted model is not valid ONNX, so nothing was written: {flaw} "
                "Leave the node out with --skip or --skip-op."
            )
