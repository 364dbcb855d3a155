"""Convert ONNX models to narrower number formats, and measure what it cost."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from onnxq.passes.core.errors import OnnxqError

if TYPE_CHECKING:
    from onnxq.analysis.compare import compare
    from onnxq.analysis.evaluation.evaluate import evaluate as eval
    from onnxq.analysis.inspection.inspect import inspect
    from onnxq.batching.batch import batch
    from onnxq.conversion.convert import convert
    from onnxq.exporting.export import export
    from onnxq.finetuning.finetune import finetune

__version__: str
__all__ = ["OnnxqError", "batch", "compare", "convert", "eval", "export", "finetune", "inspect"]

logging.getLogger(__name__).addHandler(logging.NullHandler())

# Imported on first use, so that `onnxq --help` does not wait for onnx and NumPy.
_FUNCTIONS = {
    "batch": ("onnxq.batching.batch", "batch"),
    "compare": ("onnxq.analysis.compare", "compare"),
    "convert": ("onnxq.conversion.convert", "convert"),
    "eval": ("onnxq.analysis.evaluation.evaluate", "evaluate"),
    "export": ("onnxq.exporting.export", "export"),
    "finetune": ("onnxq.finetuning.finetune", "finetune"),
    "inspect": ("onnxq.analysis.inspection.inspect", "inspect"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _FUNCTIONS:
            raise AttributeError(f"module 'onnxq' has no attribute {name!r}")
        module, function = _FUNCTIONS[name]
        return getattr(import_module(module), function)

    def __dir__() -> list[str]:
        return __all__
