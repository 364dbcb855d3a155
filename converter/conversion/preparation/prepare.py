"""Raise the opset and simplify."""

from collections.abc import Sequence
from contextlib import suppress

import onnx_ir as ir

from onnxq.conversion.calibration.observe import Observer
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.preparation.float_types import compute_in_float32
from onnxq.conversion.preparation.max_opset import within_opset
from onnxq.conversion.preparation.opsets import decomposed, with_opset
from onnxq.conversion.preparation.static_shapes import fold_shapes
from onnxq.data.inputs import InputSpec
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, is_op, name_of, opset_of
from onnxq.passes.core.overlaps import overlapping_weights
from onnxq.passes.core.precisions import Precision
from onnxq.passes.simplify.fold_affine import FoldAffine
from onnxq.passes.simplify.fold_padding import FoldPadding
from onnxq.passes.simplify.name_nodes import NameNodes
from onnxq.passes.simplify.normalize_gemm import NormalizeGemm
from onnxq.passes.simplify.pool_means import PoolMeans
from onnxq.passes.simplify.remove_no_ops import RemoveNoOps
from onnxq.passes.simplify.store_constants import StoreConstants
from onnxq.runtime.constants import fold_constants
from onnxq.runtime.exposed import expose_layers, store_weights
from onnxq.runtime.named import Named, infer_afresh
from onnxq.runtime.session import Runtime
from onnxq.runtime.simplifier import simplified
from onnxq.targets.target import Preparation

FOLDED = "onnxq.folded"
"""The key, in a prepared model's `meta`, of the names that went with its shape arithmetic."""
_NO_WISHES = Preparation()


def prepare_for(original: Named, scheme: Scheme, observer: Observer) -> ir.Model:
    """Return the model that a plan is made for."""
    precision = None if scheme.precision.name == "fp32" else scheme.precision
    if precision:
        observer.learn_types(original.model)
    runtime, label, wishes = observer.runtime, observer.label, scheme.target.preparation
    prepared = prepare(original, scheme.opset, runtime, label, precision, wishes, scheme.max_opset)
    if precision:
        observer.learn_types(prepared.model)
    return prepared.model


def prepare(
    original: Named,
    opset: int,
    runtime: Runtime,
    label: str,
    precision: Precision | None = None,
    wishes: Preparation = _NO_WISHES,
    max_opset: int | None = None,
    *,
    keeps_norms: bool = False,
) -> Named:
    """Return a simplified copy. A tensor that keeps its name keeps its meaning.

    Given a `precision`, it brings every weight into a form that can take it. `wishes` are the
    target's.
    """
    model = with_opset(original.model.clone(), opset, label)
    refused = {node.op_type for node in model.graph.all_nodes() if wishes.needs_decomposing(node)}
    model = decomposed(model, wishes.decomposed_ops | refused)
    run_passes(model, NameNodes(), StoreConstants(), RemoveNoOps())
    kept = overlapping_weights(model) if precision else set()
    store_weights(model, kept, runtime, label)
    if max_opset is not None:
        model = within_opset(model, max_opset, runtime, label, kept)
    if wishes.fastest_opset and opset_of(model) > wishes.fastest_opset:
        with suppress(OnnxqError):
            model = within_opset(model.clone(), wishes.fastest_opset, runtime, label, kept)
    if precision:
        expose_layers(model, precision)
        compute_in_float32(model, precision)
    folding = [] if keeps_norms else [FoldAffine()]
    run_passes(model, NormalizeGemm(), *folding, FoldPadding(), PoolMeans())
    # Last, so that it changes no layer that it leaves, and an older plan still fits.
    before = _computed(model)
    # Starting onnxsim takes a second, so it runs only where there is shape arithmetic.
    if any(is_op(node, "Shape", "Size") for node in model.graph):
        model = simplified(model, label)
        infer_afresh(model)
        fold_constants(model, runtime, label, kept)
        run_passes(model, NormalizeGemm())
    model.meta[FOLDED] = before - _computed(model)
    infer_afresh(model)
    if wishes.needs_static_shapes:
        fold_shapes(model, runtime, label)
        run_passes(model, NormalizeGemm(), *folding, FoldPadding())
    for adapting in wishes.passes():
        if run_passes(model, adapting):
            infer_afresh(model)
    return Named(model, original.aliases)


def _computed(model: ir.Model) -> set[str]:
    nodes = list(model.graph.all_nodes())
    return {*map(name_of, nodes), *(name_of(value) for node in nodes for value in node.outputs)}


def pin_shapes(model: ir.Model, inputs: Sequence[InputSpec]) -> None:
    """Declare the sizes that `--shape` gave."""
    values = {name_of(value): value for value in fed_inputs(model)}
    for value, spec in ((values[spec.name], spec) for spec in inputs):
        if spec.shape is not None and not spec.is_sequence:
            declared = value.shape or [None] * len(spec.shape)
            sizes = zip(spec.shape, declared, strict=True)
            value.shape = ir.Shape([old if size is None else size for size, old in sizes])
