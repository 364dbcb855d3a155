"""Put each named node, or each read of a named constant, in an If beside a copy.

A new input chooses between the two. Later passes find the names in the first branch and quantize
that, so one session runs the model with any of its parts quantized. A bias goes with its layer.
"""

from collections.abc import Collection

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import first_node, name_of, nodes_by_name, values_by_name
from onnxq.passes.core.layers import Layer, is_layer


class AddSwitches(Pass):
    def __init__(self, nodes: Collection[str], constants: Collection[str] = ()) -> None:
        self._nodes, self._constants = nodes, constants
        self.switches: dict[str, str] = {}
        """The new input for each name."""

    def edit(self, editor: Editor) -> None:
        nodes, values = nodes_by_name(editor.model), values_by_name(editor.model)
        groups = {name: _with_bias(nodes[name]) for name in self._nodes}
        own = {node for group in groups.values() for node in group}
        reads = {name: _read_through(editor, values[name], own) for name in self._constants}
        for name, group in (*groups.items(), *((name, [x]) for name, x in reads.items())):
            switch = ir.val(editor.fresh_name(f"{name}/is_on"), ir.DataType.BOOL, [])
            editor.model.graph.inputs.append(switch)
            self.switches[name] = name_of(switch)
            _branch(editor, group, switch)
        for name, read in reads.items():
            _hand_name_on(editor, values[name], read)


def _with_bias(node: ir.Node) -> list[ir.Node]:
    slot = Layer(node).bias_slot if is_layer(node) else None
    return [node, slot[0]] if slot and slot[0] is not node else [node]


def _read_through(editor: Editor, constant: ir.Value, others: set[ir.Node]) -> ir.Node:
    """Return an Identity that gives `constant` to its readers, except for `others`."""
    uses = [use for use in constant.uses() if use.node not in others]
    result = ir.val(editor.fresh_name(f"{constant.name}/read"), constant.dtype, constant.shape)
    identity = editor.insert(first_node(constant), "Identity", [constant], [result])
    for node, index in uses:
        editor.set_input(node, index, result)
    return identity


def _hand_name_on(editor: Editor, constant: ir.Value, read: ir.Node) -> None:
    assert constant.const_value is not None
    twin = editor.constant(read, name := name_of(constant), constant.const_value)
    constant.name, twin.name = editor.fresh_name(f"{name}/copy"), name
    editor.set_input(read, 0, twin)


def _branch(editor: Editor, group: list[ir.Node], switch: ir.Value) -> None:
    copies: list[ir.Node] = []
    made: dict[ir.Value | None, ir.Value] = {}
    for node in group:
        [result], name = node.outputs, editor.fresh_name(f"{node.name}/copy")
        made[result] = ir.Value(name=name, type=result.type, shape=result.shape)
        inputs, settings = [made.get(x, x) for x in node.inputs], [*node.attributes.values()]
        copy = ir.Node(node.domain, node.op_type, inputs, settings, outputs=[made[result]])
        copy.name = name
        copies.append(copy)
    choice = editor.append_to(result, "If", suffix="switched").producer()
    assert choice is not None and choice.graph is not None
    editor.set_input(choice, 0, switch)
    choice.graph.remove(group)
    for side, nodes in (("then_branch", group), ("else_branch", copies)):
        graph = ir.Graph([], nodes[-1].outputs, nodes=nodes, name=f"{choice.name}/{side}")
        choice.attributes.add(ir.AttrGraph(side, graph))
