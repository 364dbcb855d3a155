"""What was made of the model that was last asked about, such as its sessions."""

from collections.abc import Callable
from typing import Any, TypeVar

import onnx_ir as ir

from onnxq.passes.core.protos import stored_bytes
from onnxq.passes.lower.seed_draws import draws

T = TypeVar("T")

# Loading takes time for each node and memory for each weight, so heavy models are loaded again.
_MOST_BYTES = 2**26


class Recent:
    """A model goes by its identity, so it must not be edited once it has been asked about."""

    def __init__(self) -> None:
        self._model: ir.Model | None = None
        self._made: dict[str, Any] | None = None

    def get(self, model: ir.Model, what: str, make: Callable[[], T]) -> T:
        if model is not self._model:
            # A used session would go on drawing where its rival's starts afresh.
            is_random = any(map(draws, model.graph.all_nodes()))
            is_kept = not is_random and stored_bytes(model) <= _MOST_BYTES
            self._model, self._made = model, {} if is_kept else None
        if self._made is None:
            return make()
        if what not in self._made:
            self._made[what] = make()
        found: T = self._made[what]
        return found
