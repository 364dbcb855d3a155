"""What `onnxq.compare` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from onnxq.analysis.comparison.layers import LayerError
from onnxq.analysis.comparison.quantizers import QuantizationError
from onnxq.analysis.comparison.suspects import MOST_SUSPECTS, Suspect
from onnxq.analysis.comparison.tensors import TensorError
from onnxq.analysis.figures import Figures
from onnxq.generation.graphs import joined
from onnxq.tasks.metrics import Error, listed

_SHARED = ("agreement_interval", "heads", "texts", "unmatched_outputs")


@dataclass(frozen=True)
class Comparison(Figures):
    layers: list[LayerError]
    outputs: dict[str, Error]
    unmatched: list[str]
    """The original's layers that have no counterpart in the converted model."""
    samples: int
    synthetic: bool
    suspects: list[Suspect]
    """The few tensors at which the most error is added, the worst first."""
    roundings: list[QuantizationError]
    tensors: list[TensorError]
    """Empty without `all`, as is `unmatched_tensors`."""
    unmatched_tensors: list[str]
    unmatched_outputs: list[str]
    unmatched_converted: list[str]
    """The converted model's layers and quantizers that have no counterpart in the original."""
    unfused_outputs: dict[str, Error]
    """The outputs with no fusion, if the runtime's fused kernels make them worse."""
    min_sqnr: float | None = None
    min_agreement: float | None = None
    passed: bool | None = None
    """Whether the model meets those limits; None without any."""

    @classmethod
    def of_graphs(cls, parts: Mapping[str, "Comparison"]) -> "Comparison":
        """Join those of a folder's graphs, given what each graph's names are to start with."""
        *_, last = parts.values()
        keys = (key for key, x in vars(last).items() if isinstance(x, list) and key not in _SHARED)
        lists: dict[str, Any] = {key: joined(parts, key) for key in keys}
        lists["suspects"] = sorted(lists["suspects"], key=lambda x: x.sqnr_db)[:MOST_SUSPECTS]
        return replace(last, **lists)

    def fusion_note(self) -> str:
        """Explain `unfused_outputs`."""
        worst = min(self.unfused_outputs.values(), key=lambda error: error.rank)
        return (
            "The runtime's fused kernels add error: without fusion, the worst output's SQNR is "
            f"{worst.in_words}. On x86 without VNNI, 8-bit weights can overflow them, and 7-bit "
            "ones cannot."
        )

    def gaps(self) -> dict[str, list[str]]:
        """Return what could not be matched, under headings."""
        gaps = {
            "Not found in the converted model": self.unmatched,
            "Outputs not found in the converted model": self.unmatched_outputs,
            "Tensors not found in the converted model": self.unmatched_tensors,
            "Not found in the original": self.unmatched_converted,
        }
        return {heading: names for heading, names in gaps.items() if names}

    def to_dict(self) -> dict[str, Any]:
        by_name = {"outputs": listed(self.outputs), "unfused_outputs": listed(self.unfused_outputs)}
        return asdict(self) | by_name
