"""Which runtime gave a model's answers."""

from dataclasses import dataclass, replace

ORT = "ONNX Runtime"


@dataclass(frozen=True)
class VerifiedWith:
    runtime: str
    version: str
    emulated: bool = False
    """Whether it stood in for the runtime, or the kernels, that the file is for."""
    note: str = ""
    """How it ran, or what to install."""
    failure: str = ""
    """What the file's own runtime said, if it could not run it."""

    def noting(self, note: str) -> "VerifiedWith":
        return replace(self, note="; ".join(filter(None, (self.note, note))))

    def __str__(self) -> str:
        return ", ".join(filter(None, (f"{self.runtime} {self.version}", self.note)))
