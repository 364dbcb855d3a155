"""Give GroupQueryAttention the tensor that a Split would part into its query, key and value.

The node's metadata keeps their names. `UnpackQkv` undoes it, for the commands that go layer by
layer. Does nothing if another node reads one of the three.
"""

import json

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    input_at,
    is_contrib_op,
    name_of,
    operand,
    sole_consumer,
    stored_input,
)

_KEY = "onnxq.split"


class PackQkv(Pass):
    def edit(self, editor: Editor) -> None:
        for split in editor.nodes("Split"):
            node, parts = sole_consumer(split.outputs[0]), tuple(split.outputs)
            if not (node and is_contrib_op(node, "GroupQueryAttention")):
                continue
            is_own = parts == tuple(node.inputs[:3]) and all(map(sole_consumer, parts))
            if is_own and split.attributes.get_int("axis", 0) in (-1, 2):
                widths = stored_input(split, 1)
                names = [name_of(split), *map(name_of, parts)]
                node.metadata_props[_KEY] = json.dumps(
                    [names, widths is not None and widths.tolist()]
                )
                for index, value in enumerate([operand(split, 0), None, None]):
                    editor.set_input(node, index, value)


class UnpackQkv(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if _KEY not in node.metadata_props or input_at(node, 1):
                continue
            (name, *names), widths = json.loads(node.metadata_props.pop(_KEY))
            packed = operand(node, 0)
            parts = [ir.val(editor.fresh_name(x), packed.dtype) for x in names]
            if widths:
                sizes = editor.integers(node, f"{name}/widths", widths)
                split = editor.insert(node, "Split", [packed, sizes], parts, axis=-1)
            else:
                split = editor.insert(node, "Split", [packed], parts, axis=-1, num_outputs=3)
            split.name = name
            for index, value in enumerate(parts):
                editor.set_input(node, index, value)
