"""What a conversion does, in order: the steps that decide a plan, and those that improve it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxq.conversion.budgeting.bits import MAX_SIZE, PROMOTION
from onnxq.conversion.candidate import Refinement
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.draft import Step
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.refining.half import retreat_from_half
from onnxq.conversion.refining.keeping import keep_in_fp16
from onnxq.conversion.refining.neighbours import spare_quiet_samples
from onnxq.conversion.refining.trials import (
    clip_less,
    drop_losing_conditioning,
    drop_losing_weight_fitting,
    try_sequence,
)
from onnxq.conversion.refining.tuning import tune
from onnxq.conversion.refining.unexercised import allow_for_other_values
from onnxq.conversion.replay.file import read_plan
from onnxq.conversion.replay.replay import Replay
from onnxq.conversion.settling import choose_scales
from onnxq.conversion.steps.arithmetic import ARITHMETIC
from onnxq.conversion.steps.calibration import (
    CALIBRATION,
    SEQUENCE,
    find_silent_tensors,
    require_data,
    spare_silent_inputs,
    spare_unexercised,
)
from onnxq.conversion.steps.centering import CENTERING
from onnxq.conversion.steps.equalization import EQUALIZATION
from onnxq.conversion.steps.front_ends import exclude_front_ends
from onnxq.conversion.steps.generative import QUIET_TOKENS, avoid_static_ranges
from onnxq.conversion.steps.layers import (
    exclude_optional_weights,
    place_layers,
    promote_vocabulary,
    promote_whole_numbers,
)
from onnxq.conversion.steps.missing_values import exclude_readers_of_nan
from onnxq.conversion.steps.other_weights import choose_other_weights
from onnxq.conversion.steps.rotation import ROTATION
from onnxq.conversion.steps.signal import BLOCKLIST, FAINT_SIGNALS
from onnxq.conversion.steps.standardization import STANDARDIZATION


@dataclass(frozen=True)
class Recipe:
    scheme: Scheme
    steps: Sequence[Step]
    refinements: Sequence[Refinement]
    replay: Replay | None = None


def _narrows(scheme: Scheme) -> bool:
    return scheme.precision.name != "fp32"


STEPS = (
    Step(exclude_front_ends, only_if=_narrows),
    Step(exclude_readers_of_nan, only_if=lambda x: x.has_real_data and not x.is_cast),
    Step(exclude_optional_weights, only_if=lambda x: x.activation_format),
    Step(place_layers),
    ROTATION,
    Step(promote_whole_numbers, only_if=lambda x: not x.has_floats),
    Step(spare_unexercised),
    Step(promote_vocabulary, only_if=lambda x: x.may_promote_layers and not x.has_real_data),
    Step(avoid_static_ranges, only_if=lambda x: x.minds_tokens),
    Step(require_data, only_if=lambda x: x.is_integer and not x.has_data),
    STANDARDIZATION,
    ARITHMETIC,
    EQUALIZATION,
    CENTERING,
    SEQUENCE,
    CALIBRATION,
    Step(find_silent_tensors),
    QUIET_TOKENS,
    BLOCKLIST,
    Step(choose_scales),
    FAINT_SIGNALS,
    Step(choose_other_weights, only_if=lambda x: _narrows(x) and x.has_floats),
    PROMOTION,
    MAX_SIZE,
)

REFINEMENTS: tuple[Refinement, ...] = (
    tune,
    clip_less,
    drop_losing_conditioning,
    drop_losing_weight_fitting,
    allow_for_other_values,
    keep_in_fp16,
    spare_quiet_samples,
    retreat_from_half,
    try_sequence,
)


def recipe_for(config: ConvertConfig, *, may_write_data: bool = False) -> Recipe:
    if config.plan is None:
        return Recipe(Scheme.of(config, may_write_data=may_write_data), STEPS, REFINEMENTS)
    return replaying(Replay(config, *read_plan(config.plan)))


def replaying(replay: Replay) -> Recipe:
    """A saved plan stands in for the decisions. Only what it leaves out is measured."""
    steps = (
        Step(replay.start, change=ROTATION.change),  # It adds layers, which the plan lists too.
        Step(replay.load),
        *(Step(change=step.change) for step in STEPS if step.change and step is not ROTATION),
        *(replace(step, decide=None) for step in STEPS if step.watch),
        Step(replay.pin_scales),
        CALIBRATION,
        Step(replay.block_overflow, only_if=BLOCKLIST.only_if),
        Step(spare_silent_inputs),
        Step(replay.complete),
    )
    return Recipe(replay.scheme, steps, [keep_in_fp16], replay)
