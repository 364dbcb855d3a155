"""The original's tensors for one sample, and the scoring of others against them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxq.data.padding import without_padding
from onnxq.passes.core.graph import Array
from onnxq.passes.core.metadata import Rescaling
from onnxq.runtime.tracer import Seen


class ReferenceTensors:
    """A tensor inside a loop has a value for each turn."""

    def __init__(
        self, run: Iterator[Seen], rescalings: Mapping[str, Rescaling], tokens: Array | None
    ) -> None:
        self.turns: dict[str, list[Array]] = defaultdict(list)
        self.tokens, self._rescalings = tokens, rescalings
        for seen in run:
            for name, values in seen.items():
                self.turns[name].append(values)

    def rescaled(self, name: str, turn: int = 0) -> Array:
        """Return a value with its channels scaled as the converted model has them."""
        values = self.turns[name][turn]
        if name in self._rescalings:
            return values / self._rescalings[name].factors_for(values.ndim)
        return values

    def as_converted(self, name: str, start: ir.Value) -> Array:
        """Return the first turn's value, as the converted model would hold it at best."""
        values = self.rescaled(name)
        is_half = start.dtype == ir.DataType.FLOAT16 and isinstance(values, np.ndarray)
        return values.astype(np.float16) if is_half else values

    def beside(self, name: str, turn: int, actual: Array) -> tuple[Array, Array]:
        """Return the original's value, and `actual` with its channels scaled back."""
        if name in self._rescalings:
            actual = actual * self._rescalings[name].factors_for(actual.ndim)
        return self.turns[name][turn], actual

    def real(self, *tensors: Array) -> list[Array]:
        """Leave out the padded tokens."""
        return [without_padding(tensor, self.tokens) for tensor in tensors]
