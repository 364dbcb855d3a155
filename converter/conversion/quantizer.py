"""The stages between a prepared float model and a quantized one."""

from collections.abc import Collection, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from onnxq.analysis.comparison.layers import LayerComparer, LayerError, worst_first
from onnxq.conversion.calibration.observe import Observer, Statistics
from onnxq.conversion.calibration.ranges import Range
from onnxq.conversion.calibration.trial import WeightTrial
from onnxq.conversion.calibration.watch_list import (
    watch_activations,
    watch_layer_inputs,
    watch_variances,
)
from onnxq.conversion.conditioning.apply import apply_channel_factors, apply_channel_offsets
from onnxq.conversion.conditioning.centering import choose_channel_offsets
from onnxq.conversion.conditioning.equalization import choose_channel_factors
from onnxq.conversion.fitting.activations import fit_activations
from onnxq.conversion.fitting.other_weights import as_restored, fit_other_weights, narrow_form
from onnxq.conversion.fitting.weights import Fitted, Learned, fit_weights
from onnxq.conversion.planning.activations import plan_activations
from onnxq.conversion.planning.biases import plan_bias_shaping
from onnxq.conversion.planning.blocklist import fp32_blocklist, ranges_to_watch
from onnxq.conversion.planning.costs import CostModel, keep_float_arithmetic
from onnxq.conversion.planning.front_ends import front_end_nodes
from onnxq.conversion.planning.generative import (
    avoid_stored_ranges,
    spare_quiet_tokens,
    watch_tokens,
)
from onnxq.conversion.planning.half_precision import half_kernels, plan_half_precision
from onnxq.conversion.planning.layers import SENSITIVE_REASON, plan_layers, raise_layer
from onnxq.conversion.planning.other_weights import plan_other_weights, wide_weights
from onnxq.conversion.planning.revision import attribute_scales, fall_back_parts
from onnxq.conversion.planning.scheme import CONDITIONING_STEPS, WEIGHT_STEPS, Scheme
from onnxq.conversion.planning.selection import excluded_nodes
from onnxq.conversion.planning.signal import offset_nodes, spare_faint_signals
from onnxq.conversion.planning.sizes import Sizes, head_counts
from onnxq.conversion.preparation.prepare import prepare
from onnxq.conversion.replay.replay import Replay
from onnxq.conversion.rewrite import quantizing_passes, rewrite
from onnxq.conversion.verification.ends import check_ends, ranges_of_ends
from onnxq.data.config import DATA_FORMS
from onnxq.data.split import Samples
from onnxq.io.logs import recorded_warnings
from onnxq.passes.condition.set_constants import SetConstants
from onnxq.passes.condition.shift_biases import ShiftBiases
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import all_values, name_of, nodes_by_name
from onnxq.passes.core.metadata import Rescaling, read_record
from onnxq.passes.core.plan import Plan, WeightPlan
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.core.weights import shared_weights
from onnxq.runtime.exposed import with_layers_of
from onnxq.runtime.named import Named
from onnxq.runtime.session import Runtime

_RANKING_SAMPLES, _QUICK_SAMPLES = 16, 32
_CAUTION = "only layers are narrow, since the whole graph proved inaccurate"


@dataclass(frozen=True)
class Quantized:
    """A converted model, and the plan that it carries out."""

    model: ir.Model
    plan: Plan
    blocklist: Mapping[str, str]
    """Why each of these nodes must stay float32, in any revision of the plan."""


class Quantizer:
    """One model on its way through the stages. It is fitted once, and may be revised often."""

    def __init__(
        self,
        original: Named,
        label: str,
        scheme: Scheme,
        samples: Samples,
        runtime: Runtime,
        replay: Replay | None,
    ) -> None:
        self._original, self.scheme, self._replay = original, scheme, replay
        self.samples, self._runtime = samples, runtime
        masks_padding = "padding_mask" in scheme.steps
        self._observer = Observer(runtime, label, masks_padding, samples.feeds)
        self._excluded = excluded_nodes(original, scheme)
        opset = max(scheme.opset, replay.opset if replay else 0)
        scheme.require_opset(opset)
        self._takes_all_weights = scheme.precision.name != "fp32" and not scheme.is_first_release
        precision = scheme.precision if self._takes_all_weights else None
        if precision:
            self._learn_types(original.model)
        with recorded_warnings() as self.warnings:
            self._prepared = prepare(
                original,
                opset,
                runtime,
                label,
                precision=precision,
                max_opset=scheme.max_opset,
                target=scheme.target,
            )
        self._start_from(self._prepared.model)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.float_model, self.samples.feeds[0].feed)

    def run(self) -> Quantized:
        plan, blocklist = self._calibrate()
        plan.other_weights = self._other_weights(plan)
        self._fit(plan)
        if replay := self._replay:
            replay.apply_fallbacks(plan)
            self._settle(plan, blocklist)
            if self.scheme.activation_scale is None:
                replay.scales.require_all(plan, self._statistics.token_ranges)
        return self._rewrite(plan, blocklist)

    def without_conditioning(self) -> "Quantizer":
        """Return one that is yet to run, as with `--no-equalization` and the like."""
        other = copy(self)
        other.scheme, other.warnings = self.scheme.without(CONDITIONING_STEPS), [*self.warnings]
        other._start_from(self._unconditioned.clone())
        return other

    def run_on_activations(self) -> ir.Model:
        """In place of `run`, return a quick model from few samples, whose weights stay float."""
        self.scheme = self.scheme.without(WEIGHT_STEPS)
        self._observer = self._observer.spread(_QUICK_SAMPLES)
        plan, _ = self._calibrate()
        run_passes(self.float_model, *quantizing_passes(plan, Fitted()))
        return self.float_model

    def with_fallback(
        self, quantized: Quantized, names: Collection[str], precision: str, reason: str
    ) -> Quantized:
        """Return the model again, with these layers and embedding tables in a wider precision."""
        plan = deepcopy(quantized.plan)
        fall_back_parts(plan, names, precision, reason)
        return self._revised(plan, quantized.blocklist)

    def with_raised(self, quantized: Quantized, names: Collection[str]) -> Quantized:
        """Return the model again with these 4-bit layers at 8, as they stay in later revisions."""
        plan = deepcopy(quantized.plan)
        for name in names:
            raise_layer(plan.layers[name], SENSITIVE_REASON)
        few = replace(plan, layers={name: plan.layers[name] for name in names})
        self.fitted.replace_layers(
            fit_weights(self.float_model, few, self.scheme, Statistics(), {})
        )
        return self._revised(plan, quantized.blocklist)

    def is_shared(self, weight: ir.Value) -> bool:
        return weight in self._ties

    def with_clipping_cost(self, quantized: Quantized, cost: float) -> Quantized:
        """Return the model again, with its ranges searched anew."""
        plan = replace(deepcopy(quantized.plan), clipping_cost=cost)
        return self._revised(plan, quantized.blocklist)

    def with_nearest_weights(self, quantized: Quantized) -> tuple["Quantizer", Quantized]:
        """Return the model again with weights that no data has shaped, after its quantizer."""
        other, plan = copy(self), deepcopy(quantized.plan)
        other.scheme = self.scheme.without(WEIGHT_STEPS)
        other._fit(plan)
        return other, other._rewrite(plan, quantized.blocklist)

    def with_only_layers_in_half(self, quantized: Quantized) -> Quantized:
        """Return the model again, with everything between the layers back in float32."""
        return self._revised(deepcopy(quantized.plan), self._cautious(quantized))

    def trainable(self, quantized: Quantized) -> tuple[ir.Model, dict[str, FittedWeight]]:
        """Return the float model with its biases corrected, and the rounded weights by layer."""
        fitted, model = self.fitted.for_plan(quantized.plan), self.float_model.clone()
        run_passes(model, ShiftBiases(fitted.bias_shifts), SetConstants(as_restored(model, fitted)))
        return model, fitted.weights

    def trained(self, quantized: Quantized, learned: Learned) -> Quantized:
        """Return the model again, with what was learned from `trainable` in place of the fit."""
        (model, _), plan = self.trainable(quantized), deepcopy(quantized.plan)
        run_passes(model, SetConstants(learned.constants))
        for name, (scale, zero_point) in learned.scales.items():
            plan.activations[name].scale, plan.activations[name].zero_point = scale, zero_point
        fitted = self.fitted.for_plan(plan)
        others = {name: x for name, x in fitted.others.items() if name not in learned.constants}
        converted = rewrite(model, plan, Fitted(learned.weights, others=others), self.rescalings)
        return Quantized(converted, plan, quantized.blocklist)

    def worst_layers(self, converted: ir.Model) -> list[LayerError]:
        """Rank the layers of `converted` by the error that each makes alone."""
        original = with_layers_of(self._original, self.scheme.precision.name)
        comparer = LayerComparer(original, converted, read_record(converted, ""), self._runtime)
        batches = self.samples.feeds.spread(_RANKING_SAMPLES)
        return worst_first(comparer.measure(batches, cumulative=False))

    def _start_from(self, model: ir.Model) -> None:
        self._prepared = Named(model, self._prepared.aliases)
        self.float_model = self._unconditioned = model
        self._ties = {} if self.scheme.is_first_release else shared_weights(model)
        self._statistics = Statistics()
        self.rescalings: list[Rescaling] = []
        self.costs: CostModel | None = None

    def _calibrate(self) -> tuple[Plan, Mapping[str, str]]:
        """Condition the float model. Return a plan with its activations, and the blocklist."""
        model, scheme, replay = self.float_model, self.scheme, self._replay
        with recorded_warnings() as warnings:
            plan = self._draft()
        self.warnings += warnings
        if plan.channel_factors or plan.channel_offsets:
            self._unconditioned = model.clone()
        self.rescalings = apply_channel_factors(model, plan)
        apply_channel_offsets(model, plan)
        if replay:
            replay.scales.check_names(model)
        plan_activations(model, plan, scheme, self._excluded)
        if scheme.dynamic_layers:
            plan.head_counts = head_counts(model, self.samples.feeds[0].feed)
        blocklist = self._observe(plan)
        if not replay:
            spare_quiet_tokens(model, plan, self._statistics)
        self._settle(plan, blocklist)
        is_all_integer = scheme.config.full_integer or scheme.is_integer_only
        may_spare = not (replay or is_all_integer or scheme.is_first_release)
        if may_spare and spare_faint_signals(model, plan, self._statistics):
            self._settle(plan, blocklist)
        return plan, blocklist

    def _draft(self) -> Plan:
        """Return a plan with the layers' formats and the changes to channels."""
        model, scheme, replay = self.float_model, self.scheme, self._replay
        if replay:
            self._excluded = replay.exclusions(self._prepared, self._excluded)
        elif self._takes_all_weights:
            self._excluded = front_end_nodes(model, scheme, self._observer) | self._excluded
        plan = plan_layers(self._prepared, scheme, self._excluded, self._ties)
        between = nodes_by_name(model).keys() - plan.layers.keys()
        plan.skipped = {n: self._excluded[n] for n in sorted(between & self._excluded.keys())}
        if replay:
            replay.shape_draft(plan, model)
            self._learn_types(model)
        elif scheme.is_integer:
            if scheme.minds_tokens:
                avoid_stored_ranges(model, plan, scheme)
            plan_activations(model, plan, scheme, self._excluded)
            if not scheme.has_data:
                _require_no_calibration(plan, scheme)
            if rates := scheme.rates:
                self.costs = keep_float_arithmetic(model, plan, scheme, self.sizes, rates)
                plan_activations(model, plan, scheme, self._excluded)
            if scheme.has_data:
                # Factors would make tied weights differ, and each would then be stored.
                tied = {name_of(node) for value in self._ties for node in value.consumers()}
                # A layer that is only raised still has rounded neighbours, which need the factors.
                kept = tied if scheme.is_integer_only else {*self._excluded, *tied}
                plan.channel_factors = choose_channel_factors(
                    model, plan, scheme, kept, self._observer, self.sizes
                )
        elif scheme.has_data and "centering" in scheme.steps:
            plan.channel_offsets = choose_channel_offsets(model, plan, self._observer)
        return plan

    def _learn_types(self, model: ir.Model) -> None:
        """Only a run shows what a custom or fused operator makes."""
        if untyped := {name_of(v): Range() for v in all_values(model) if v.type is None}:
            self._observer.spread(1).observe(model, Statistics(untyped), "Finding types")

    def _other_weights(self, plan: Plan) -> dict[str, WeightPlan] | None:
        model, scheme = self.float_model, self.scheme
        if not self._takes_all_weights:
            return None
        if scheme.is_integer_only:
            return {}
        if self._replay:
            return self._replay.other_weights(wide_weights(model, plan, scheme))
        trial = WeightTrial(model, self._observer)

        def sqnr_db(precisions: Mapping[ir.Value, str]) -> float:
            items = precisions.items()
            return trial.sqnr_db({name_of(v): narrow_form(v, x, plan, scheme) for v, x in items})

        return plan_other_weights(model, plan, scheme, self._excluded, self._ties, sqnr_db)

    def _fit(self, plan: Plan) -> None:
        model, scheme = self.float_model, self.scheme
        self.fitted = fit_weights(model, plan, scheme, self._statistics, self._ties)
        fit_other_weights(model, plan, scheme, self._ties, self.fitted)

    def _observe(self, plan: Plan) -> Mapping[str, str]:
        """Gather the statistics, and return the blocklist."""
        model, scheme, seen = self.float_model, self.scheme, self._statistics
        if scheme.half_type == "fp16":
            seen.ranges = ranges_to_watch(model)
        elif plan.io_type == "fp16":
            seen.ranges = ranges_of_ends(model)
        if scheme.has_data:
            watch_activations(seen, model, plan)
            if scheme.minds_tokens:
                watch_tokens(seen, plan)
            if scheme.steps.intersection(WEIGHT_STEPS):
                runs, correlations = len(self.samples.feeds), "gptq" in scheme.steps
                watch_layer_inputs(seen, model, plan, runs, correlations=correlations)
        if self._takes_all_weights:
            watch_variances(seen, model, plan)
        # A replay watches what the first run did, since that decides what the runtime fuses.
        self._observer.observe(model, seen, "Calibrating")
        if plan.io_type == "fp16":
            check_ends(model, seen.ranges)
        half = scheme.half_type
        blocklist = fp32_blocklist(model, seen.ranges, FLOAT_TYPES[half]) if half else {}
        if self._replay:
            return self._replay.blocklist(blocklist, plan)
        if half == "fp16":
            blocklist = offset_nodes(model, scheme, seen) | blocklist
        plan.silent = [name for name, found in seen.token_ranges.items() if not found.peak]
        return blocklist

    def _cautious(self, quantized: Quantized) -> Mapping[str, str]:
        kernels = half_kernels(self.float_model, quantized.plan, self.scheme)
        between = [n for n in nodes_by_name(self.float_model) if n not in kernels]
        return dict.fromkeys(between, _CAUTION) | dict(quantized.blocklist)

    def _revised(self, plan: Plan, blocklist: Mapping[str, str]) -> Quantized:
        self._settle(plan, blocklist)
        return self._rewrite(plan, blocklist)

    def _settle(self, plan: Plan, blocklist: Mapping[str, str]) -> None:
        """Work out all that follows from the layers' formats."""
        model, scheme, seen = self.float_model, self.scheme, self._statistics
        ranges = seen.token_ranges if scheme.has_data else None
        if self._replay:
            ranges = {name: Range(low=0, high=0) for name in plan.silent}
        plan_activations(model, plan, scheme, self._excluded, ranges)
        plan_half_precision(model, plan, scheme, self._excluded, blocklist)
        plan.steps.pop("range_search", None)
        fit_activations(model, plan, scheme, seen)
        attribute_scales(model, plan)
        if self._replay:
            self._replay.scales.pin(plan, seen.token_ranges)
        if "bias_shaping" in scheme.steps:
            plan_bias_shaping(model, plan)

    def _rewrite(self, plan: Plan, blocklist: Mapping[str, str]) -> Quantized:
        fitted = self.fitted.for_plan(plan)
        rounded = [name for name, layer in plan.layers.items() if layer.rounds_inputs]
        steps = {
            "gptq": list(fitted.rounded_by_gptq),
            "bias_correction": list(fitted.bias_shifts),
            "padding_mask": rounded if self._statistics.skipped_padding else [],
            "embeddings": plan.embeddings,
        }
        for step, layers in steps.items():
            plan.steps.pop(step, None)
            plan.record_step(step, layers)
        if fitted.weights or rounded:
            plan.loss = self.scheme.loss
        return Quantized(rewrite(self.float_model, plan, fitted, self.rescalings), plan, blocklist)


def _require_no_calibration(plan: Plan, scheme: Scheme) -> None:
    if any(not rounding.is_dynamic for rounding in plan.activations.values()):
        other = f" With no data, use --precision {scheme.precision.alternatives[0]} or fp16."
        raise OnnxqError(
            f"{plan.precision} needs data to measure the range of each activation. Pass --data "
            f"with about 128 typical inputs: {DATA_FORMS}.{'' if scheme.is_integer_only else other}"
        )
