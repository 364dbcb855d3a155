"""Going between the original's channels, and those of a tensor that was rotated or rescaled."""

from onnxq.passes.core.graph import Array
from onnxq.passes.core.metadata import Record
from onnxq.passes.core.orthogonal import Orthogonal


class Bases:
    def __init__(self, record: Record | None) -> None:
        rescalings, rotations = (record.rescalings, record.rotations) if record else ([], [])
        self._rescalings = {name: item for item in rescalings for name in item.tensors}
        matrices = ((item, Orthogonal(item.width, item.seed)) for item in rotations)
        self._rotations = {name: (q, item.axis) for item, q in matrices for name in item.tensors}

    def as_converted(self, name: str, values: Array) -> Array:
        if name in self._rotations:
            q, axis = self._rotations[name]
            values = q.apply(values, axis)
        if name in self._rescalings:
            values = values / self._rescalings[name].factors_for(values.ndim)
        return values

    def as_original(self, name: str, values: Array) -> Array:
        if name in self._rescalings:
            values = values * self._rescalings[name].factors_for(values.ndim)
        if name in self._rotations:
            q, axis = self._rotations[name]
            values = q.undo(values, axis)
        return values
