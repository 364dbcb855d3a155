"""How the weights are stored that no quantized layer or embedding look-up has as its own.

A matrix that an LSTM or an Einsum multiplies by bears rounding as a layer's weight does. Any other
large constant may as well hold anchors or a mask, so it is stored narrow only after a trial.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.trial import WeightTrial
from onnxq.conversion.draft import Draft
from onnxq.conversion.fitting.other_weights import narrow_form
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.graph import array_of, is_contrib_op, is_float, is_float32, is_op, name_of
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.plan import Plan, WeightPlan
from onnxq.passes.core.weights import constants_of, final_reads, is_narrow, is_weight, size_of

Trial = Callable[[Mapping[ir.Value, str]], float]
"""Returns the SQNR of the outputs, with only these weights stored in these precisions."""

# Together under this share of all weights, constants are not worth a trial.
_WORTHWHILE_SHARE = 0.02
_CRUMBS_SHARE = 0.005
_MOST_SINGLE_TRIALS = 8
_HARMLESS_DB = {"fp16": 45.0, "bf16": 35.0}
_HARMLESS_QUANTIZED_DB = 30.0
_RECURRENT_OPS = ("GRU", "LSTM", "RNN")


def choose_other_weights(draft: Draft) -> None:
    model, plan, scheme, ties = draft.model, draft.plan, draft.scheme, draft.ties
    weight_trial, excluded = WeightTrial(model, draft.observer), draft.excluded

    def trial(precisions: Mapping[ir.Value, str]) -> float:
        forms = {name_of(v): narrow_form(v, x, plan, scheme) for v, x in precisions.items()}
        return weight_trial.sqnr_db(forms)

    entries, doubtful = {}, []
    rounded = {ties[v].source for v in ties if any(_is_quantized(*use, plan) for use in v.uses())}
    for value in wide_weights(model, plan, scheme):
        reads = [use for use in final_reads(value) if not _is_quantized(*use, plan)]
        is_tied = value in ties and ties[value].source in rounded
        if reason := _obstacle(value, reads, plan, scheme, excluded):
            entries[name_of(value)] = WeightPlan("fp32", reason)
        elif scheme.is_cast or not (is_tied or all(_is_product(*use) for use in reads)):
            doubtful.append(value)
        else:
            is_float8 = scheme.precision.is_float8
            entries[name_of(value)] = WeightPlan("fp8_weight" if is_float8 else "int8_weight")
    total = sum(size_of(value) for value in constants_of(model) if is_float(value))
    if doubtful and sum(map(size_of, doubtful)) >= _WORTHWHILE_SHARE * total:
        entries |= _by_trial(_without_crumbs(doubtful, total), scheme, trial)
    plan.other_weights = entries


def _without_crumbs(weights: list[ir.Value], total: int) -> list[ir.Value]:
    """Return the largest first. The smallest, such as biases, would add noise and save nothing."""
    ranked, left_out = sorted(weights, key=size_of, reverse=True), 0
    while (left_out := left_out + size_of(ranked[-1])) < _CRUMBS_SHARE * total:
        ranked.pop()
    return ranked


def wide_weights(model: ir.Model, plan: Plan, scheme: Scheme) -> list[ir.Value]:
    """Return the large constants that some node would still read wider than was asked for."""
    half_nodes = set(plan.half_nodes if scheme.is_cast else ())
    return [
        value
        for value in constants_of(model)
        if is_weight(value)
        and not is_narrow(value, scheme.precision)
        and not value.is_graph_output()
        if not all(
            (node.name in half_nodes and is_float32(value))
            or _is_quantized(node, index, plan)
            or _is_bias(value, node)
            for node, index in value.uses()
        )
    ]


def _is_quantized(node: ir.Node, index: int, plan: Plan) -> bool:
    if not is_layer(node):
        return index == 0 and node.name in plan.embeddings
    entry = plan.layers[name_of(node)]
    return bool(entry.weight_format) if index == 1 else index == 0 and entry.quantizes_inputs


def _is_bias(value: ir.Value, reader: ir.Node) -> bool:
    """Bias correction is yet to change it."""
    return any(is_layer(n) and Layer(n).bias is value for n in (reader, *reader.predecessors()))


def _is_product(node: ir.Node, index: int) -> bool:
    if is_op(node, *_RECURRENT_OPS):
        return index in (1, 2)
    is_fused = is_contrib_op(node, "Attention", "FusedConv", "FusedGemm", "FusedMatMul")
    return index < 2 and (is_fused or is_layer(node) or is_op(node, "DeformConv", "Einsum"))


def _obstacle(
    value: ir.Value,
    reads: list[tuple[ir.Node, int]],
    plan: Plan,
    scheme: Scheme,
    excluded: Mapping[str, str],
) -> str:
    for node, index in reads:
        if node.name in excluded:
            return excluded[name_of(node)]
        entry = plan.layers.get(name_of(node))
        if scheme.is_cast:
            continue
        if entry and index == 1 and Layer(node).weight is value:
            return entry.reason
        if is_op(node, "Gather") and not scheme.target.support.has_int8_lookups:
            return f"{scheme.target.title} has no look-up in a narrow table"
        if is_op(node, "Gather") and not scheme.steps.embeddings:
            return "--no-embeddings"
    return "" if np.isfinite(array_of(value)).all() else "it holds values that are not finite"


def _by_trial(weights: list[ir.Value], scheme: Scheme, trial: Trial) -> dict[str, WeightPlan]:
    """Try them together, and failing that the largest one by one."""
    own = scheme.precision.name
    ladder = [own] if scheme.is_cast else ["int8_weight", "fp16"]
    harmless_db = _HARMLESS_DB.get(own, _HARMLESS_QUANTIZED_DB)
    if len(weights) > 1 and trial(dict.fromkeys(weights, ladder[0])) >= harmless_db:
        return {name_of(value): WeightPlan(ladder[0]) for value in weights}
    entries, chosen = {}, dict[ir.Value, str]()
    for value in weights[:_MOST_SINGLE_TRIALS]:
        reason = ""
        for precision in ladder:
            if (decibels := trial(chosen | {value: precision})) >= harmless_db:
                chosen[value] = precision
                break
            reason = reason or f"as {precision} it left the outputs at {decibels:.0f} dB"
        entries[name_of(value)] = WeightPlan(chosen.get(value, "fp32"), reason)
    rest = WeightPlan("fp32", "rounding the tables together harmed the outputs")
    return {name_of(value): replace(rest) for value in weights} | entries
