"""Working out ahead of time all that follows from the inputs' sizes."""

import math

import onnx_ir as ir

from onnxq.passes.core.editor import run_passes
from onnxq.passes.simplify.inline_branches import InlineBranches
from onnxq.passes.simplify.remove_no_ops import RemoveNoOps
from onnxq.passes.simplify.store_shapes import StoreShapes
from onnxq.runtime.constants import fold_constants
from onnxq.runtime.named import infer_afresh
from onnxq.runtime.session import Runtime


def fold_shapes(model: ir.Model, runtime: Runtime, label: str) -> None:
    """Leave no shape arithmetic, however large its results, and declare the outputs' sizes."""
    while True:
        fold_constants(model, runtime, label, growth=math.inf)
        _infer_with_outputs(model)
        if not run_passes(model, StoreShapes(), InlineBranches(), RemoveNoOps()):
            return


def _infer_with_outputs(model: ir.Model) -> None:
    declared = [(x, x.type, x.shape) for x in model.graph.outputs if x.producer()]
    for value, _, _ in declared:
        value.type = value.shape = None
    infer_afresh(model)
    for value, kind, shape in declared:
        value.type, value.shape = kind, shape if value.shape is None else value.shape
