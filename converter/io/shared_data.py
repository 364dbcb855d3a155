"""One file of external data for several models, in which equal weights lie once."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from onnxq.io.save import ALIGNMENT
from onnxq.passes.core.protos import stored_bytes, weights_of, with_external_weights


class SharedData:
    def __init__(self, models: Sequence[ir.Model], name: str) -> None:
        self.name, self._offsets, self.size_bytes = name, dict[int, int](), 0
        self._stored: dict[bytes, ir.TensorProtocol] = {}
        for tensor in (tensor for model in models for _, tensor in weights_of(model)):
            first = self._stored.setdefault(hashlib.sha256(tensor.tobytes()).digest(), tensor)
            if id(first) not in self._offsets:
                self._offsets[id(first)] = self.size_bytes + -self.size_bytes % ALIGNMENT
                self.size_bytes = self._offsets[id(first)] + tensor.nbytes
            self._offsets[id(tensor)] = self._offsets[id(first)]
        self.saved_bytes = sum(map(stored_bytes, models)) - self.size_bytes

    def graph_of(self, model: ir.Model) -> bytes:
        """Return the file of one of the models, which goes beside the data."""
        proto = with_external_weights(model, lambda x: (self.name, self._offsets[id(x)]))
        return bytes(proto.SerializeToString(deterministic=True))

    def write(self, folder: Path) -> Path:
        with (path := folder / self.name).open("wb") as file:
            for tensor in self._stored.values():
                file.seek(self._offsets[id(tensor)])
                file.write(tensor.tobytes())
        return path
