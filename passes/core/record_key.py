"""Kept apart from `metadata.py`, so that a file can be told without importing onnx."""

RECORD_KEY = "onnxq.conversion"
"""The entry in a model's metadata that marks it as converted."""
TASK_KEY = "onnxq.task"
"""The entry in which `export` names the task that its source was made for."""
