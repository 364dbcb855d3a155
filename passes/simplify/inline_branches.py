"""Put in place of each If with a stored condition the branch that it takes."""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import scalar_of


class InlineBranches(Pass):
    def edit(self, editor: Editor) -> None:
        # The inner ones first, since an outer one removes the branch that it does not take.
        for node in reversed(editor.nodes("If")):
            if (condition := scalar_of(node.inputs[0])) is not None:
                branch = node.attributes["then_branch" if condition else "else_branch"]
                _inline(editor, node, branch.as_graph())


def _inline(editor: Editor, choice: ir.Node, branch: ir.Graph) -> None:
    assert choice.graph is not None
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    for name in list(branch.initializers):
        choice.graph.register_initializer(branch.initializers.pop(name))
    branch.remove(nodes)
    choice.graph.insert_before(choice, nodes)
    for old, new in zip(choice.outputs, results, strict=True):
        editor.replace(old, editor.before(choice, "Identity", [new], f"{old.name}/taken"))
    editor.remove(choice)
