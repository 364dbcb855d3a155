"""What a model says of itself, in its metadata and in the files that were published with it."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import onnx_ir as ir

from onnxq.data.beside import file_beside, read_object
from onnxq.io.load import file_of
from onnxq.io.remote.urls import Location
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.record_key import TASK_KEY

CLASSES_KEY, POOLING_KEY = "onnxq.classes", "onnxq.pooling"
POOLING_FILE = "1_Pooling/config.json"
_CONFIG_FILE = "config.json"
_LONGEST_LITERAL = 2**22
_ULTRALYTICS_TASKS = {
    **dict.fromkeys(("detect", "segment", "pose", "obb"), "detection"),
    "classify": "classification",
}
_TASK_BY_HEAD = {
    "AudioClassification": "classification",
    "ImageClassification": "classification",
    "ImageClassificationWithTeacher": "classification",
    "SequenceClassification": "classification",
    "TokenClassification": "token-classification",
    "QuestionAnswering": "question-answering",
    "ObjectDetection": "detection",
    "SemanticSegmentation": "segmentation",
    "PoseEstimation": "keypoints",
    "DepthEstimation": "signal",
}
# By how the names of sentence-transformers' modes begin.
_POOLINGS = {"cls": "first", "mean": "mean", "max": "max", "lasttoken": "last"}


@dataclass(frozen=True)
class ModelCard:
    task: str | None = None
    source: str = ""
    """What told the task, in words."""
    classes: Mapping[int, str] = field(default_factory=dict)
    pooling: str | None = None
    """How an embedder's tokens become one vector: `first`, `last`, `mean` or `max`."""
    metadata: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, model: ir.Model) -> Self:
        """The metadata comes first, since a file beside the model may be another model's."""
        metadata, file = dict(model.metadata_props), file_of(model)
        config = _settings_beside(file, _CONFIG_FILE)
        config = config if _may_describe(config, model) else {}
        pooling = metadata.get(POOLING_KEY) or pooling_in(_settings_beside(file, POOLING_FILE))
        tasks = {
            "its metadata": metadata.get(TASK_KEY),
            "Ultralytics' metadata": _ULTRALYTICS_TASKS.get(metadata.get("task", "")),
            _CONFIG_FILE: task_in(config),
            POOLING_FILE: pooling and "embedding",
        }
        source = next((source for source, task in tasks.items() if task), "")
        classes = _names_in(_literal(stored_classes(model))) or classes_in(config)
        pooling = pooling if pooling in _POOLINGS.values() else None
        return cls(tasks.get(source), source, classes, pooling, metadata)

    def literal(self, key: str) -> Any:
        """Return a metadata entry that holds a Python literal, as Ultralytics' do, or None."""
        return _literal(self.metadata.get(key))

    def class_name(self, number: int) -> str:
        return self.classes.get(int(number), f"class {int(number)}")


def stored_classes(model: ir.Model) -> str | None:
    return model.metadata_props.get(CLASSES_KEY) or model.metadata_props.get("names")


def known_classes(stored: str | None, model_file: Location | None) -> dict[int, str]:
    """Take what `stored_classes` returns."""
    return _names_in(_literal(stored)) or classes_in(_settings_beside(model_file, _CONFIG_FILE))


def task_in(config: Mapping[str, Any]) -> str | None:
    """Return the task that transformers' settings of a model name."""
    architectures = config.get("architectures")
    architecture = (
        str(architectures[0]) if isinstance(architectures, list) and architectures else ""
    )
    _, has_head, head = architecture.rpartition("For")
    task = _TASK_BY_HEAD.get(head) if has_head else None
    if task != "classification":
        return task
    if len(_names_in(config.get("id2label"))) == 1:
        return "ranking" if head == "SequenceClassification" else "signal"
    kinds = {"multi_label_classification": "multi-label", "regression": "signal"}
    return kinds.get(str(config.get("problem_type")), task)


def classes_in(config: Mapping[str, Any]) -> dict[int, str]:
    """transformers calls them LABEL_0 and so on where nobody has named them."""
    names = _names_in(config.get("id2label"))
    return {} if all(name.startswith("LABEL_") for name in names.values()) else names


def pooling_in(config: Mapping[str, Any]) -> str | None:
    """Return the one mode that sentence-transformers' settings of a pooling turn on."""
    modes = [key.removeprefix("pooling_mode_") for key, is_on in config.items() if is_on is True]
    modes.append(str(config.get("pooling_mode")))
    found = [name for start, name in _POOLINGS.items() for x in modes if x.startswith(start)]
    return found[0] if len(found) == 1 else None


def classes_entry(classes: Mapping[int, str]) -> dict[str, str]:
    """The JSON of a dict of strings is a Python literal too."""
    return {CLASSES_KEY: json.dumps(classes, ensure_ascii=False)} if classes else {}


def _may_describe(config: Mapping[str, Any], model: ir.Model) -> bool:
    """Some output has a score for each label, and perhaps one for the background."""
    labels = len(_names_in(config.get("id2label")))
    widths = {size for x in model.graph.outputs for size in (x.shape.dims[1:] if x.shape else ())}
    widths = {size for size in widths if isinstance(size, int)}
    return not (labels and widths) or not widths.isdisjoint({labels, labels + 1})


def _settings_beside(model_file: Location | None, name: str) -> dict[str, Any]:
    with suppress(OnnxqError):  # Nobody has asked for this file, which may be another program's.
        if file := file_beside(model_file, name):
            return read_object(file)
    return {}


def _literal(text: str | None) -> Any:
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text) if text and len(text) <= _LONGEST_LITERAL else None
    return None


def _names_in(names: Any) -> dict[int, str]:
    """Take a list, or a dict by class number."""
    pairs = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        str(x).isdecimal() and len(str(x)) < 10 for x in pairs
    ):
        return {}
    return {int(number): str(name) for number, name in pairs.items()}
