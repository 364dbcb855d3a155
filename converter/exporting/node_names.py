"""Naming exported nodes after their modules, so that a glob can select a part of the network."""

import ast

import onnx_ir as ir

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.graph import is_op, name_of, operand

_SCOPES = "pkg.torch.onnx.name_scopes"
# The scope of a node that torch adds outside any module, such as one that reads an input's size.
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"


def name_after_modules(model: ir.Model, root: str = "") -> None:
    """Give names such as `/layer1/0/conv1/Conv`. `root` is a wrapper's path, which is left out."""
    editor = Editor(model)
    for node in editor.nodes():
        path = f"{_module_of(node)}.".removeprefix(root).split(".")
        node.name = editor.fresh_name("/".join(["", *filter(None, path), node.op_type]))


def _module_of(node: ir.Node) -> str:
    # A convolution that took in its batch norm has the scope of the norm.
    if is_op(node, "Conv", "ConvTranspose"):
        module, _, parameter = name_of(operand(node, 1)).rpartition(".")
        if parameter == "weight":
            return module
    *modules, _ = ast.literal_eval(node.metadata_props.get(_SCOPES, "[]")) or [""]
    return str(modules[-1]) if modules and modules[-1] != _NO_MODULE else ""
