"""Make an image model take raw uint8 pixels, and normalize them in the graph.

The float input becomes `input` → Cast → Sub → Mul, then a Transpose if the layouts differ and a
Cast if the network is not float32. The Cast comes first because TensorRT allows nothing else on a
uint8 input. For a BGR network, a Gather after it swaps red and blue. A sole output is named
`output`. Tensors that held either name are renamed.
"""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import Array, all_values, name_of

Layout = Literal["nchw", "nhwc"]

INPUT_NAME = "input"
OUTPUT_NAME = "output"
# Before it, Sub and Mul broadcast by other rules.
MIN_OPSET = 7
# Before it, every initializer has to be an input too.
_MIN_IR_VERSION = 4


def axis_order(source: Layout, target: Layout) -> list[int]:
    """Return the permutation that turns one layout into the other."""
    return [source.index(axis) for axis in target]


def bgr_order(channels: int) -> list[int]:
    """Return the permutation between RGB and BGR, which leaves alpha last."""
    return [2, 1, 0, *range(3, channels)]


class AddPixelWrapperPass(ir.passes.InPlacePass):
    """Feed the input `image` with `(pixel - mean) / std`, both in units of 0–255.

    They are in the network's order of channels.
    """

    def __init__(
        self,
        image: str,
        mean: Sequence[float],
        std: Sequence[float],
        *,
        network_layout: Layout = "nchw",
        layout: Layout = "nchw",
        bgr: bool = False,
    ) -> None:
        self._image = image
        self._mean = mean
        self._std = std
        self._network_layout = network_layout
        self._layout = layout
        self._bgr = bgr

    def requires(self, model: ir.Model) -> None:
        image = next((value for value in model.graph.inputs if value.name == self._image), None)
        if image is None or image.dtype is None or not image.dtype.is_floating_point():
            raise ir.passes.PreconditionError(f"{self._image!r} is not a float input.")
        if image.shape is None or len(image.shape) != len(self._layout):
            raise ir.passes.PreconditionError(f"{self._image!r} does not have four axes.")
        if model.opset_imports.get("", 0) < MIN_OPSET:
            raise ir.passes.PreconditionError(f"The opset is below {MIN_OPSET}.")

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        graph = model.graph
        position = [value.name for value in graph.inputs].index(self._image)
        image = graph.inputs[position]
        assert image.shape is not None
        shape = [image.shape[axis] for axis in axis_order(self._network_layout, self._layout)]
        pixels = ir.val(INPUT_NAME, ir.DataType.UINT8, ir.Shape(shape))

        taken = {name_of(value) for value in all_values(model)}
        taken |= {name_of(node) for node in graph.all_nodes()}
        nodes = self._normalize(graph, pixels, image, taken)
        image.replace_all_uses_with(nodes[-1].outputs[0], replace_graph_outputs=True)
        nodes[-1].outputs[0].type, nodes[-1].outputs[0].shape = image.type, image.shape
        graph.inputs[position] = pixels
        if len(graph):
            graph.insert_before(graph[0], nodes)
        else:
            graph.extend(nodes)

        _claim(model, INPUT_NAME, pixels, taken)
        if len(graph.outputs) == 1:
            _claim(model, OUTPUT_NAME, graph.outputs[0], taken)
        model.ir_version = max(model.ir_version, _MIN_IR_VERSION)
        return ir.passes.PassResult(model, modified=True)

    def _normalize(
        self, graph: ir.Graph, pixels: ir.Value, image: ir.Value, taken: set[str]
    ) -> list[ir.Node]:
        nodes: list[ir.Node] = []

        def constant(name: str, array: Array) -> ir.Value:
            tensor = ir.Tensor(array)
            value = ir.val(_unused(name, taken), tensor.dtype, tensor.shape, const_value=tensor)
            graph.register_initializer(value)
            return value

        def per_channel(name: str, numbers: Sequence[float]) -> ir.Value:
            shape = [-1 if axis == "c" else 1 for axis in self._layout]
            return constant(name, np.array(numbers, np.float32).reshape(shape))

        def append(op: str, name: str, *others: ir.Value, **attributes: int | list[int]) -> None:
            operand = nodes[-1].outputs[0] if nodes else pixels
            node = ir.node(op, [operand, *others], attributes, name=_unused(name, taken))
            node.outputs[0].name = _unused(f"{name}_output", taken)
            nodes.append(node)

        append("Cast", "pixels/to_float", to=ir.DataType.FLOAT)
        if self._bgr:
            swap = constant("pixels/bgr_order", np.array(bgr_order(len(self._mean)), np.int64))
            append("Gather", "pixels/to_bgr", swap, axis=self._layout.index("c"))
        append("Sub", "pixels/centre", per_channel("pixels/mean", self._mean))
        append("Mul", "pixels/scale", per_channel("pixels/inverse_std", [1 / s for s in self._std]))
        if self._layout != self._network_layout:
            order = axis_order(self._layout, self._network_layout)
            append("Transpose", f"pixels/to_{self._network_layout}", perm=order)
        if image.dtype is not None and image.dtype != ir.DataType.FLOAT:
            append("Cast", f"pixels/to_{image.dtype.name.lower()}", to=image.dtype)
        return nodes


def _claim(model: ir.Model, name: str, owner: ir.Value, taken: set[str]) -> None:
    for value in list(all_values(model)):
        if value.name == name and value is not owner:
            value.name = _unused(name, taken)
    owner.name = name


def _unused(name: str, taken: set[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    unused = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(unused)
    return unused
