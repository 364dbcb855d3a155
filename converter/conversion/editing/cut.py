"""`--inputs` and `--outputs`: the part of a model between named tensors."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxq.conversion.steps.selection import split_names
from onnxq.data.batches import Batch
from onnxq.passes.core.editor import Editor, is_read
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.graph import fed_inputs, is_constant, name_of, nodes_by_name, values_by_name
from onnxq.runtime.named import Named
from onnxq.runtime.session import Runtime
from onnxq.runtime.tracer import Tracer


def cut(original: Named, inputs: Sequence[str], outputs: Sequence[str]) -> ir.Model:
    """Return a copy with new ends. A side that is not named keeps what the rest still needs."""
    model = original.model.clone()
    graph = model.graph
    starts = _tensors_named(model, original.aliases, "--inputs", inputs)
    ends = _tensors_named(model, original.aliases, "--outputs", outputs)
    if ends:
        graph.outputs.clear()
        graph.outputs.extend(ends)
    fed, editor = fed_inputs(model), Editor(model)
    for index, value in enumerate(starts):
        if not value.is_graph_input():
            starts[index] = ir.Value()
            editor.replace(value, starts[index])
            graph.inputs.append(starts[index])
    editor.sweep()
    if idle := [name_of(value) for value in starts if not value.uses()]:
        raise OnnxqError(
            f"--inputs names {idle[0]!r}, which no node on the way to the outputs "
            f"({', '.join(map(name_of, graph.outputs))}) reads. Name a tensor before them."
        )
    kept = [value for value in fed if is_read(value)]
    graph.inputs.clear()
    graph.inputs.extend(dict.fromkeys([*starts, *kept]))
    return model


def undescribed_ends(model: ir.Model) -> dict[str, ir.Value]:
    """Return the inputs and outputs that lack the type or the rank that ONNX demands of them."""
    ends = (*model.graph.inputs, *model.graph.outputs)
    return {name_of(value): value for value in ends if value.type is None or value.shape is None}


def describe_ends(model: ir.Model, whole: ir.Model, sample: Batch, runtime: Runtime) -> None:
    """Learn what shape inference could not tell, from a run of the uncut model."""
    ends = undescribed_ends(model)
    values = values_by_name(whole)
    for name, content in next(feeds_at(whole, [*ends], iter([sample]), runtime)).feed.items():
        ends[name].type = ends[name].type or values[name].type
        if hasattr(content, "ndim"):
            ends[name].shape = ir.Shape([None] * content.ndim)


def feeds_at(
    whole: ir.Model, names: Sequence[str], batches: Iterator[Batch], runtime: Runtime
) -> Iterator[Batch]:
    """Turn samples for the uncut model into the values of some of its tensors."""
    tracer = Tracer(whole, names, lambda part: runtime.open_part(part, "the uncut model"))
    for batch in batches:
        feed = {name: value for seen in tracer.run(batch.feed) for name, value in seen.items()}
        yield Batch(feed, batch.count, batch.labels, batch.padding, unknown=batch.unknown)


def _tensors_named(
    model: ir.Model, aliases: dict[str, str], flag: str, entries: Sequence[str]
) -> list[ir.Value]:
    """A layer's name or alias stands for its result."""
    results = {name: node.outputs[0] for name, node in nodes_by_name(model).items()}
    by_alias = {aliases[name]: value for name, value in results.items() if name in aliases}
    known, found = by_alias | results | values_by_name(model), []
    for name in split_names(entries, known):
        if (value := known.get(name)) is None:
            raise OnnxqError(
                f"{flag} names {name!r}, which is no tensor or node of the model."
                f"{did_you_mean(name, known)} `onnxq inspect` lists the layers."
            )
        if is_constant(value) or value.graph is not model.graph:
            kind = "a stored weight" if is_constant(value) else "inside an If, Loop or Scan"
            raise OnnxqError(
                f"{flag} names {name!r}, which is {kind}. "
                "Name a tensor that the main graph computes."
            )
        found.append(value)
    return list(dict.fromkeys(found))
