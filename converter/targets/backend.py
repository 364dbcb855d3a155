"""A backend opens and runs the files of a target: on its own runtime, or else on ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import onnx_ir as ir

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed
from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.lower.hazards import hazards_at
from onnxq.passes.lower.seed_draws import draws
from onnxq.runtime.hosting.host import Host
from onnxq.runtime.hosting.session import HostedSession, is_portable
from onnxq.runtime.hosting.worker import HostError
from onnxq.runtime.providers import short_name
from onnxq.runtime.session import Runtime, Session
from onnxq.runtime.verified_with import VerifiedWith

Stage = Literal["trial", "search", "verdict", "limit"]
"""Trials stay on ONNX Runtime, so that what is installed does not change a file. A search runs
on the target's own runtime, unless that is slow. A limit in dB is too fine for a spot check."""


@dataclass(frozen=True)
class Use:
    """What a model is opened for, and what a backend may need beside it."""

    runtime: Runtime
    stage: Stage = "verdict"
    original: ir.Model | None = None
    feeds: Callable[[int], Sequence[Feed]] = lambda _: ()
    """Returns those of about so many samples."""
    genai_config: dict[str, Any] | None = None
    is_timed: bool = False


@dataclass(frozen=True)
class Backend:
    """For files that ONNX Runtime's own kernels run."""

    host: Host | None = None
    is_emulation: ClassVar[bool] = False
    """Whether ONNX Runtime can only stand in for the target, with other kernels and speed."""
    is_slow: ClassVar[bool] = False
    is_authority: ClassVar[bool] = True
    """Whether a file that the host cannot run is of no use."""
    runs_originals: ClassVar[bool] = True
    remedy: ClassVar[str] = "Try another precision."
    """For a model that is poor only on the host."""

    def open(self, model: ir.Model, label: str, use: Use) -> Session:
        if not self.is_wanted(use):
            return self.on_ort(model, label, use)
        if not (obstacle := self.obstacle(model, use)):
            return self.on_host(model, label, use)
        if use.runtime.plugin:
            raise OnnxqError(f"--provider {use.runtime.plugin} cannot run {label}: {obstacle}.")
        session = self.on_ort(model, label, use)
        session.verified_with = session.verified_with.noting(obstacle)
        return session

    def is_wanted(self, use: Use) -> bool:
        """Tell whether the host should run the model, if it can."""
        is_early = use.stage == "trial" or (use.stage == "search" and self.is_slow)
        return bool(self.host) and not (is_early or use.runtime.is_named)

    def obstacle(self, model: ir.Model, use: Use) -> str:
        """Return why the host cannot be asked, or the empty string."""
        assert self.host is not None
        if use.runtime.custom_ops:
            return "custom operators run only here"
        if not is_portable(model):
            return "only arrays of numbers can be handed to another runtime"
        if any(map(draws, model.graph.all_nodes())):
            return "another runtime would draw other random numbers"
        return self.host.lack()

    def on_ort(self, model: ir.Model, label: str, use: Use) -> Session:
        session = use.runtime.open(model, label, is_timed=use.is_timed)
        return self._standing_in(session) if self.host else session

    def on_host(self, model: ir.Model, label: str, use: Use) -> Session:
        return _Guarded(self, model, label, use)

    def hosted(self, model: ir.Model, label: str, use: Use) -> HostedSession:
        assert self.host is not None
        return HostedSession(self.host, model, label)

    def confirm(
        self, found: VerifiedWith, model: ir.Model, label: str, use: Use
    ) -> tuple[VerifiedWith, list[str]]:
        """Make any check that is only worth its time on the saved model. Also return warnings."""
        return found, []

    def _standing_in(self, session: Session) -> Session:
        own = replace(session.verified_with, emulated=True)
        session.verified_with = own if own.note else own.noting("in place of the target's runtime")
        return session


@dataclass(frozen=True)
class Emulation(Backend):
    """For files of other runtimes. ONNX Runtime runs them without kernels that would mislead.

    Its integer kernels would saturate on weights that are not bounded for them, and would round
    the 16-bit input of an NPU's product to 8 bits.
    """

    provider: str = ""
    """The one that takes the target's files as they are, by its short name."""
    has_bounded_weights: bool = True
    is_emulation = True

    def on_ort(self, model: ir.Model, label: str, use: Use) -> Session:
        record, runtime, fuses_qdq = read_record(model, label), use.runtime, True
        if self.provider == short_name(runtime.provider):
            return runtime.open(model, label, is_timed=use.is_timed)
        if record and record.precision in INTEGER_PRECISIONS:
            hazards = (x for node in model.graph.all_nodes() for x in hazards_at(node, model))
            fuses_qdq = self.has_bounded_weights and not any(hazards)
        session = runtime.open(model, label, is_timed=use.is_timed, fuses_qdq=fuses_qdq)
        return self._standing_in(session)


class _Guarded(Session):
    """Puts a host's failure into words. If the conversion is not at fault, ONNX Runtime goes on."""

    def __init__(self, backend: Backend, model: ir.Model, label: str, use: Use) -> None:
        self._backend, self._model, self._use = backend, model, use
        self._inner: Session = backend.hosted(model, label, use)
        self._is_named = False
        super().__init__(model, label, self._inner.verified_with)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        try:
            outputs = self._inner.run(feed)
        except HostError as error:
            assert isinstance(self._inner, HostedSession)
            is_search = self._use.stage == "search"
            failure = self._inner.explain(error, None if is_search else feed)
            if not is_search and self._is_at_fault(feed):
                raise OnnxqError(failure) from error
            self._inner = self._backend.on_ort(self._model, self._label, self._use)
            own = self._inner.verified_with
            is_fatal = self._backend.is_authority
            self.verified_with = replace(own, failure=failure) if is_fatal else own.noting(failure)
            self._is_named = True
            outputs = self._inner.run(feed)
        if not self._is_named:  # A host tells more once it has loaded the model.
            self.verified_with, self._is_named = self._inner.verified_with, True
        return outputs

    def _is_at_fault(self, feed: Mapping[str, Any]) -> bool:
        backend, use = self._backend, self._use
        if not backend.is_authority:
            return False
        if use.runtime.plugin or use.original is None or not backend.runs_originals:
            return True
        try:
            return bool(backend.hosted(use.original, "the original", use).run(feed))
        except HostError:
            return False
