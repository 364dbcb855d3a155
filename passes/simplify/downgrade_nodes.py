"""Write each node as an older opset does, from 13 on. ONNX's converter has few ways down.

- An attribute that the opset lacks goes, if it has the value that was once implied.
- A reduction's stored axes become an attribute.
- A Split into a number of parts gets their sizes, where the axis has a known size.
- A Shape with a start or an end is followed by a Slice.
- A GridSample's mode gets its old name.

Any other node stays as it is, and `misfit_of` tells whether the opset takes it.
"""

import numpy as np
import onnx
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, operand, opset_of, stored_input
from onnxq.passes.core.schemas import definition_version

OLDEST_DOWNGRADE = 13
# What went without saying before the attribute came, where that is not its default.
_IMPLIED = {("RoiAlign", "coordinate_transformation_mode"): "output_half_pixel"}
# The first counts only for empty tensors. The others count only for types that came with them.
_IDLE = ("allowzero", "round_mode", "saturate")
_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic"}


class DowngradeNodes(Pass):
    def __init__(self, opset: int) -> None:
        self._opset = opset

    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not (schemas := _schemas(node, opset_of(editor.model), self._opset)):
                continue
            new, old = schemas
            lacking = node.attributes.keys() - old.attributes.keys()
            if is_op(node, "Split") and "num_outputs" in lacking:
                _list_sizes(editor, node)
            elif is_op(node, "Shape") and lacking:
                _slice_afterwards(editor, node)
            elif is_op(node, "GridSample") and _default(old, "mode") != _default(new, "mode"):
                mode = node.attributes.get_string("mode", "linear")
                node.attributes["mode"] = ir.AttrString("mode", _OLD_MODES.get(mode, mode))
                editor.modified = True
            elif "axes" in old.attributes and "axes" not in new.attributes:
                _state_axes(editor, node)
            for name in lacking & node.attributes.keys():
                if name in _IDLE or _is_implied(node, name, new):
                    del node.attributes[name]
                    editor.modified = True


def misfit_of(node: ir.Node, own: int, opset: int) -> str | None:
    """Say what an older opset lacks for a node of the opset `own`, types aside."""
    if not (schemas := _schemas(node, own, opset)):
        return None
    new, old = schemas
    added = new.attributes.keys() - old.attributes.keys()
    lacking = [name for name in added if not _is_implied(node, name, new)]
    is_moved = is_op(node, "DFT")  # Its axis was an attribute, with another default.
    extra = enumerate(new.inputs[len(old.inputs) :], len(old.inputs))
    lacking += [slot.name for index, slot in extra if is_moved or input_at(node, index)]
    subject = f"the {node.op_type} of opset {opset}"
    return f"{subject} has no {min(lacking)}, which {node.name} needs" if lacking else None


def _schemas(
    node: ir.Node, own: int, opset: int
) -> tuple[onnx.defs.OpSchema, onnx.defs.OpSchema] | None:
    """Return the node's own definition and the older one, if there are two."""
    new, old = (definition_version(node.op_type, version) for version in (own, opset))
    if node.domain or not new or not old or new == old:
        return None
    return onnx.defs.get_schema(node.op_type, new), onnx.defs.get_schema(node.op_type, old)


def _default(schema: onnx.defs.OpSchema, name: str) -> object:
    stated = schema.attributes[name].default_value
    return ir.serde.deserialize_attribute(stated).value if stated.name else None


def _is_implied(node: ir.Node, name: str, schema: onnx.defs.OpSchema) -> bool:
    default, given = _default(schema, name), node.attributes.get(name)
    if given is not None and name == "dilations":
        return set(given.as_ints()) == {1}
    implied = _IMPLIED.get((node.op_type, name), default)
    return (default if given is None else given.value) == implied


def _state_axes(editor: Editor, reduction: ir.Node) -> None:
    if (axes := stored_input(reduction, 1)) is None:
        return
    reduction.resize_inputs(1)
    editor.modified = True
    if axes.size:
        reduction.attributes["axes"] = ir.AttrInt64s("axes", axes.ravel().tolist())
        reduction.attributes.pop("noop_with_empty_axes", None)


def _list_sizes(editor: Editor, split: ir.Node) -> None:
    count, shape = split.attributes.pop("num_outputs").as_int(), operand(split, 0).shape
    editor.modified = True
    if shape and isinstance(size := shape[split.attributes.get_int("axis", 0)], int):
        sizes = np.diff(np.minimum(np.arange(count + 1) * -(-size // count), size))
        editor.set_input(split, 1, editor.constant(split, f"{split.name}/sizes", sizes))


def _slice_afterwards(editor: Editor, shape: ir.Node) -> None:
    ends = shape.attributes.get_int("start", 0), shape.attributes.get_int("end", 2**31)
    editor.change(shape, "Shape", shape.inputs)
    bounds = [editor.integers(shape, f"{shape.name}/bound", [x]) for x in ends]
    editor.append_to(shape.outputs[0], "Slice", *bounds, suffix="whole")
    shape.outputs[0].shape = None
