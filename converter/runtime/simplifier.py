"""Simplifying a graph with onnxsim, which gets no large weight and a process of its own."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import all_values, is_constant, nodes_by_name, values_by_name
from onnxq.passes.core.map_types import from_proto, to_proto
from onnxq.passes.core.metadata import copy_descriptions
from onnxq.passes.core.protos import infer_types, weights_of
from onnxq.passes.simplify.name_nodes import NameNodes
from onnxq.passes.simplify.store_constants import StoreConstants
from onnxq.passes.simplify.store_targets import StoreTargets

logger = logging.getLogger(__name__)

_COMMAND = (sys.executable, "-Pm", "onnxq.runtime.onnxsim_process")
_DOMAIN = "onnxq.withheld"
# Far more than it needs: the limit is there to end a hang.
_SECONDS, _SECONDS_PER_NODE = 120, 0.05
# onnxsim stores whatever it can compute, such as a mask for every pair of positions.
_GROWTH_BYTES = 2**22


def simplified(model: ir.Model, label: str, optimizers: Sequence[str] = ()) -> ir.Model:
    """Return a successor that shares the weights, or after a warning `model` itself.

    onnxsim folds small constants and shape arithmetic, and runs only the optimizers named here.
    """
    named = model.clone()
    run_passes(named, NameNodes(), StoreConstants())
    outline = named.clone()
    _store_targets(outline)
    _forget_sizes(outline)
    weights = _withhold_weights(outline)
    try:
        result = _run_onnxsim(outline, optimizers, label)
    except (OnnxqError, OSError) as error:
        logger.warning("%s is not simplified, as onnxsim failed: %s", label, error)
        return model
    _return_weights(result, weights)
    run_passes(result, StoreConstants())
    result.metadata_props.clear()
    copy_descriptions(named, result)
    twins, given = values_by_name(named), nodes_by_name(model)
    for value in (value for value in all_values(result) if not is_constant(value)):
        twin = twins.get(value.name or "", ir.Value())
        value.type, value.shape = twin.type or value.type, twin.shape
    for node in result.graph.all_nodes():
        # A made-up name would pass for an alias.
        node.name = node.name if node.name in given else None
    return result


def _store_targets(model: ir.Model) -> None:
    _forget_sizes(model)
    imports = dict(model.opset_imports)
    if imports.get("") == 13:  # Inference reads a computed target from 14 on, which changed little.
        model.opset_imports[""] = 14
    infer_types(model)
    model.opset_imports.update(imports)
    run_passes(model, StoreTargets())


def _forget_sizes(model: ir.Model) -> None:
    """Keep the inputs' fixed sizes alone, since onnxsim trusts whatever is declared.

    Axes of one name may differ in size, and fine-tuning runs larger batches than a fixed one.
    """
    inputs, outputs = set(model.graph.inputs), set(model.graph.outputs)
    for number, value in enumerate(all_values(model)):
        if value.shape is None or is_constant(value):
            continue
        if value in inputs:
            value.shape = ir.Shape(
                size if axis and isinstance(size, int) and size > 0 else f"size_{number}_{axis}"
                for axis, size in enumerate(value.shape)
            )
        else:
            value.shape = ir.Shape([None] * len(value.shape)) if value in outputs else None


def _withhold_weights(model: ir.Model) -> list[ir.TensorProtocol]:
    """Put an unknown operator in each weight's place. Unlike an input, it suits a subgraph too."""
    weights = weights_of(model)
    for index, (value, tensor) in enumerate(weights):
        graph = value.graph
        assert isinstance(graph, ir.Graph)
        result = ir.val(value.name, tensor.dtype, tensor.shape.numpy())
        node = ir.node("Weight", [], {"index": index}, domain=_DOMAIN, outputs=[result])
        value.replace_all_uses_with(result, replace_graph_outputs=True)
        del graph.initializers[value.name or ""]
        graph[0].prepend(node) if len(graph) else graph.append(node)
    model.opset_imports[_DOMAIN] = 1
    return [tensor for _, tensor in weights]


def _return_weights(model: ir.Model, weights: Sequence[ir.TensorProtocol]) -> None:
    for node in (node for node in model.graph.all_nodes() if node.domain == _DOMAIN):
        tensor = weights[node.attributes.pop("index").as_int()]
        node.domain, node.op_type = "", "Constant"
        node.attributes.add(ir.AttrTensor("value", tensor))
    del model.opset_imports[_DOMAIN]


def _run_onnxsim(model: ir.Model, optimizers: Sequence[str], label: str) -> ir.Model:
    limit = _SECONDS + _SECONDS_PER_NODE * sum(1 for _ in model.graph.all_nodes())
    with tempfile.TemporaryDirectory(prefix="onnxq-") as folder:
        path = Path(folder, "model.onnx")
        size = path.write_bytes(to_proto(model).SerializeToString())
        try:
            done = subprocess.run(
                [*_COMMAND, path, *optimizers],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=limit,
            )
        except subprocess.TimeoutExpired:
            raise OnnxqError(f"it did not finish in {limit:.0f} seconds.") from None
        lines = (done.stdout + done.stderr).splitlines()
        if done.returncode < 0:
            raise OnnxqError(f"it crashed with signal {-done.returncode}.")
        if done.returncode:
            errors = [line for line in lines if "Error: " in line and not line.startswith(" ")]
            raise OnnxqError((errors or lines or ["it gave no reason."])[-1][:300])
        if (growth := path.stat().st_size - 2 * size) > _GROWTH_BYTES:
            raise OnnxqError(f"it would add {growth / 1e6:.0f} MB of computed constants.")
        if skipped := [line for line in lines if line.startswith("WARNING: ")]:
            reason = skipped[0].removeprefix("WARNING: ")[:300]
            logger.warning("%s is only partly simplified, as onnxsim reports: %s", label, reason)
        return from_proto(onnx.load(path))
