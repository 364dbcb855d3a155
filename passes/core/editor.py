"""The contract of a pass, and the edits that passes are made of."""

import abc
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from onnxq.passes.core.graph import (
    Array,
    all_values,
    is_op,
    maker_of,
    name_of,
    read,
    subgraphs_of,
)

_MOST_VALUES_KEPT = 2**12


class Editor:
    """Adds nodes and constants to a model, under names that nothing in it has."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.modified = False
        self._uses: Counter[str] = Counter()

    @cached_property
    def _taken(self) -> set[str]:
        """Gathered late, since most passes find nothing to add."""
        model = self.model
        return {*map(name_of, all_values(model)), *map(name_of, model.graph.all_nodes())}

    def nodes(self, *op_types: str) -> list[ir.Node]:
        """Return the nodes that every graph has now, in graph order: all, or these operators."""
        return [x for x in self.model.graph.all_nodes() if not op_types or is_op(x, *op_types)]

    def fresh_name(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._taken.add(name)
        return name

    def constant(self, near: ir.Node, wish: str, content: Array | ir.TensorProtocol) -> ir.Value:
        """Store a constant in the graph of the node `near`."""
        assert near.graph is not None
        tensor = ir.Tensor(content) if isinstance(content, np.ndarray) else content
        value = ir.val(self.fresh_name(wish), tensor.dtype, tensor.shape.numpy())
        value.const_value = tensor
        near.graph.register_initializer(value)
        self.modified = True
        return value

    def integers(self, near: ir.Node, wish: str, numbers: ArrayLike) -> ir.Value:
        """Store sizes, axes or indices, which ONNX takes as int64."""
        return self.constant(near, wish, np.array(numbers, np.int64))

    def derived(
        self,
        near: ir.Node,
        sources: Sequence[ir.Value],
        compute: Callable[..., Array],
        *,
        shape: Sequence[int] | None = None,
        dtype: ir.DataType | None = None,
    ) -> ir.Value:
        """Store a function of constants, by default of the first one's shape and type.

        A large one is computed each time it is read, so that a model is never twice in memory.
        """
        tensors = [source.const_value for source in sources if source.const_value is not None]
        result_type = dtype or tensors[0].dtype

        def evaluate() -> ir.Tensor[Any]:
            result = compute(*map(read, tensors))
            return ir.Tensor(np.asarray(result, result_type.numpy(), order="C"))

        result_shape = ir.Shape(tensors[0].shape.numpy() if shape is None else shape)
        is_small = math.prod(result_shape.numpy()) <= _MOST_VALUES_KEPT
        lazy = ir.LazyTensor(evaluate, result_type, result_shape, cache=is_small)
        return self.constant(near, name_of(sources[0]), lazy)

    def before(
        self,
        anchor: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        wish: str,
        dtype: ir.DataType | None = ir.DataType.FLOAT,
        **attributes: Any,
    ) -> ir.Value:
        """Insert a node with one result before `anchor`, and return the result."""
        result = ir.val(self.fresh_name(wish), dtype)
        self.insert(anchor, op_type, inputs, [result], **attributes)
        return result

    def alike(
        self, anchor: ir.Node, op_type: str, inputs: list[ir.Value], wish: str, **attributes: Any
    ) -> ir.Value:
        """Do as `before`, for a result with the type and the shape of the first input."""
        result = self.before(anchor, op_type, inputs, wish, inputs[0].dtype, **attributes)
        result.shape = inputs[0].shape
        return result

    def cast(self, anchor: ir.Node, value: ir.Value, wish: str, to: ir.DataType | None) -> ir.Value:
        return self.before(anchor, "Cast", [value], wish, to, to=to)

    def transpose(self, anchor: ir.Node, matrix: ir.Value) -> ir.Value:
        """Insert a Transpose of a stored matrix, which so stays stored once."""
        result = self.alike(anchor, "Transpose", [matrix], f"{matrix.name}/transposed", perm=[1, 0])
        result.shape = matrix.shape and ir.Shape([*matrix.shape][::-1])
        return result

    def insert(
        self,
        anchor: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        outputs: Sequence[ir.Value],
        **attributes: Any,
    ) -> ir.Node:
        """Insert a node before `anchor`."""
        name = self.fresh_name(f"{outputs[0].name}/{op_type}")
        node = _node(op_type, inputs, attributes, outputs, name)
        anchor.prepend(node)
        self.modified = True
        return node

    def append_to(
        self, value: ir.Value, op_type: str, *operands: ir.Value, suffix: str, **attributes: Any
    ) -> ir.Value:
        """Pass a node's result through a new node, which takes over its name and its readers."""
        result = ir.Value(name=value.name, type=_copy_of(value.type), shape=value.shape)
        value.name = self.fresh_name(f"{value.name}/{suffix}")
        if value.is_graph_output() and value.shape is not None:
            # An output's declared sizes may be wrong, and a runtime plans buffers by inner ones.
            value.shape = ir.Shape([None] * len(value.shape))
        value.replace_all_uses_with(result, replace_graph_outputs=True)
        name = self.fresh_name(f"{result.name}/{op_type}")
        maker_of(value).append(_node(op_type, [value, *operands], attributes, [result], name))
        self.modified = True
        return result

    def change(
        self, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], *attributes: ir.Attr
    ) -> None:
        """Make `node` another standard operator, under the same name."""
        node.domain, node.op_type = "", op_type
        node.resize_inputs(0)
        for index, value in enumerate(inputs):
            self.set_input(node, index, value)
        node.attributes.clear()
        node.attributes.update((attribute.name, attribute) for attribute in attributes)

    def chain(
        self, node: ir.Node, first: ir.Value, steps: Sequence[tuple[str, ir.Value]], wish: str
    ) -> None:
        """Make `node` the end of a chain, in which each step is an operator and its other input."""
        for op_type, other in steps[:-1]:
            first = self.before(node, op_type, [first, other], wish, node.outputs[0].dtype)
        op_type, *others = steps[-1] if steps else ("Identity",)
        self.change(node, op_type, [first, *others])

    def set_input(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        node.replace_input_with(index, value)
        self.modified = True

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Let `new` stand in for `old`, under its name: one name always means one tensor."""
        name = old.name
        old.name = self.fresh_name(f"{name}/replaced")
        new.name, new.type, new.shape = name, _copy_of(old.type), old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.modified = True

    def remove(self, node: ir.Node) -> None:
        """Take out a node whose results nothing reads."""
        assert node.graph is not None
        # A name means one tensor, so those that it had are not free again.
        self._taken.update([name_of(node), *map(name_of, node.outputs)])
        for inner in (child for graph in subgraphs_of(node) for child in graph.all_nodes()):
            inner.resize_inputs(0)
        node.graph.remove(node, safe=True)
        self.modified = True

    def sweep(self) -> None:
        """Take out every node and constant that no output depends on."""
        for graph in reversed(list(self.model.graphs())):
            for node in reversed(graph):
                if not any(is_read(value) for value in node.outputs):
                    self.remove(node)
            for name, value in list(graph.initializers.items()):
                if not is_read(value) and not value.is_graph_input():
                    del graph.initializers[name]
                    self.modified = True


class Pass(ir.passes.InPlacePass):
    """A rewrite of every graph of a model. It reports whether it changed anything."""

    @abc.abstractmethod
    def edit(self, editor: Editor) -> None:
        """Make the changes. What they leave unused is removed afterwards."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor = Editor(model)
        self.edit(editor)
        if editor.modified:
            editor.sweep()
        return ir.passes.PassResult(model, editor.modified)


class NamedNodesPass(Pass):
    """A pass for the nodes that a plan names."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names)

    def named(self, editor: Editor) -> list[ir.Node]:
        return [node for node in editor.nodes() if node.name in self._names]


def run_passes(model: ir.Model, *passes: ir.passes.PassBase) -> bool:
    """Run passes in order. A failure names the pass and those that ran before it."""
    return ir.passes.Sequential(*passes)(model).modified


def retype(value: ir.Value, dtype: ir.DataType) -> None:
    """Change the type of one tensor. Type objects may be shared, so they are never edited."""
    value.type = ir.TensorType(dtype)


def _node(
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: dict[str, Any],
    outputs: Sequence[ir.Value],
    name: str,
) -> ir.Node:
    # onnx-ir takes longer to tell an attribute's kind than to make the node.
    known = {k: ir.AttrInt64(k, x) for k, x in attributes.items() if isinstance(x, int)}
    if len(known) == len(attributes):
        return ir.Node("", op_type, inputs, list(known.values()), outputs=outputs, name=name)
    return ir.node(op_type, inputs, attributes, outputs=outputs, name=name)


def _copy_of(kind: ir.TypeProtocol | None) -> ir.TypeProtocol | None:
    return ir.TensorType(kind.dtype) if isinstance(kind, ir.TensorType) else kind


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
