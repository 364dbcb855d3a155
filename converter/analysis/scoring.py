"""How far a model's outputs are from the original's."""

from dataclasses import dataclass
from typing import Any

from onnxq.data.batches import Batch
from onnxq.io import progress
from onnxq.io.spool import Spool
from onnxq.runtime.session import Session
from onnxq.tasks.metrics import AgreementMeter, Error, ErrorMeter


@dataclass(frozen=True)
class OutputErrors:
    by_name: dict[str, Error]
    agreement: float | None
    """How often both pick the same class, in percent; None for a model that is no classifier."""
    non_finite: list[str]
    """Outputs that hold NaN or infinity where the original's are finite."""
    unchecked: list[str]
    """Outputs of which the original gave no finite value."""

    @property
    def worst(self) -> Error:
        return min(self.by_name.values(), key=lambda error: error.rank)

    def cautions(self) -> list[str]:
        return [
            f"The original's output {name} is NaN or infinite throughout, so its figures mean "
            "nothing. Pass --data with inputs that the model is made for."
            for name in self.unchecked
        ]

    def to_list(self) -> list[dict[str, Any]]:
        return [{"name": name, **error.to_dict()} for name, error in self.by_name.items()]


class Reference:
    """The original's answers, stored so that it need not stay loaded beside its rival."""

    def __init__(self, session: Session, batches: Spool[Batch]) -> None:
        self.batches = batches
        self._names = session.output_names
        runs = progress.track(batches, "Running the original", len(batches))
        self._answers = Spool(session.run(batch.feed) for batch in runs)

    def measure(self, session: Session) -> OutputErrors:
        """Compare the outputs of the same name."""
        meters = {name: ErrorMeter() for name in self._names if name in session.output_names}
        agreement = AgreementMeter()
        runs = progress.track(self.batches, "Checking the outputs", len(self.batches))
        for batch, answer in zip(runs, self._answers, strict=True):
            expected = dict(zip(self._names, answer, strict=True))
            actual = dict(zip(session.output_names, session.run(batch.feed), strict=True))
            for name, meter in meters.items():
                meter.add(expected[name], actual[name])
            agreement.add([expected[name] for name in meters], [actual[name] for name in meters])
        return OutputErrors(
            by_name={name: meter.result() for name, meter in meters.items()},
            agreement=agreement.percent(),
            non_finite=[name for name, meter in meters.items() if meter.non_finite],
            unchecked=[name for name, m in meters.items() if m.skipped and not m.count],
        )
