"""A statistic of one tensor, whose size does not grow with the samples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from onnxq.passes.core.graph import Array


class Collector(ABC):
    """Its numbers and arrays are its state, which the jobs of a batch share."""

    @abstractmethod
    def add(self, values: Array) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Take in any values that wait to be added together."""

    def state(self) -> dict[str, Array]:
        kinds = (int, float, list, np.ndarray)
        return {key: np.asarray(x) for key, x in vars(self).items() if isinstance(x, kinds)}

    def restore(self, state: Mapping[str, Array]) -> None:
        for key in vars(self).keys() & state.keys():
            kind = type(vars(self)[key])
            vars(self)[key] = state[key] if kind is np.ndarray else kind(state[key])
