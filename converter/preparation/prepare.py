"""Inline, name, raise the opset and simplify."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxq.data.inputs import InputSpec
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import all_values, fed_inputs, is_constant
from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.protos import infer_types
from onnxq.passes.fold_affine import FoldAffine
from onnxq.passes.fold_padding import FoldPadding
from onnxq.passes.fold_transposes import FoldTransposes
from onnxq.passes.name_nodes import NameNodes
from onnxq.passes.normalise_gemm import NormaliseGemm
from onnxq.passes.pool_means import PoolMeans
from onnxq.passes.remove_no_ops import RemoveNoOps
from onnxq.passes.store_constants import StoreConstants
from onnxq.preparation.constants import fold_constants
from onnxq.preparation.opsets import with_opset
from onnxq.runtime.session import Runtime
from onnxq.runtime.support import lower_to_runnable_opset


@dataclass(frozen=True)
class Named:
    """A model without functions, in which every node and tensor has a name of its own."""

    model: ir.Model
    aliases: dict[str, str]
    """By node name. It covers the user's nodes, even those that simplification removes."""


def named_copy(source: ir.Model, label: str) -> Named:
    """Return a copy that computes what `source` does, node for node."""
    model = source.clone()
    lower_to_runnable_opset(model, label)
    for function in model.functions.values():
        # ONNX lets a function name another version only where its operators mean the same.
        function.opset_imports.update(model.opset_imports)
    if model.functions:
        run_passes(model, InlinePass())
    naming = NameNodes()
    run_passes(model, naming, StoreConstants())
    _infer_afresh(model)
    record = read_record(model, label)
    return Named(model, naming.aliases | (record.aliases if record else {}))


def prepare(
    original: Named, opset: int, runtime: Runtime, label: str, *, keeps_norms: bool = False
) -> Named:
    """Return a simplified copy. A tensor that keeps its name keeps its meaning."""
    model = with_opset(original.model.clone(), opset, label)
    run_passes(model, NameNodes(), StoreConstants(), RemoveNoOps(), FoldTransposes())
    fold_constants(model, runtime)
    folding = [] if keeps_norms else [FoldAffine()]
    run_passes(model, NormaliseGemm(), *folding, FoldPadding(), PoolMeans())
    _infer_afresh(model)
    return Named(model, original.aliases)


def pin_shapes(model: ir.Model, inputs: Sequence[InputSpec]) -> None:
    """Declare the sizes that `--shape` gave."""
    for value, spec in zip(fed_inputs(model), inputs, strict=True):
        if spec.shape is not None and not spec.is_sequence:
            declared = value.shape or [None] * len(spec.shape)
            sizes = zip(spec.shape, declared, strict=True)
            value.shape = ir.Shape([old if size is None else size for size, old in sizes])


def _infer_afresh(model: ir.Model) -> None:
    """Forget inner shapes first: editing tools leave stale ones, which runtimes then trust."""
    declared = {value for graph in model.graphs() for value in (*graph.inputs, *graph.outputs)}
    for value in all_values(model):
        if value not in declared and not is_constant(value):
            value.shape = None
    infer_types(model)
