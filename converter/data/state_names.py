"""Telling which inputs hold a recurrent state, and which output gives each its next value."""

import re
from collections.abc import Iterable

import onnx_ir as ir

from onnxq.passes.core.graph import fed_inputs, inputs_of, is_op, name_of, reachable

_BEFORE = {"in", "input", "i", "0", "1", "init", "initial", "prev", "previous", "past", "old"}
_AFTER = {"out", "output", "o", "n", "1", "new", "next", "final", "last", "updated", "present"}
_STATE_WORDS = {"state", "states", "hidden", "cell", "h", "c", "hx", "cx", "memory"}
_GROWING = re.compile("past|total|seq|len|time|cache", re.IGNORECASE)
_LAYOUT_OPS = (
    *("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze"),
)
# In RNN, GRU and LSTM, initial_h and initial_c are inputs 5 and 6, and end as outputs 1 and 2.
_FINAL_OF_INITIAL = {5: 1, 6: 2}


def returning_states(model: ir.Model) -> dict[str, str]:
    """Return the output that feeds each state, by the graph or else by the names."""
    inputs, outputs = fed_inputs(model), list(model.graph.outputs)
    pairs: dict[str, str] = {}
    for value in inputs if len(inputs) > 1 else ():
        free = [x for x in outputs if x.name not in pairs.values() and _can_feed(x, value)]
        finals = _rearranged(_finals_of(value))
        matches = [x for x in free if x in finals], [x for x in free if _are_namesakes(value, x)]
        if found := next((match for match in matches if len(match) == 1), None):
            pairs[name_of(value)] = name_of(found[0])
    # Something must be the signal, as `audio_in` is, although it too has an `audio_out`.
    if all(x.name in pairs or _is_scalar(x) for x in inputs):
        states = {name_of(value) for value in inputs if is_state(value)}
        pairs.pop(next((name for name in pairs if name not in states), ""), None)
        return pairs if len(pairs) < len(inputs) else {}
    return pairs


def is_state(value: ir.Value) -> bool:
    """Tell whether an input starts a recurrent layer, or is named as if it did."""
    return bool(_finals_of(value)) or not _STATE_WORDS.isdisjoint(_words(value))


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


def _can_feed(output: ir.Value, value: ir.Value) -> bool:
    """A state keeps its size, of which only the batch may be dynamic. A decoder's cache grows."""
    if not isinstance(value.type, ir.TensorType) or not value.shape or output.type != value.type:
        return False
    dynamic = [str(size) for size in value.shape if not isinstance(size, int) or size < 0]
    if len(dynamic) > 1 or any(map(_GROWING.search, dynamic)):
        return False
    if output.shape is None:
        return True
    sizes = zip(value.shape, output.shape, strict=False)
    fixed = ((a, b) for a, b in sizes if isinstance(a, int) and isinstance(b, int))
    return len(output.shape) == len(value.shape) and all(a == b or min(a, b) < 0 for a, b in fixed)


def _is_scalar(value: ir.Value) -> bool:
    return value.shape is not None and all(size == 1 for size in value.shape)


def _finals_of(start: ir.Value) -> list[ir.Value | None]:
    """Return the last state of each recurrent layer that starts from this one."""
    uses = (use for value in _rearranged([start]) for use in value.uses())
    return [
        dict(enumerate(node.outputs)).get(_FINAL_OF_INITIAL[index])
        for node, index in uses
        if is_op(node, "RNN", "GRU", "LSTM") and index in _FINAL_OF_INITIAL
    ]


def _rearranged(seeds: Iterable[ir.Value | None]) -> list[ir.Value]:
    """Return these tensors, and all that hold their values in another layout."""

    def after(value: ir.Value) -> list[ir.Value]:
        moves = (node for node in value.consumers() if is_op(node, *_LAYOUT_OPS))
        moves = (x for x in moves if x.op_type == "Concat" or inputs_of(x)[0] is value)
        return [result for node in moves for result in node.outputs]

    return reachable(seeds, after)
