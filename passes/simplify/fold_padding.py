"""Fold a Pad with zeros into the Conv that reads it, so that no float node parts two kernels.

Does nothing for other modes or values, for negative pads, or for pads on the batch or channels.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, maker_at, scalar_of, stored_input


class FoldPadding(Pass):
    def edit(self, editor: Editor) -> None:
        for conv in editor.nodes("Conv"):
            pad = maker_at(conv, 0, "Pad")
            is_explicit = conv.attributes.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
            if not (pad and is_explicit) or (extra := _spatial_zeros(pad)) is None:
                continue
            own = conv.attributes.get_ints("pads") or [0] * len(extra)
            conv.attributes.pop("auto_pad", None)
            total = [first + second for first, second in zip(own, extra, strict=True)]
            conv.attributes["pads"] = ir.AttrInt64s("pads", total)
            editor.set_input(conv, 0, pad.inputs[0])


def _spatial_zeros(node: ir.Node) -> list[int] | None:
    if node.attributes.get_string("mode", "constant") != "constant":
        return None
    pads, fill, axes = stored_input(node, 1), input_at(node, 2), input_at(node, 3)
    if pads is None or axes or (fill and scalar_of(fill) != 0):
        return None
    sides = pads.reshape(2, -1)
    if sides[:, :2].any() or (sides < 0).any():
        return None
    return [int(size) for size in sides[:, 2:].ravel()]
