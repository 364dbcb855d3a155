"""Make an image model take raw uint8 pixels, and normalize them in the graph.

The float input becomes `input` → Cast → Sub → Mul, then a Transpose if the layouts differ and a
Cast if the network is not float32. The Cast comes first because TensorRT allows nothing else on a
uint8 input. For a BGR network, a Gather after it swaps red and blue. A sole output is named
`output`. Tensors that held either name are renamed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.defaults import FIRST_FREE_IR_VERSION
from onnxq.passes.core.editor import Editor
from onnxq.passes.core.graph import all_values

Layout = Literal["nchw", "nhwc"]

INPUT_NAME = "input"
OUTPUT_NAME = "output"
# Before it, Sub and Mul broadcast by other rules.
MIN_OPSET = 7


def axis_order(source: Layout, target: Layout) -> list[int]:
    """Return the permutation that turns one layout into the other."""
    return [source.index(axis) for axis in target]


def bgr_order(channels: int) -> list[int]:
    """Return the permutation between RGB and BGR, which leaves alpha last."""
    return [2, 1, 0, *range(3, channels)]


@dataclass(eq=False)
class AddPixelWrapperPass(ir.passes.InPlacePass):
    """Feed the input `image` with `(pixel - mean) / std`, both in units of 0–255.

    They are in the network's order of channels.
    """

    image: str
    mean: Sequence[float]
    std: Sequence[float]
    network_layout: Layout = "nchw"
    layout: Layout = "nchw"
    bgr: bool = False

    def requires(self, model: ir.Model) -> None:
        image = next((value for value in model.graph.inputs if value.name == self.image), None)
        if image is None or image.dtype is None or not image.dtype.is_floating_point():
            raise ir.passes.PreconditionError(f"{self.image!r} is not a float input.")
        if image.shape is None or len(image.shape) != len(self.layout):
            raise ir.passes.PreconditionError(f"{self.image!r} does not have four axes.")
        if model.opset_imports.get("", 0) < MIN_OPSET:
            raise ir.passes.PreconditionError(f"The opset is below {MIN_OPSET}.")

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        graph = model.graph
        position = [value.name for value in graph.inputs].index(self.image)
        image = graph.inputs[position]
        assert image.shape is not None
        shape = [image.shape[axis] for axis in axis_order(self.network_layout, self.layout)]
        pixels = ir.val(INPUT_NAME, ir.DataType.UINT8, ir.Shape(shape))

        editor = Editor(model)
        floats = self._normalize(editor, pixels, image)
        image.replace_all_uses_with(floats, replace_graph_outputs=True)
        floats.type, floats.shape = image.type, image.shape
        graph.inputs[position] = pixels
        _claim(editor, INPUT_NAME, pixels)
        if len(graph.outputs) == 1:
            _claim(editor, OUTPUT_NAME, graph.outputs[0])
        model.ir_version = max(model.ir_version, FIRST_FREE_IR_VERSION)
        return ir.passes.PassResult(model, modified=True)

    def _normalize(self, editor: Editor, pixels: ir.Value, image: ir.Value) -> ir.Value:
        graph, nodes = editor.model.graph, list[ir.Node]()
        first = next(iter(graph), None)

        def per_channel(name: str, numbers: Sequence[float]) -> ir.Value:
            shape = [-1 if axis == "c" else 1 for axis in self.layout]
            return editor.constant(nodes[0], name, np.array(numbers, np.float32).reshape(shape))

        def append(op: str, name: str, *others: ir.Value, **attributes: int | list[int]) -> None:
            operand = nodes[-1].outputs[0] if nodes else pixels
            node = ir.node(op, [operand, *others], attributes, name=editor.fresh_name(name))
            node.outputs[0].name = editor.fresh_name(f"{name}_output")
            graph.append(node) if first is None else first.prepend(node)
            nodes.append(node)

        append("Cast", "pixels/to_float", to=ir.DataType.FLOAT)
        if self.bgr:
            places = np.array(bgr_order(len(self.mean)), np.int64)
            swap = editor.constant(nodes[0], "pixels/bgr_order", places)
            append("Gather", "pixels/to_bgr", swap, axis=self.layout.index("c"))
        append("Sub", "pixels/centre", per_channel("pixels/mean", self.mean))
        append("Mul", "pixels/scale", per_channel("pixels/inverse_std", [1 / s for s in self.std]))
        if self.layout != self.network_layout:
            order = axis_order(self.layout, self.network_layout)
            append("Transpose", f"pixels/to_{self.network_layout}", perm=order)
        if image.dtype is not None and image.dtype != ir.DataType.FLOAT:
            append("Cast", f"pixels/to_{image.dtype.name.lower()}", to=image.dtype)
        return nodes[-1].outputs[0]


def _claim(editor: Editor, name: str, owner: ir.Value) -> None:
    for value in list(all_values(editor.model)):
        if value.name == name and value is not owner:
            value.name = editor.fresh_name(name)
    owner.name = name
