"""A model loaded in ONNX Runtime, with its failures put into words."""

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from onnxq.io.atomic import explained
from onnxq.io.remote.transfers import Copies
from onnxq.io.save import whole_proto, write_weights
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, is_array, name_of
from onnxq.passes.core.protos import stored_bytes, weights_of
from onnxq.runtime import cores
from onnxq.runtime.arena import join_arena
from onnxq.runtime.config import RuntimeConfig
from onnxq.runtime.cpu_kind import cpu_kind
from onnxq.runtime.providers import (
    CPU,
    find_plugin,
    find_provider,
    load_libraries,
    options_of,
    short_name,
)
from onnxq.runtime.support import (
    HALF_TYPES,
    computes_in,
    lower_to_runnable_opset,
    with_emulated_fp4,
    with_explicit_rounding,
    with_seeded_draws,
)
from onnxq.runtime.verified_with import ORT, VerifiedWith
from onnxq.runtime.versions import with_kernels

# Larger models reach the runtime through a file, which spares two copies in memory.
_IN_MEMORY_BYTES = 2**22
# Past this, memory matters more than speed.
_MOST_WEIGHTS_HELD = 2**28
_FATAL_ONLY = 4
_FLOATS: dict[ir.DataType | None, np.dtype[Any]] = {
    ir.DataType.FLOAT: np.dtype(np.float32),
    ir.DataType.FLOAT16: np.dtype(np.float16),
}


def is_large(model: ir.Model) -> bool:
    return sum(tensor.size for _, tensor in weights_of(model)) > _MOST_WEIGHTS_HELD


class Slot:
    """Room for one loaded model. The sessions that share it load again when their turn comes."""

    def __init__(self) -> None:
        self._held: dict[Callable[[], Any], Any] = {}

    def load(self, start: Callable[[], Any]) -> Any:
        if start not in self._held:
            self._held.clear()
            self._held[start] = start()
        return self._held[start]


class Session(ABC):
    """A model that is ready to run."""

    def __init__(self, model: ir.Model, label: str, verified_with: VerifiedWith) -> None:
        self._label, self.verified_with = label, verified_with
        self.for_timing: Session | None = None
        """What stands in for a simulator, whose speed says nothing."""
        self.output_names = [name_of(value) for value in model.graph.outputs]
        tensors = (x for x in fed_inputs(model) if isinstance(x.type, ir.TensorType))
        self._floats = {name_of(x): _FLOATS[x.dtype] for x in tensors if x.dtype in _FLOATS}

    def typed(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Return `feed` in the float types that the model takes, so that one suits its rivals."""
        typed = dict(feed)
        for name, dtype in self._floats.items():
            given = feed.get(name)
            if is_array(given, "f") and given.dtype != dtype and given.dtype in _FLOATS.values():
                with np.errstate(over="ignore"):
                    typed[name] = given.astype(dtype)
                if (lost := given[np.isinf(typed[name]) & np.isfinite(given)]).size:
                    raise OnnxqError(
                        f"The input {name!r} gets {lost[0]:.3g}, but {self._label} takes it as "
                        "float16, which ends at 65504. Scale the data, or convert the model "
                        "without --io-type fp16."
                    )
        return typed

    def named(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs by name."""
        return dict(zip(self.output_names, self.run(feed), strict=True))

    @abstractmethod
    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """Return the outputs in order: arrays, or lists for sequences."""


class OrtSession(Session):
    """With no slot to stay in, it loads again for each run."""

    def __init__(
        self,
        model: ir.Model,
        label: str,
        start: Callable[[], Any],
        folder: object,
        slot: Slot | None,
    ) -> None:
        super().__init__(model, label, VerifiedWith(ORT, ort.__version__))
        self._loaded = partial(slot.load, start) if slot else start
        self._loaded()
        self._folder = folder  # The runtime may keep the weights mapped from this folder.
        self._fixed: Mapping[str, Any] = {}

    def with_inputs(self, fixed: Mapping[str, Any]) -> "OrtSession":
        """Return the same session, which adds these to every feed."""
        other = copy(self)
        other._fixed = fixed
        return other

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        inner, feed = self._loaded(), self.typed({**feed, **self._fixed})
        try:
            outputs: list[Any] = inner.run(None, feed)
        except Exception as error:  # The runtime's exceptions share no other base.
            raise OnnxqError(
                f"ONNX Runtime could not run {self._label}: {_gist(error)} Check that the inputs "
                "suit the model: pass real ones with --data, or their sizes with --shape."
            ) from error
        return outputs


@dataclass(frozen=True)
class Runtime:
    """How models are run: on one provider, with the user's custom operator libraries."""

    custom_ops: Sequence[str | os.PathLike[str]] = ()
    provider: str = CPU
    is_frugal: bool = False
    """Whether a model that runs as written gives its memory back between runs."""
    is_pooled: bool = False
    """Whether the parts of a model share an arena."""
    is_named: bool = False
    """Whether the user named the provider, which then runs the files of every target."""
    plugin: str = ""
    """Another runtime that they named. It runs the results, and the CPU all else."""
    cpu: str | None = None
    """The kind of CPU to deploy on, if the user named one."""

    @classmethod
    def of(cls, config: RuntimeConfig, cpu: str | None = None) -> "Runtime":
        plugin = find_plugin(config.provider)
        load_libraries(provider := CPU if plugin else find_provider(config.provider))
        return cls(
            config.custom_ops,
            provider,
            is_named=config.provider is not None and not plugin,
            plugin=plugin,
            cpu=cpu,
        )

    @property
    def name(self) -> str:
        return self.plugin or short_name(self.provider)

    def open(
        self, model: ir.Model, label: str, *, is_timed: bool = False, fuses_qdq: bool = True
    ) -> Session:
        """Load `model` in a default session, as a user would. bfloat16 has to be emulated."""
        if computes_in(model, ir.DataType.BFLOAT16):
            return _emulating(self.open_as_written(model, label), "bfloat16")
        options, own = self._options(), model
        if not fuses_qdq:
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        model = with_emulated_fp4(model)
        is_float = all(tensor.dtype.bitwidth > 8 for _, tensor in weights_of(model))
        if is_float and is_large(model) and not is_timed:
            # The runtime would keep a repacked copy of each weight. Narrow ones must be repacked,
            # since that picks kernels that round otherwise.
            options.add_session_config_entry("session.disable_prepacking", "1")
            # And a transposed copy of a tied table, which its product can do without.
            disabled = "optimization.disable_specified_optimizers"
            options.add_session_config_entry(disabled, "ConstantFolding")
        session = self._load(model, label, options, Slot())
        if self.provider != CPU:
            session.verified_with = session.verified_with.noting(f"on the {self.name} provider")
        return session if model is own else _emulating(session, "four-bit floats")

    def open_as_written(self, model: ir.Model, label: str, threads: int = 0) -> OrtSession:
        """Load `model` with no fusion, so that every node computes and rounds as the graph says."""
        if computes_in(model, *HALF_TYPES):
            model = with_explicit_rounding(model)
        options = self._options(threads)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        return self._load(
            model, label, _as_one_of_many(options), None if self.is_frugal else Slot()
        )

    def open_rounding(self, model: ir.Model, label: str) -> OrtSession:
        """Load a float16 model so that it loses what it will on the device."""
        if self.cpu == "arm" != cpu_kind():
            return self.open_as_written(with_explicit_rounding(model, adds_in_half=True), label)
        return self.open_as_written(model, label)

    def open_part(
        self, model: ir.Model, label: str, threads: int = 0, slot: Slot | None = None
    ) -> Session:
        """Load a part of a float model, which takes turns with the other parts."""
        options = _as_one_of_many(self._options(threads))
        if self.is_pooled:
            join_arena(options)
        return self._load(model, label, options, slot or Slot())

    def optimized_graph(self, model: ir.Model, label: str) -> onnx.ModelProto:
        """Return the graph that a default session really runs, without its weights."""
        with explained(Path(tempfile.gettempdir())), closing(Copies()) as folder:
            path = Path(folder, "optimized.onnx")
            options = self._options()
            options.optimized_model_filepath = str(path)
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimized.data"
            )
            self._load(model, label, options, None)
            return onnx.load(path, load_external_data=False)

    def _options(self, threads: int = 0) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads or cores.share.get() or 0
        # Idle threads would spin on the cores, and slow whatever is computed or timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for library in self.custom_ops:
            try:
                options.register_custom_ops_library(str(Path(library).absolute()))
            except Exception as error:
                raise OnnxqError(
                    f"Cannot load the custom operator library {library}: {_gist(error)} "
                    "--custom-ops takes a shared library built for ONNX Runtime."
                ) from error
        return options

    def _load(
        self, model: ir.Model, label: str, options: ort.SessionOptions, slot: Slot | None
    ) -> OrtSession:
        lower_to_runnable_opset(model, label)
        model, folder = with_kernels(with_seeded_draws(with_emulated_fp4(model))), None
        source: bytes | Path
        if stored_bytes(model) <= _IN_MEMORY_BYTES:
            source = whole_proto(model).SerializeToString()
        else:
            with explained(Path(tempfile.gettempdir())):
                source = Path(folder := Copies(), "model.onnx")
                proto = write_weights(model, source.with_suffix(".data"))
                source.write_bytes(proto.SerializeToString())
        return OrtSession(model, label, partial(self._start, source, options, label), folder, slot)

    def _start(
        self, source: bytes | Path, options: ort.SessionOptions, label: str
    ) -> ort.InferenceSession:
        try:
            inner = ort.InferenceSession(
                source,
                options,
                [self.provider],
                provider_options=[options_of(self.provider)],
                enable_fallback=False,
            )
        except Exception as error:
            raise _load_failure(label, _gist(error)) from error
        # The runtime drops a provider that fails to start, and goes on with the CPU.
        if self.provider not in inner.get_providers():
            raise OnnxqError(
                f"The provider {short_name(self.provider)} is installed but did not start. Check "
                "its device, drivers and libraries, or leave out --provider to run on the CPU."
            )
        return inner


def _emulating(session: Session, what: str) -> Session:
    note = f"which has no kernels for {what}, and emulated them"
    session.verified_with = replace(session.verified_with.noting(note), emulated=True)
    return session


def _as_one_of_many(options: ort.SessionOptions) -> ort.SessionOptions:
    # Idle sessions must neither spin on the cores nor sit on their buffers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False
    return options


def _load_failure(label: str, reason: str) -> OnnxqError:
    if missing := re.search(r"(\S+?):(\w+)\(-?\d+\) is not a registered function/op", reason):
        return OnnxqError(
            f"ONNX Runtime could not run {label}: the custom operator {missing[2]} of the domain "
            f"{missing[1]} is not registered. Pass its library with --custom-ops LIBRARY."
        )
    return OnnxqError(f"ONNX Runtime {ort.__version__} could not load {label}: {reason}")


def _gist(error: Exception) -> str:
    """Strip the status codes, temporary paths and C++ locations from the runtime's message."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", text)
    text = re.sub(r"\S+\.(cc|h|cpp):\d+ .*?\)( const)?( \[with .*?\])? ", "", text)
    return text[:600].strip().rstrip(".") + "."
