"""Write a nearest Resize in the forms that every runtime reads alike.

One that repeats each value becomes the asymmetric kind that rounds down, and any other a Gather on
each axis. Does nothing where a shape is not static, or for a Resize that crops.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array, operand, static_shape, stored_input

# Each takes the places in the result, the scale, and the sizes before and after.
_COORDINATES: dict[str, Callable[[Array, Array, int, int], Array]] = {
    "align_corners": lambda x, _, old, new: x * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda x, scale, *_: x / scale,
    "half_pixel": lambda x, scale, *_: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, _, new: ((x + 0.5) / scale - 0.5) * (new > 1),
    "tf_half_pixel_for_nn": lambda x, scale, *_: (x + 0.5) / scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}
_PLAIN = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class PickNearest(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Resize"):
            if picks := nearest_picks(node):
                _rewrite(editor, node, picks)


def nearest_picks(node: ir.Node, mode: str | None = None) -> dict[int, Array]:
    """Return each value's source on each axis that changes, by its own or this `nearest_mode`."""
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    settings = node.attributes
    locate = _COORDINATES.get(settings.get_string("coordinate_transformation_mode", "half_pixel"))
    if not (before and after and locate) or settings.get_string("mode", "nearest") != "nearest":
        return {}
    scales = np.divide(after, before, dtype=np.float32)
    if (given := stored_input(node, 2)) is not None and given.size:
        scales[list(settings.get_ints("axes") or range(len(before)))] = given
    rounding = _ROUNDINGS[mode or settings.get_string("nearest_mode", "round_prefer_floor")]
    return {
        axis: rounding(locate(np.arange(new, dtype=np.float32), scales[axis], old, new))
        .clip(0, old - 1)
        .astype(np.int64)
        for axis, (old, new) in enumerate(zip(before, after, strict=True))
        if scales[axis] != 1
    }


def _rewrite(editor: Editor, node: ir.Node, picks: dict[int, Array]) -> None:
    source = operand(node, 0)
    sizes = static_shape(source) or ()
    repeated = {a: np.arange(sizes[a]).repeat(len(x) // sizes[a]) for a, x in picks.items()}
    if all(np.array_equal(picks[axis], repeated[axis]) for axis in picks):
        for name, setting in _PLAIN.items():
            if node.attributes.get_string(name) != setting:
                node.attributes[name], editor.modified = ir.AttrString(name, setting), True
        return
    for axis, places in picks.items():
        stored = editor.constant(node, f"{node.name}/places", places)
        if axis == max(picks):
            editor.change(node, "Gather", [source, stored], ir.AttrInt64("axis", axis))
        else:
            wish = f"{node.name}/picked"
            source = editor.before(node, "Gather", [source, stored], wish, source.dtype, axis=axis)
