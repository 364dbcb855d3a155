"""The recipe that gives a resumed run the model that its checkpoint was trained on."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.revision import fall_back_parts, quantized_parts
from onnxq.conversion.recipe import Recipe, replaying
from onnxq.conversion.replay.file import parse_plan
from onnxq.conversion.replay.replay import Replay
from onnxq.conversion.settling import settle
from onnxq.conversion.steps.equalization import EQUALIZATION, choose_factors_on
from onnxq.conversion.steps.rotation import ROTATION
from onnxq.finetuning.checkpoints import Checkpoint
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Reason


def resuming(last: Checkpoint, recipe: Recipe, asked: ConvertConfig) -> Recipe:
    if last.header.plan is not None:
        label = f"The plan in {last.label}"
        return replaying(Replay(asked, parse_plan(last.header.plan, label), label))
    return recipe if recipe.replay else _from_tensors(last, recipe)


def _from_tensors(last: Checkpoint, recipe: Recipe) -> Recipe:
    """Version 1 has no plan. Its tensors say which layers were quantized."""
    scheme, header = recipe.scheme, last.header

    older = replace(scheme, fallback=header.run.get("fallback") or scheme.fallback)
    if header.cpu_kind:
        older = replace(older, cpu_kind=header.cpu_kind)
    else:  # It was calibrated with no cost rule, and with integers across no activation function.
        own = scheme.target.kernels
        kernels = replace(own, rates={}, elementwise_ops=own.elementwise_ops & {"Add"})
        older = replace(older, target=replace(scheme.target, kernels=kernels))
    on_all_samples = replace(EQUALIZATION, decide=partial(choose_factors_on, 1))
    steps = (on_all_samples if x is EQUALIZATION else x for x in recipe.steps if x is not ROTATION)
    return Recipe(older, [*steps, Step(partial(_leave_out_untrained, last.groups["network"]))], [])


def _leave_out_untrained(tensors: Container[str], draft: Draft) -> None:
    """A weight or a scale that several share is stored under the first of them."""
    plan, layers = draft.plan, layers_of(draft.model)

    def source(weight: ir.Value | None) -> ir.Value | None:
        return draft.ties[weight].source if weight in draft.ties else weight

    def has_scale(name: str) -> bool:
        own = plan.activations[name]
        is_shared = own.shares_scale_with is not None and has_scale(own.shares_scale_with)
        return own.is_dynamic or is_shared or f"activation/base/{name}" in tensors

    def is_trained(layer: Layer) -> bool:
        if layer.weight:
            return source(layer.weight) in weights
        return all(has_scale(name_of(value)) for value in layer.inputs)

    weights = {source(x.weight) for name, x in layers.items() if f"weight/points/{name}" in tensors}
    parts = layers.keys() & quantized_parts(plan, plan.fallback)
    wider = "fp16" if draft.scheme.has_fp16_layers else plan.fallback
    others = [name for name in parts if not is_trained(layers[name])]
    fall_back_parts(plan, others, wider, Reason("edited", "as in the checkpoint"))
    settle(draft, plan)
