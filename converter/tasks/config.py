"""The option that names a task. Light enough for `--help` to import."""

from typing import Annotated, Any

from onnxq.config.base import Config
from onnxq.config.options import Choice, File

TASKS = (
    *("speech-to-text", "language-model", "detection", "question-answering", "audio", "keypoints"),
    *("segmentation", "ranking", "multi-label", "classification", "token-classification"),
    *("embedding", "signal"),
)
"""In the order in which they are tried on a model."""
LAYOUT_NAMES = ("yolox", "yolov5", "yolov8", "suppressed", "ssd", "detr", "rtdetr")


class TaskOption(File):
    def is_path(self, value: Any) -> bool:
        return super().is_path(value) and str(value).lower().endswith(".py")

    def check(self, value: Any, name: str) -> Any:
        if self.is_path(value):
            return super().check(value, name)
        words = [*TASKS, *(f"detection:{layout}" for layout in LAYOUT_NAMES), "FILE.py"]
        return Choice("", words=words).check(value, name)


class TaskConfig(Config):
    task: Annotated[
        Any,
        TaskOption(
            f"What the model is judged as: {', '.join(TASKS)}, detection:LAYOUT, or your own "
            "FILE.py.  [default: from the model]",
            "NAME",
            role="code",
        ),
    ] = None
