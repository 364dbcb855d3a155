"""Resize and Upsample in every mode. onnx2pytorch has only the modes of torch's interpolate.

Resizing is a linear map along each axis, so its matrix is what ONNX Runtime makes of an identity.
"""

from functools import lru_cache, partial

import numpy as np
import onnx_ir as ir
import torch

from onnxq.finetuning.running.library import Tensor
from onnxq.passes.core.graph import Array, operand
from onnxq.runtime.session import Runtime
from onnxq.runtime.slices import Slice

_FIRST_OPSET_WITH_SIZES = 11
_MATRICES_HELD = 64


class Resize:
    def __init__(self, node: ir.Node, opset: int) -> None:
        attributes = node.attributes
        if attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize":
            raise NotImplementedError("it crops to a region")
        if attributes.get_string("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise NotImplementedError("it keeps the aspect ratio")
        self._node, self._opset = node, opset
        self._batch = shape[0] if (shape := operand(node, 0).shape) else None
        self._matrix = lru_cache(_MATRICES_HELD)(self._measure_matrix)

    def __call__(self, x: Tensor, *operands: Tensor) -> list[Tensor]:
        given = [value.tolist() for value in operands if value is not None and value.numel()]
        # Sizes come last and are ints; scales are floats.
        targets = given[-1] if given else self._node.attributes.get_floats("scales", ())
        axes = self._node.attributes.get_ints("axes", range(x.ndim))
        for axis, target in zip(axes, targets, strict=True):
            if not axis and target == self._batch and isinstance(target, int):
                continue  # The size of a fixed batch, of which several may be stacked.
            if target != (x.shape[axis] if isinstance(target, int) else 1):
                found = self._matrix(x.shape[axis], target, isinstance(target, int))
                matrix = torch.from_numpy(found).to(x.device)
                x = (x.movedim(axis, -1).float() @ matrix).movedim(-1, axis).to(x.dtype)
        return [x]

    def _measure_matrix(self, size: int, target: float, is_size: bool) -> Array:
        attributes = {k: a for k, a in self._node.attributes.items() if k != "axes"}
        wanted = np.array([size if is_size else 1, target], np.int64 if is_size else np.float32)
        identity = ir.val("identity", ir.DataType.FLOAT, [size, size])
        operands: list[ir.Value | None] = [identity]
        if "scales" in attributes:
            attributes["scales"] = ir.AttrFloat32s("scales", [1, target])
        elif self._opset < _FIRST_OPSET_WITH_SIZES:
            operands.append(_constant("wanted", wanted))
        else:
            empty = _constant("empty", np.zeros(0, np.float32))
            operands += [empty] * (1 + is_size) + [_constant("wanted", wanted)]
        node = ir.node(self._node.op_type, operands, attributes, outputs=[ir.val("matrix")])
        model = ir.Model(ir.Graph([], [], nodes=[], opset_imports={"": self._opset}), ir_version=8)
        open_ = partial(Runtime().open_part, label=f"{self._node.name}")
        alone = Slice(model, [node], node.outputs, open_)
        [matrix] = alone.run({identity: np.eye(size, dtype=np.float32)}).values()
        return np.asarray(matrix)


def _constant(name: str, content: Array) -> ir.Value:
    return ir.val(name, const_value=ir.Tensor(content))
