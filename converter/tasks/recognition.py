"""Which task a model is judged by: the user's, the one that `export` stored, or the graph's."""

from pathlib import Path

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.record_key import TASK_KEY
from onnxq.tasks.box_layouts import may_be_boxes
from onnxq.tasks.classification import Classification
from onnxq.tasks.config import TASKS, TaskConfig
from onnxq.tasks.ctc import CtcSpeechToText
from onnxq.tasks.detection import Detection
from onnxq.tasks.embedding import Embedding
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.own import OwnTask
from onnxq.tasks.probe import Probe
from onnxq.tasks.segmentation import Segmentation
from onnxq.tasks.signal import Signal
from onnxq.tasks.task import Task
from onnxq.tasks.token_classification import TokenClassification

_KINDS: dict[str, type[Task]] = {
    kind.name: kind
    for kind in (
        Classification,
        CtcSpeechToText,
        Detection,
        Embedding,
        LanguageModel,
        Segmentation,
        Signal,
        TokenClassification,
    )
}


def task_of(probe: Probe, config: TaskConfig) -> Task:
    if config.task is None:
        stored = _KINDS.get(probe.model.metadata_props.get(TASK_KEY, ""))
        task = (stored.fit(probe, True) if stored else None) or _recognized(probe)
        # Who limits the agreement has said that there are answers to count.
        asks_for_answers = {"min_agreement", "max_drop"} & config.model_fields_set
        if isinstance(task, Signal) and asks_for_answers and not may_be_boxes(probe):
            return Classification.fit(probe, True) or task
        return task
    if str(config.task).lower().endswith(".py"):
        return OwnTask(Path(config.task), probe)
    name, _, layout = config.task.partition(":")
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


def _recognized(probe: Probe) -> Task:
    """Boxes in an unknown layout could pass for classes or masks, and would then hide any loss."""
    names = ("detection", "signal") if may_be_boxes(probe) else TASKS
    return next(filter(None, (_KINDS[name].fit(probe, False) for name in names)))
