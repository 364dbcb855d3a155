"""What ONNX Runtime's CPU provider cannot run, and the stand-ins that it can."""

from functools import cache

import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime as ort

from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import all_values, inputs_of, is_op, opset_of
from onnxq.passes.core.schemas import definition_version
from onnxq.passes.lower.emulate_fp4 import EmulateFp4
from onnxq.passes.lower.emulate_half_precision import EmulateHalfPrecision
from onnxq.passes.lower.emulate_half_sums import EmulateHalfSums, terms_of_half_sums
from onnxq.passes.lower.seed_draws import SeedDraws, draws

HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def computes_in(model: ir.Model, *dtypes: ir.DataType) -> bool:
    """Tell whether any node but a Cast reads one of these types."""
    nodes = (node for node in model.graph.all_nodes() if not is_op(node, "Cast"))
    return any(value.dtype in dtypes for node in nodes for value in inputs_of(node))


def with_explicit_rounding(model: ir.Model, *, adds_in_half: bool = False) -> ir.Model:
    """Return a copy that computes 16-bit nodes in float32 and rounds every result."""
    copy = model.clone()
    run_passes(copy, EmulateHalfPrecision(HALF_TYPES))
    if adds_in_half:
        run_passes(copy, EmulateHalfSums(terms_of_half_sums(model)))
    # The runtime infers them again in less time than they take to write.
    for value in (value for node in copy.graph if not node.domain for value in node.outputs):
        value.shape = value.shape if value.is_graph_output() else None
    return copy


def with_emulated_fp4(model: ir.Model) -> ir.Model:
    """Return `model`, or a copy without four-bit floats if it has some."""
    if not any(value.dtype == ir.DataType.FLOAT4E2M1 for value in all_values(model)):
        return model
    copy = model.clone()
    run_passes(copy, EmulateFp4())
    return copy


def with_seeded_draws(model: ir.Model) -> ir.Model:
    """Return `model`, or a copy if it has random operators to seed."""
    if not any(map(draws, model.graph.all_nodes())):
        return model
    copy = model.clone()
    run_passes(copy, SeedDraws())
    return copy


def lower_to_runnable_opset(model: ir.Model, label: str) -> None:
    """Declare the newest opset that the runtime knows, if no operator has changed since."""
    if (own := opset_of(model)) <= (newest := _newest_runnable_opset()):
        return
    if own > onnx.defs.onnx_opset_version():
        raise OnnxqError(
            f"{label} has opset {own}, which the installed onnx {onnx.__version__} does not know. "
            f"Upgrade onnx and onnxruntime, or export the model with opset {newest} or lower."
        )
    graphs: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in graphs:
        for node in ir.traversal.RecursiveGraphIterator(graph):
            if node.domain == "" and (definition_version(node.op_type, own) or 0) > newest:
                raise OnnxqError(
                    f"{label} uses the {node.op_type} of opset {own}, and ONNX Runtime "
                    f"{ort.__version__} runs up to opset {newest}. Export the model with that."
                )
        graph.opset_imports[""] = newest


@cache
def _newest_runnable_opset() -> int:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        header = f'<ir_version: 8, opset_import: ["": {opset}]>'
        probe = onnx.parser.parse_model(header + "g (float x) => (float y) { y = Neg (x) }")
        try:
            ort.InferenceSession(probe.SerializeToString(), options, enable_fallback=False)
        except Exception:  # The runtime's exceptions share no other base.
            continue
        break
    return opset
