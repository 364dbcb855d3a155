"""Rotate a residual stream, inside the weights that write and read it.

The model's outputs stay as they were. Norms keep their nodes, which runtimes fuse, with gains of
one and biases of zero. Where no weight can take the rotation, a MatMul is added.
"""

from functools import cache, partial

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.channel_flow import Gain, Slot
from onnxq.passes.core.channels import absorb_offsets
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    Array,
    array_of,
    first_node,
    maker_of,
    operand,
    reads_of,
    shape_of,
)
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.orthogonal import Orthogonal
from onnxq.passes.core.streams import Stream, Turn


class RotateStream(Pass):
    """`stream` is of the model that the pass is run on."""

    def __init__(self, stream: Stream, seed: int) -> None:
        self._stream, self._q = stream, Orthogonal(stream.width, seed)

    def edit(self, editor: Editor) -> None:
        stream = self._stream
        for value in dict.fromkeys(stream.changed):
            value.name = editor.fresh_name(f"{value.name}/rotated")
        for value in stream.entries:
            self._enter(editor, value, stream.exits.get(value, []))
        for value, readers in stream.exits.items():
            if value not in stream.entries:
                self._leave(editor, value, readers)
        done = set[tuple[ir.Value, int]]()
        self._turn(editor, list(stream.writers), done)
        for turn in stream.readers:
            if turn.gain and turn.gain.bias and (bias := _vector(turn.gain.bias)).any():
                absorb_offsets(editor, Layer(turn.slot[0]), bias)
        self._turn(editor, list(stream.readers), done)
        for gain, fate in stream.gains.items():
            if fate != "folded":
                self._replace(editor, gain, is_bridge=fate == "bridge")
        _neutralize(editor, list(stream.gains))

    def _turn(self, editor: Editor, turns: list[Turn], done: set[tuple[ir.Value, int]]) -> None:
        """A weight changes in place, as all its uses agree. So it stays shared, and tied."""
        for turn in turns:
            value, gains = operand(*turn.slot), _vector(turn.gain.factors) if turn.gain else 1.0
            if (side := (value, turn.axis % len(shape_of(value)))) in done:
                continue
            rotate = partial(self._q.apply, axis=turn.axis, gains=gains)
            turned = editor.derived(first_node(value), [value], rotate)
            if self._stream.stays_shared(value):
                value.const_value = turned.const_value
                value.name = editor.fresh_name(f"{value.name}/rotated")
                done.add(side)
            else:
                editor.set_input(*turn.slot, turned)

    def _enter(self, editor: Editor, value: ir.Value, others: list[Slot]) -> None:
        assert value.graph is not None
        readers = [use for use in value.uses() if use not in others]
        first = next(node for node in value.graph if value in reads_of(node))
        matrix = editor.constant(first, f"{value.name}/rotation", self._q.apply(self._identity()))
        rotated = editor.alike(first, "MatMul", [value, matrix], f"{value.name}/rotated")
        for node, index in readers:
            editor.set_input(node, index, rotated)

    def _leave(self, editor: Editor, value: ir.Value, readers: list[Slot]) -> None:
        others = [use for use in value.uses() if use not in readers]
        _multiply(editor, value, self._q.undo(self._identity()))
        for node, index in others:
            editor.set_input(node, index, value)

    def _replace(self, editor: Editor, gain: Gain, *, is_bridge: bool) -> None:
        """Undo the rotation and apply the gain in one product. A bridge also rotates again."""
        again = self._q.apply if is_bridge else np.asarray
        matrix = again(self._q.undo(self._identity()) * _vector(gain.factors))
        result = _multiply(editor, gain.result, matrix)
        if gain.bias:
            bias = again(_vector(gain.bias))
            stored = editor.constant(maker_of(result), f"{result.name}/bias", bias)
            editor.append_to(result, "Add", stored, suffix="product")

    def _identity(self) -> Array:
        return np.eye(self._q.width, dtype=np.float32)


def _multiply(editor: Editor, value: ir.Value, matrix: Array) -> ir.Value:
    stored = editor.constant(maker_of(value), f"{value.name}/rotation", matrix)
    return editor.append_to(value, "MatMul", stored, suffix="rotated")


def _neutralize(editor: Editor, gains: list[Gain]) -> None:
    @cache
    def filled(first: ir.Node, shape: tuple[int, ...], number: int) -> ir.Value:
        content = np.full(shape, number, np.float32)
        return editor.constant(first, "rotation/ones" if number else "rotation/zeros", content)

    for gain in gains:
        for slot, number in zip(gain.slots, (1, 0), strict=False):
            first = first_node(slot[0].outputs[0])
            editor.set_input(*slot, filled(first, shape_of(operand(*slot)), number))


def _vector(slot: Slot) -> Array:
    return array_of(operand(*slot)).ravel()
