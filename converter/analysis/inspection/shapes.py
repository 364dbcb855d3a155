"""Working out the size of every tensor from the sizes of the inputs.

ONNX's own inference gives up at a Reshape to a computed shape, in a Loop, and at other runtimes'
operators. So nodes are inferred one at a time, and the arithmetic on shapes is carried out.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxq.analysis.inspection.operators import Sizes, evaluate, infer
from onnxq.data.config import ShapeOption
from onnxq.data.inputs import input_specs
from onnxq.passes.core.graph import (
    Array,
    array_of,
    fed_inputs,
    input_at,
    inputs_of,
    is_constant,
    is_op,
    operand,
    static_shape,
    subgraphs_of,
)

# Most image networks cannot shrink a single pixel.
_IMAGE_SIDE = 224
_LARGEST_CONTENT = 256
_LONGEST_CHAIN = 100
# Exporters give a while loop the largest integer as its count.
_ENDLESS = 2**31 - 1


def assume_sizes(model: ir.Model, shape: ShapeOption) -> list[str]:
    """Fix the sizes of the inputs, and return a sentence for each input that needed a guess."""
    guesses = []
    for value, spec in zip(fed_inputs(model), input_specs(model, shape), strict=True):
        if spec.shape is None or spec.is_sequence:
            continue
        is_image = len(spec.shape) == 4 and spec.channel_axis is not None
        sizes = [
            (_IMAGE_SIDE if is_image and axis else 1) if size is None else size
            for axis, size in enumerate(spec.shape)
        ]
        value.shape = ir.Shape(sizes)
        if None in spec.shape:
            guesses.append(f"{spec.name} is taken as {sizes}; --shape sets other sizes.")
    return guesses


class ShapeSolver:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._contents: dict[ir.Value, Array | None] = {}
        self.repeats: dict[ir.Node, int] = {}
        """How often each Loop and Scan runs its body, where that is known."""

    def solve(self, graph: ir.Graph) -> None:
        """Fill in the shapes that follow from those of the graph's inputs."""
        for node in graph:
            for value in node.outputs:
                # Declared sizes may be wrong.
                value.shape = None if value.is_graph_output() else value.shape
            if any(subgraphs_of(node)):
                self._enter(node)
            elif not _is_solved(node):
                infer(node, self._opset, {})
                if not _is_solved(node):
                    known = {value: self._content(value) for value in inputs_of(node)}
                    infer(node, self._opset, {v: x for v, x in known.items() if x is not None})

    def _content(self, value: ir.Value | None, depth: int = 0) -> Array | None:
        """Return a small tensor that rests on constants and shapes alone."""
        sizes = static_shape(value)
        if value is None or sizes is None or math.prod(sizes) > _LARGEST_CONTENT:
            return None
        if is_constant(value):
            return array_of(value)
        if value not in self._contents and (node := value.producer()) and depth < _LONGEST_CHAIN:
            self._contents.update(dict.fromkeys(node.outputs))
            feed = {source: self._stand_in(node, source, depth) for source in inputs_of(node)}
            known = {source: content for source, content in feed.items() if content is not None}
            if len(known) == len(feed) and not any(subgraphs_of(node)):
                self._contents.update(evaluate(node, self._opset, known))
        return self._contents.get(value)

    def _stand_in(self, reader: ir.Node, value: ir.Value, depth: int) -> Array | None:
        if not is_op(reader, "Shape", "Size"):
            return self._content(value, depth + 1)
        sizes = static_shape(value)
        is_countable = sizes is not None and math.prod(sizes) < 2**60
        return np.broadcast_to(np.uint8(0), sizes or ()) if is_countable else None

    def _enter(self, node: ir.Node) -> None:
        if is_op(node, "If"):
            self._branch(node)
        elif is_op(node, "Loop"):
            count = self._content(input_at(node, 0))
            is_known = count is not None and count.size == 1 and 0 <= count.item() < _ENDLESS
            trips = int(count.item()) if count is not None and is_known else None
            self._iterate(node, [(), (), *map(static_shape, node.inputs[2:])], trips, skipped=1)
        elif is_op(node, "Scan") and self._opset > 8:
            self._scan(node)

    def _branch(self, node: ir.Node) -> None:
        branches = [node.attributes[name].as_graph() for name in ("else_branch", "then_branch")]
        for branch in branches:
            self.solve(branch)
        if (condition := self._content(operand(node, 0))) is not None:
            branches = [branches[bool(condition.any())]]
        for value, *results in zip(node.outputs, *(b.outputs for b in branches), strict=False):
            if len(shapes := set(map(static_shape, results))) == 1:
                _assign(value, shapes.pop())

    def _scan(self, node: ir.Node) -> None:
        shapes = list(map(static_shape, node.inputs))
        first = len(shapes) - node.attributes.get_int("num_scan_inputs", 0)
        axes = node.attributes.get_ints("scan_input_axes") or [0] * (len(shapes) - first)
        trips = None
        for index, axis in enumerate(axes, first):
            if sizes := list(shapes[index] or ()):
                trips = sizes.pop(axis)
                shapes[index] = tuple(sizes)
        self._iterate(node, shapes, trips, skipped=0)

    def _iterate(
        self, node: ir.Node, shapes: Sequence[Sizes | None], trips: int | None, *, skipped: int
    ) -> None:
        """The body returns `skipped` results of its own, then the states, then those to stack."""
        body = node.attributes["body"].as_graph()
        for value, sizes in zip(body.inputs, shapes, strict=False):
            _assign(value, sizes)
        self.solve(body)
        states = len(shapes) - node.attributes.get_int("num_scan_inputs", 2)
        axes = dict(enumerate(node.attributes.get_ints("scan_output_axes") or (), states))
        results = zip(node.outputs, map(static_shape, body.outputs[skipped:]), strict=False)
        for index, (value, sizes) in enumerate(results):
            if index < states:
                _assign(value, sizes)
            elif sizes is not None and trips is not None:
                axis = axes.get(index, 0) % (len(sizes) + 1)
                _assign(value, (*sizes[:axis], trips, *sizes[axis:]))
        if trips is not None:
            self.repeats[node] = trips


def _assign(value: ir.Value, sizes: Sizes | None) -> None:
    if sizes is not None:
        value.shape = ir.Shape(sizes)


def _is_solved(node: ir.Node) -> bool:
    return all(static_shape(value) is not None for value in node.outputs if value.name)
