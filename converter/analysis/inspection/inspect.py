"""`onnxq.inspect`: the facts of a model, and its problems on a target."""

from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from onnxq.analysis.config import InspectConfig
from onnxq.analysis.inspection.macs import is_counted, macs_of, omissions, total_macs
from onnxq.analysis.inspection.refusals import Finding, findings
from onnxq.analysis.inspection.result import Inspection, LayerFacts, Port, Problem
from onnxq.analysis.inspection.runtimes import MALFORMED, MALFORMED_REASON, runtime_fits
from onnxq.analysis.inspection.shapes import ShapeSolver, assume_sizes
from onnxq.analysis.inspection.slowness import slow_layers
from onnxq.analysis.inspection.storage import count_parameters, size_by_type, type_name
from onnxq.analysis.precisions import precision_of
from onnxq.data.config import ShapeOption
from onnxq.exporting.pretrained import graphs_of
from onnxq.io.load import LoadedModel, ModelSource
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of, opset_of
from onnxq.passes.core.map_types import map_type_of
from onnxq.passes.core.protos import flaw_of
from onnxq.runtime.named import named_copy
from onnxq.runtime.versions import oldest_runtime
from onnxq.targets.names import target_named
from onnxq.targets.rules import Breach
from onnxq.targets.target import Target


def inspect(
    model: ModelSource, *, target: str | None = None, shape: ShapeOption = None
) -> Inspection:
    """Describe `model`, a file, a folder or an `onnx.ModelProto`, without running it.

    The keywords are the flags of `onnxq inspect`. A refusal by `target` raises nothing: it is in
    the result's `problems`, and sets `is_refused`, as a wrong answer sets `answers_wrongly`.
    With no `target`, `runtimes` says where it runs.
    """
    config = InspectConfig.of(target=target, shape=shape)
    rules = target_named(config.target) if config.target else None
    graphs = graphs_of(model)
    if config.shape and len(graphs.preferred) > 1:
        raise OnnxqError(f"--shape is for one graph, and {graphs.label} has several. Name one.")
    parts = {graphs.prefix_of(x): _checked(x, rules, config.shape) for x in graphs.preferred}
    return replace(Inspection.of_graphs(parts), size_bytes=graphs.size_bytes)


def _checked(source: LoadedModel, rules: Target | None, shape: ShapeOption) -> Inspection:
    try:
        return _inspect(source, rules, shape)
    except MALFORMED as error:
        # Checked only now, since runtimes accept many models that the checker does not.
        flaw = flaw_of(source.model) or MALFORMED_REASON
        raise OnnxqError(
            f"{source.label} is not a valid ONNX model: {flaw} Export it again."
        ) from error


def _inspect(source: LoadedModel, rules: Target | None, shape: ShapeOption) -> Inspection:
    named = named_copy(source.model, source.label)
    flat = named.model
    # Before any size is assumed, so that no problem rests on a guess.
    problems, runtimes = [], [] if rules else runtime_fits(source.model, flat)
    if rules:
        problems = _grouped([*findings(source.model, flat, rules), *slow_layers(flat, rules)])
    assumptions = assume_sizes(flat, shape)
    solver = ShapeSolver(opset_of(flat))
    solver.solve(flat.graph)
    layers = [
        LayerFacts(name, named.aliases[name], node.op_type, precision_of(node), macs_of(node))
        for node in flat.graph.all_nodes()
        if is_counted(node) and (name := name_of(node))
    ]
    return Inspection(
        inputs=[_port(value) for value in fed_inputs(source.model)],
        outputs=[_port(value) for value in source.model.graph.outputs],
        opset=opset_of(source.model),
        parameters=count_parameters(flat),
        macs=total_macs(flat.graph, solver.repeats),
        assumptions=[*assumptions, *omissions(flat, solver.repeats)],
        size_bytes=source.size_bytes,
        size_by_type=size_by_type(source.model),
        layers=layers,
        target=rules.name if rules else None,
        problems=problems,
        ir_version=source.model.ir_version,
        oldest_onnxruntime=oldest_runtime(source.model),
        runtimes=runtimes,
    )


def _grouped(findings: Iterable[Finding]) -> list[Problem]:
    nodes: dict[Breach, dict[str, None]] = {}
    for node, breach in findings:
        nodes.setdefault(breach, {}).update({name_of(node): None} if node else {})
    return [Problem(x.severity, x.message, list(names), x.falls_back) for x, names in nodes.items()]


def _port(value: ir.Value) -> Port:
    sizes = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    kind = _type_name(value.type)
    if maps := map_type_of(value):
        kind = "map" if maps.HasField("map_type") else "sequence of map"
    return Port(name_of(value), kind, None if value.shape is None else sizes)


def _type_name(kind: ir.TypeProtocol | None) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        wrapper = "sequence" if isinstance(kind, ir.SequenceType) else "optional"
        return f"{wrapper} of {_type_name(kind.elem_type)}"
    return "unknown" if kind is None or kind.dtype is None else type_name(kind.dtype)
