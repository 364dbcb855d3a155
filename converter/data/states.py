"""Telling which inputs hold a state, and which output gives each its next value.

A state returns by the most direct way through the graph to an output of its own type and shape.
Names only break ties.
"""

import re
from collections.abc import Collection

import onnx_ir as ir

from onnxq.data.flow import Flow, Way
from onnxq.passes.core.graph import fed_inputs, is_float, is_op, name_of
from onnxq.passes.core.protos import infer_types

_BEFORE = {"in", "input", "i", "0", "1", "init", "initial", "prev", "previous", "past", "old"}
_AFTER = {"out", "output", "o", "n", "1", "new", "next", "final", "last", "updated", "present"}
_LENGTH = re.compile("past|total|seq|len|time|cache", re.IGNORECASE)
# An LSTM with a projection has so many layers between one state and the next.
_MOST_LAYERS = 2

Pair = tuple[ir.Value, ir.Value]


def returning_states(
    model: ir.Model, signals: Collection[str] = (), *, are_sized: bool = False
) -> dict[str, str]:
    """Return the output that feeds each state. `signals` are inputs that are known to be none.

    Unless states `are_sized` by the data, only their batch size may be dynamic.
    """
    if len(fed_inputs(model)) < 2:
        return {}
    if any(output.shape is None for output in model.graph.outputs):
        model = _with_output_shapes(model)
    inputs, outputs, flow = fed_inputs(model), list(model.graph.outputs), Flow(model)
    open_ = [x for x in inputs if x.name not in signals and (are_sized or _has_known_size(x))]
    options = [pair for pair in _ranked_pairs(open_, outputs, flow) if not _grows(*pair)]
    reached = {x: flow.after(x).intersection(outputs) for x in dict(options)}
    while pairs := _matched(options, inputs):
        # Something must be the signal, as a denoiser's `audio` is, although it too comes back.
        if not signals and all(x in pairs or _is_scalar(x) for x in inputs):
            likeness = {
                x: (not _is_scalar(x), len(reached[x]), x not in flow.originals(output))
                for x, output in pairs.items()
            }
            signals = [name_of(max(likeness, key=likeness.__getitem__))]
            options = [pair for pair in options if pair[0].name not in signals]
            continue
        # A state shapes an answer, unless it only counts, or is a cell's state and answer at once.
        idle = (x for x in pairs.items() if is_float(x[0]) and reached[x[0]] <= {*pairs.values()})
        false = (
            (state, output)
            for state, output in idle
            if not _are_namesakes(state, output)
            if state is inputs[0] or not _enters_cell(state, flow)
        )
        if not (pair := next(false, None)):
            break
        options.remove(pair)
    return {name_of(state): name_of(output) for state, output in pairs.items()}


def _with_output_shapes(model: ir.Model) -> ir.Model:
    copy = model.clone()
    for output in copy.graph.outputs:
        if output.shape is None and output.producer():
            output.type = None
    infer_types(copy)
    for output, declared in zip(copy.graph.outputs, model.graph.outputs, strict=True):
        output.type = declared.type or output.type
    return copy


def _ranked_pairs(inputs: list[ir.Value], outputs: list[ir.Value], flow: Flow) -> list[Pair]:
    """Return each input with each output that could feed it, the likeliest first."""
    fitting = {x: fits for x in inputs if (fits := [y for y in outputs if _can_feed(y, x)])}
    originals = {y: flow.originals(y) for y in {y for fits in fitting.values() for y in fits}}
    beside = {y: flow.ways(sources, 0) for y, sources in originals.items()}
    ranks = {}
    for place, (state, fits) in enumerate(fitting.items()):
        ways = flow.ways([state], _MOST_LAYERS)
        near = [(x, way.nodes) for x, way in ways.items() if not way.layers]
        for output in (y for y in fits if originals[y] != [state]):
            # A buffer may be replaced whole, by part of what it was joined with in this step.
            joints = (nodes + way.nodes for x, nodes in near if (way := beside[output].get(x)))
            is_named = _are_namesakes(state, output)
            found = [ways[output]] if output in ways else []
            found += [Way(0, True, x) for x in joints if not found and is_float(state)]
            if found or is_named:
                way = min(found, default=Way(_MOST_LAYERS + 1))
                ranks[state, output] = way.layers, way.computes, not is_named, way.nodes, -place
    return sorted(ranks, key=ranks.__getitem__)


def _matched(options: list[Pair], inputs: list[ir.Value]) -> dict[ir.Value, ir.Value]:
    """Take each pair in turn whose two ends are still free. Return them in the inputs' order."""
    pairs: dict[ir.Value, ir.Value] = {}
    for state, output in options:
        if output not in pairs.values():
            pairs.setdefault(state, output)
    return {x: pairs[x] for x in inputs if x in pairs}


def _enters_cell(state: ir.Value, flow: Flow) -> bool:
    return any(is_op(x.producer(), "GRU", "LSTM", "RNN", "Tanh") for x in flow.ways([state], 1))


def _words(value: ir.Value) -> list[str]:
    name = re.sub(r":\d+$", "", name_of(value))
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    return [part for word in words for part in (word if word in ("hn", "cn") else [word])]


def _are_namesakes(before: ir.Value, after: ir.Value) -> bool:
    """Match `state` with `stateN`, `h0` with `hn`, and `cache_in_0` with `cache_out_0`."""
    old, new = _words(before), _words(after)
    stems = [old, *_less_one(old, _BEFORE)]
    # Numbers alone, as of `input_2` and `output_2`, only count the tensors.
    named = (stem for stem in (new, *_less_one(new, _AFTER)) if not all(map(str.isdecimal, stem)))
    return before is not after and any(stem in stems for stem in named)


def _less_one(words: list[str], markers: set[str]) -> list[list[str]]:
    return [words[:at] + words[at + 1 :] for at, word in enumerate(words) if word in markers]


def _has_known_size(value: ir.Value) -> bool:
    dynamic = [str(size) for size in value.shape or () if not isinstance(size, int) or size < 0]
    return len(dynamic) <= 1 and not any(map(_LENGTH.search, dynamic))


def _grows(state: ir.Value, output: ir.Value) -> bool:
    """A decoder's cache comes back with the new tokens added."""
    return is_op(node := output.producer(), "Concat") and state in node.inputs


def _can_feed(output: ir.Value, value: ir.Value) -> bool:
    if not isinstance(value.type, ir.TensorType) or not value.shape or output.type != value.type:
        return False
    if output.shape is None:
        return True
    sizes = zip(value.shape, output.shape, strict=False)
    fixed = ((a, b) for a, b in sizes if isinstance(a, int) and isinstance(b, int))
    return len(output.shape) == len(value.shape) and all(a == b or min(a, b) < 0 for a, b in fixed)


def _is_scalar(value: ir.Value) -> bool:
    return value.shape is not None and all(size == 1 for size in value.shape)
