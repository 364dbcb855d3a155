"""The recipe that gives a resumed run the model that its checkpoint was trained on."""

from dataclasses import replace
from functools import partial

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.revision import fall_back_parts, quantized_parts
from onnxq.conversion.recipe import Recipe, replaying
from onnxq.conversion.replay.file import parse_plan
from onnxq.conversion.replay.replay import Replay
from onnxq.conversion.settling import settle
from onnxq.conversion.steps.equalization import EQUALIZATION, choose_factors_on
from onnxq.finetuning.checkpoints import Checkpoint
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Reason


def resuming(last: Checkpoint, recipe: Recipe, asked: ConvertConfig) -> Recipe:
    if last.header.plan is not None:
        label = f"The plan in {last.label}"
        return replaying(Replay(asked, parse_plan(last.header.plan, label), label))
    return recipe if recipe.replay else _from_tensors(last, recipe)


def _from_tensors(last: Checkpoint, recipe: Recipe) -> Recipe:
    """Version 1 has no plan. Its tensors say which weights were quantized."""
    scheme, header = recipe.scheme, last.header

    def leave_out_the_others(draft: Draft) -> None:
        layers = layers_of(draft.model)
        trained = (
            x for name, x in layers.items() if f"weight/points/{name}" in last.groups["network"]
        )
        sources = {
            draft.ties[x.weight].source if x.weight in draft.ties else x.weight for x in trained
        }
        quantized = sources | {value for value, tie in draft.ties.items() if tie.source in sources}
        parts = set(quantized_parts(draft.plan, draft.plan.fallback))
        others = [name for name in parts & layers.keys() if layers[name].weight not in quantized]
        wider = "fp16" if scheme.has_fp16_layers else draft.plan.fallback
        fall_back_parts(draft.plan, others, wider, Reason("edited", "as in the checkpoint"))
        settle(draft, draft.plan)

    older = replace(scheme, fallback=header.run.get("fallback") or scheme.fallback)
    if header.cpu_kind:
        older = replace(older, cpu_kind=header.cpu_kind)
    else:  # It was calibrated with no cost rule, and with integers across no activation function.
        own = scheme.target.kernels
        kernels = replace(own, rates={}, elementwise_ops=own.elementwise_ops & {"Add"})
        older = replace(older, target=replace(scheme.target, kernels=kernels))
    on_all_samples = replace(EQUALIZATION, decide=partial(choose_factors_on, 1))
    steps = (on_all_samples if step is EQUALIZATION else step for step in recipe.steps)
    return Recipe(older, [*steps, Step(leave_out_the_others)], [])
