"""A float model on its way to a plan, and the steps that take it there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import onnx_ir as ir

from onnxq.conversion.calibration.moments import MomentStore
from onnxq.conversion.calibration.observe import Observer, Statistics
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.planning.sizes import Sizes
from onnxq.data.flow import tensors_behind
from onnxq.io.save import saved_size
from onnxq.passes.core.editor import Pass, run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.metadata import Rescaling
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.weights import shared_weights
from onnxq.runtime.named import Named


class Draft:
    """What the steps share. Each adds to `plan`. Some change `model`, but not its answers."""

    def __init__(
        self,
        prepared: ir.Model,
        original: Named,
        scheme: Scheme,
        observer: Observer,
        size_of: Callable[["Draft", ir.Model], int] = lambda _, model: saved_size(model),
    ) -> None:
        self._size_of = size_of
        self.model = self._prepared = prepared
        self.original, self.scheme, self.observer = original, scheme, observer
        self.plan = Plan(
            scheme.precision.name,
            scheme.fallback,
            half_type=scheme.half_type or "fp16",
            target=scheme.target.name,
            max_opset=scheme.config.max_opset,
            decodes=scheme.decodes,
            io_type=scheme.config.io_type,
            unexercised=[*scheme.unexercised],
        )
        self.ties, self.statistics = shared_weights(self.model), Statistics()
        self.steps: Sequence[Step] = ()
        self.excluded: dict[str, str] = {}
        """Why each of these nodes is left as it is."""
        self.rescalings: list[Rescaling] = []
        self.moments = MomentStore({})
        self.rival_floats: list[frozenset[str]] = []
        """For `--tune`, other choices of the layers that keep float arithmetic."""

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.model, self.observer.batches[0].feed)

    def size_of(self, converted: ir.Model) -> int:
        """Return the bytes that it would add to the result."""
        return self._size_of(self, converted)

    def unconditioned(self) -> set[str]:
        """Return the nodes that equalization, smoothing and centering leave alone."""
        behind = tensors_behind(self.model, self.plan.unexercised)
        nodes = (x for x in self.model.graph.all_nodes() if x.outputs[0].name in behind)
        return {*map(name_of, nodes), *(n for x in self.plan.standardizations for n in x.layers)}

    def follow(self, steps: Sequence["Step"]) -> Self:
        self.steps = [step for step in steps if step.only_if(self.scheme)]
        for step in self.steps:
            if step.decide:
                step.decide(self)
            if step.change:
                step.change(self)
        return self

    def again(self, scheme: Scheme, observer: Observer | None = None) -> "Draft":
        """Return one that has taken the same steps under another scheme."""
        prepared = self._prepared.clone()
        draft = Draft(prepared, self.original, scheme, observer or self.observer, self._size_of)
        return draft.follow(self.steps)

    def edit(self, *passes: Pass) -> None:
        if self.model is self._prepared:
            self._prepared = self.model.clone()
        run_passes(self.model, *passes)


@dataclass(frozen=True)
class Step:
    decide: Callable[[Draft], None] | None = None
    """Writes to the plan. A replay leaves it out, as the plan has its decisions already."""
    only_if: Callable[[Scheme], object] = lambda _: True
    watch: Callable[[Draft], None] | None = None
    """Asks for the statistics that it needs. All steps share one run of the samples."""
    change: Callable[[Draft], None] | None = None
    """Edits the float model as the plan says."""


def misfit(what: str, layers: list[str]) -> OnnxqError:
    return OnnxqError(
        f"The plan's {what} for {', '.join(layers)} do not fit the model. "
        "Restore that entry, or save the plan again."
    )
