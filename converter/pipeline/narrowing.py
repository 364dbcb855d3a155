"""The stages between a prepared float model and a narrow one."""

import onnx_ir as ir

from onnxq.comparison.layers import LayerComparer, LayerError, worst_first
from onnxq.conditioning.condition import condition
from onnxq.data.split import Samples
from onnxq.fitting.activations import fit_activations
from onnxq.fitting.weights import fit_weights
from onnxq.observation.observe import Observer, Statistics
from onnxq.observation.watch_list import watch_activations, watch_layer_inputs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.metadata import Rescaling
from onnxq.planning.activations import plan_activations
from onnxq.planning.biases import plan_bias_shaping
from onnxq.planning.halves import plan_halves
from onnxq.planning.hazards import ranges_to_watch
from onnxq.planning.layers import KEPT_REASON, plan_layers, widen
from onnxq.planning.options import Options
from onnxq.planning.selection import excluded_nodes
from onnxq.preparation.prepare import Named, prepare
from onnxq.rewriting.rewrite import rewrite
from onnxq.runtime.session import Runtime
from onnxq.spool import Spool

_RANKING_SAMPLES = 16


class Narrowing:
    """One model on its way through the stages. `plan` describes the latest model returned."""

    def __init__(
        self, original: Named, label: str, options: Options, samples: Samples, runtime: Runtime
    ) -> None:
        self._original, self._options = original, options
        self._samples, self._runtime = samples, runtime
        self._observer = Observer(runtime, label, masks_padding="padding_mask" in options.steps)
        self._excluded = excluded_nodes(original, options)
        prepared = prepare(original, options.opset, runtime, label)
        self._model = prepared.model
        self._statistics = Statistics()
        self.plan = plan_layers(prepared, options, self._excluded)
        self.rescalings: list[Rescaling] = []

    def run(self) -> ir.Model:
        model, plan, options = self._model, self.plan, self._options
        plan_activations(model, plan, options, self._excluded)
        if options.is_integer and options.has_data:
            batches = self._samples.calibration
            self.rescalings = condition(
                model, plan, options, self._excluded, self._observer, batches
            )
        elif options.is_integer:
            self._require_no_calibration()
        self._observe()
        self._settle_plan()
        self._fitted = fit_weights(model, plan, options, self._statistics)
        narrow = self._rewrite()
        return self._keep_worst_in_fp16(narrow) if options.keep_fp16 else narrow

    def with_only_layers_halved(self) -> ir.Model:
        """Return the model again, with everything between the layers back in float32."""
        self._settle_plan(layers_only=True)
        return self._rewrite()

    def worst_layers(self, narrow: ir.Model) -> list[LayerError]:
        """Rank the layers of `narrow` by the error that each makes alone."""
        comparer = LayerComparer(self._original, narrow, self.rescalings, self._runtime)
        batches = Spool(self._samples.calibration.spread(_RANKING_SAMPLES))
        return worst_first(comparer.measure(batches, cumulative=False))

    def _require_no_calibration(self) -> None:
        if any(not rounding.is_dynamic for rounding in self.plan.activations.values()):
            raise OnnxqError(
                "int8 needs data to measure the range of each activation. Pass --data with about "
                "128 typical inputs: a folder of images, a file,label table, a pickle, an .npz or "
                "an .npy. With no data, use --precision int8_weight or fp16."
            )

    def _observe(self) -> None:
        statistics, batches = self._statistics, self._samples.calibration
        if self._options.half_type == "fp16":
            statistics.ranges = ranges_to_watch(self._model)
        if self._options.has_data:
            watch_activations(statistics, self.plan)
            steps = self._options.steps
            if steps & {"gptq", "bias_correction"}:
                watch_layer_inputs(
                    statistics, self._model, self.plan, len(batches), correlations="gptq" in steps
                )
        self._observer.observe(self._model, batches, statistics, "Calibrating")

    def _settle_plan(self, layers_only: bool = False) -> None:
        model, plan, options, seen = self._model, self.plan, self._options, self._statistics
        ranges = seen.token_ranges if options.has_data else None
        plan_activations(model, plan, options, self._excluded, ranges)
        plan_halves(model, plan, options, self._excluded, seen.ranges, layers_only=layers_only)
        fit_activations(model, plan, options, seen)
        if "bias_shaping" in options.steps:
            plan_bias_shaping(model, plan)

    def _rewrite(self) -> ir.Model:
        plan, fitted = self.plan, self._fitted.for_plan(self.plan)
        rounded = [name for name, layer in plan.layers.items() if layer.rounds_inputs]
        steps = {
            "gptq": list(fitted.rounded_by_gptq),
            "bias_correction": list(fitted.bias_shifts),
            "padding_mask": rounded if self._statistics.skipped_padding else [],
        }
        for step, layers in steps.items():
            plan.steps.pop(step, None)
            plan.record_step(step, layers)
        if fitted.weights or rounded:
            plan.loss = self._options.loss
        return rewrite(self._model, plan, fitted)

    def _keep_worst_in_fp16(self, narrow: ir.Model) -> ir.Model:
        entries = [self.plan.layers.get(layer.name) for layer in self.worst_layers(narrow)]
        rounded = [e for e in entries if e and (e.weight_format or e.rounds_inputs)]
        for entry in rounded[: self._options.keep_fp16]:
            widen(entry, "fp16", KEPT_REASON)
        self._settle_plan()
        return self._rewrite()
