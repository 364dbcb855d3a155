"""The heads of a model, each with the task that it is judged by.

That is the user's, or the one that the model's card names, or else what its values show.
"""

from functools import partial
from pathlib import Path

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.record_key import TASK_KEY
from onnxq.tasks.audio import Audio
from onnxq.tasks.classification import Classification, hits_labels
from onnxq.tasks.config import TASKS, TaskConfig
from onnxq.tasks.ctc import CtcSpeechToText
from onnxq.tasks.detection.layouts import may_be_boxes
from onnxq.tasks.detection.ranked_rows import RankedRows
from onnxq.tasks.detection.task import Detection
from onnxq.tasks.embedding import Embedding
from onnxq.tasks.keypoints import Keypoints
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.multi_label import MultiLabel, PossibleTags
from onnxq.tasks.own import OwnTask
from onnxq.tasks.probe import Probe, is_named_like
from onnxq.tasks.question_answering import QuestionAnswering
from onnxq.tasks.ranking import Ranking
from onnxq.tasks.segmentation import Segmentation
from onnxq.tasks.signal import MAY_BE_BOXES, Signal
from onnxq.tasks.task import Task
from onnxq.tasks.token_classification import TokenClassification

_KINDS: dict[str, type[Task]] = {
    kind.name: kind
    for kind in (
        *(Audio, Classification, CtcSpeechToText, Detection, Embedding, Keypoints, LanguageModel),
        *(MultiLabel, QuestionAnswering, Ranking, Segmentation, Signal, TokenClassification),
    )
}
# These are known by several outputs together, and every other task by one.
_OF_THE_WHOLE = (CtcSpeechToText, LanguageModel, Detection, QuestionAnswering, RankedRows)


def heads_of(probe: Probe, config: TaskConfig, told: Task | None = None) -> list[Task]:
    """Return the main head first. Each output is read by one, or is a companion of one."""
    outputs = [*(probe.floats | probe.first.outputs)]
    states = {name for run in probe.runs for name in run.batch.carries.values()}
    probe = probe.only([name for name in outputs if name not in states] or outputs)
    main = told or (_known(probe) if config.task is None else _named(probe, config))
    is_told = (config.task or probe.card.task) == Signal.name
    heads = [main] if main else []
    taken = {name for head in heads for name in (*head.reads, *head.companions)}
    left = [name for name in probe.first.outputs if name not in taken]
    if is_told or (not main and may_be_boxes(probe)):
        # Boxes in an unknown layout could pass for classes or masks, and would then hide any loss.
        heads += (_as_signal(probe, name, is_told) for name in left)
    else:
        heads += sorted(map(partial(_recognized, probe), left), key=partial(_rank, probe))
        # Who limits the agreement has said that there are answers to count.
        if config.task is None and _lacks_answers(heads[0], config):
            heads[0] = Classification.fit(probe.only(heads[0].reads), True) or heads[0]
    # An error in a state shows in the answers of the steps that it is carried to.
    heads[0].companions += tuple(name for name in outputs if name not in probe.first.outputs)
    heads = _merged(probe, heads)
    fitting = (
        x
        for x in heads
        if len(probe.card.classes) in getattr(probe.first.outputs[x.reads[0]], "shape", ())[1:]
    )
    owner = heads[0] if isinstance(heads[0], Detection) else next(fitting, heads[0])
    owner.card = probe.card
    for head in (head for head in heads if head.is_guess):
        head.assumption += ", which is a guess"
        head.assumption += f": --task {head.name} confirms it" * (head is heads[0])
    open_ = (probe.only(x.reads) for x in heads if x is not main and type(x) is Classification)
    return [*heads, *filter(None, (PossibleTags.fit(x, False) for x in open_))]


def _merged(probe: Probe, heads: list[Task]) -> list[Task]:
    """Make an output that restates an earlier head a companion of that."""
    kept: list[Task] = []
    for head in heads:
        owners = (x for x in kept if not isinstance(x, Signal))
        if owner := next((x for x in owners if probe.restates(head.reads[0], x.reads)), None):
            owner.companions += head.reads
        else:
            kept.append(head)
    return kept


def _named(probe: Probe, config: TaskConfig) -> Task | None:
    if str(config.task).lower().endswith(".py"):
        return OwnTask(Path(config.task), probe)
    name, _, layout = config.task.partition(":")
    if name == Signal.name:
        return None
    if named := Detection.fit(probe, True, layout) if layout else _KINDS[name].fit(probe, True):
        return named
    outputs = probe.first.outputs.items()
    found = ", ".join(
        f"{key} {list(x.shape) if isinstance(x, np.ndarray) else '(a list)'}" for key, x in outputs
    )
    raise OnnxqError(
        f"--task {config.task} needs {_KINDS[name].needs}, and the model gives {found}. "
        "Name another task or layout, or decode the outputs in --task FILE.py."
    )


def _known(probe: Probe) -> Task | None:
    kind = _KINDS.get(probe.card.task or "")
    if kind is Signal:
        return None
    if task := kind and kind.fit(probe, True):
        if probe.card.metadata.get(TASK_KEY) is None:
            task.assumption = "; ".join(
                filter(None, (f"from {probe.card.source}", task.assumption))
            )
        return task
    return next(filter(None, (kind.fit(probe, False) for kind in _OF_THE_WHOLE)), None)


def _recognized(probe: Probe, name: str) -> Task:
    own = probe.only([name])
    kinds = [_KINDS[x] for x in ((Audio.name, Signal.name) if name in probe.free else TASKS)]
    return next(filter(None, (x.fit(own, False) for x in kinds if x not in _OF_THE_WHOLE)))


def _as_signal(probe: Probe, name: str, is_told: bool) -> Task:
    """Sound of another length has no values to pair."""
    sound = name in probe.free and Audio.fit(probe.only([name]), False)
    return sound or Signal(name, assumption="" if is_told else MAY_BE_BOXES)


def _rank(probe: Probe, head: Task) -> tuple[bool, ...]:
    """The main head is the one that the labels are for, or else the surest with answers."""
    name = head.reads[0]
    is_choice = name not in probe.floats and not any(x.op_type == "TopK" for x in probe.trail(name))
    is_aside = is_named_like(name, "aux")
    return (
        not (isinstance(head, Classification) and hits_labels(probe, name)) or is_aside,
        isinstance(head, Signal),
        is_choice,
        isinstance(head, Embedding),
        is_aside,
        head.is_guess,
    )


def _lacks_answers(head: Task, config: TaskConfig) -> bool:
    asked = config.model_fields_set
    lacks_metric = isinstance(head, Signal | Ranking) and "max_drop" in asked
    return lacks_metric or (isinstance(head, Signal) and "min_agreement" in asked)
