"""Wrapping each way to run a session. A fault here must never reach the program."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

from .identity import IN_MEMORY, Identity, identity_of
from .track import Track
from .values import Pointer, copied, possible_states

_tracks: dict[Identity, Track] = {}


def install(sessions: Any, folder: str) -> None:
    """`sessions` is the module that has onnxruntime's classes, of which old ones lack some."""
    session, binding = sessions.InferenceSession, sessions.IOBinding
    hooks: list[tuple[type, str, Callable[[Any], Any]]] = [
        (session, "__init__", partial(_then, partial(_opened, folder))),
        (session, "run", _run),
        (session, "run_with_ort_values", _run_with_ort_values),
        (session, "run_async", _run_async),
        (session, "run_with_iobinding", _run_with_iobinding),
        (binding, "__init__", partial(_then, _made_binding)),
        (binding, "bind_cpu_input", partial(_then, _bound_array)),
        (binding, "bind_input", partial(_then, _bound_address)),
        (binding, "bind_ortvalue_input", partial(_then, _bound_value)),
        (binding, "bind_output", partial(_then, _bound_output)),
        (binding, "bind_ortvalue_output", partial(_then, _bound_output)),
        (binding, "clear_binding_inputs", partial(_then, lambda x: x._onnxq_inputs.clear())),
        (binding, "clear_binding_outputs", partial(_then, lambda x: x._onnxq_outputs.clear())),
    ]
    for owner, name, hook in hooks:
        if method := getattr(owner, name, None):
            setattr(owner, name, wraps(method)(hook(method)))
    session._onnxq_model = None
    if hasattr(os, "register_at_fork"):  # A child has its own logs, and its own locks.
        os.register_at_fork(after_in_child=_tracks.clear)


class _Call:
    """A call that is in the sample. Its inputs are copied before it runs, and kept if it ends."""

    def __init__(self, session: Any, track: Track, turn: tuple[int, float], feed: Any) -> None:
        self._session, self._track, self._turn = session, track, turn
        types = session._onnxq_types.items()
        self._feed = {n: copied(feed[n], kind) for n, kind in types if feed.get(n) is not None}

    def end(self, names: Iterable[str] | None, outputs: Callable[[], Iterable[Any]]) -> None:
        try:
            named = zip(names or self._session._onnxq_outputs, outputs())
            self._track.keep(*self._turn, self._feed, possible_states(named, self._feed))
        except Exception as error:
            _note(self._track, error)


def _begin(session: Any, feed: Mapping[str, Any] | None) -> _Call | None:
    if not (model := session._onnxq_model):
        return None
    track = _tracks.get(model[1]) or _tracks.setdefault(model[1], Track(*model))
    if not (turn := track.draw()):
        return None
    try:
        return _Call(session, track, turn, feed)
    except Exception as error:
        _note(track, error)
        return None


def _note(track: Track, error: Exception) -> None:
    with suppress(Exception):
        track.note(error)


# The parameters have onnxruntime's names, since a program may pass them by keyword.
def _run(method: Any) -> Any:
    def run(self: Any, output_names: Any, input_feed: Any, *more: Any, **named: Any) -> Any:
        call = _begin(self, input_feed)
        outputs = method(self, output_names, input_feed, *more, **named)
        if call:
            call.end(output_names, lambda: outputs)
        return outputs

    return run


def _run_with_ort_values(method: Any) -> Any:
    recorded = _run(method)

    def run(
        self: Any, output_names: Any, input_dict_ort_values: Any, *more: Any, **named: Any
    ) -> Any:
        return recorded(self, output_names, input_dict_ort_values, *more, **named)

    return run


def _run_async(method: Any) -> Any:
    def run(
        self: Any, output_names: Any, input_feed: Any, callback: Any, *more: Any, **named: Any
    ) -> Any:
        call = _begin(self, input_feed)

        def finish(outputs: Any, user_data: Any, error: str) -> Any:
            if call and not error:
                call.end(output_names, lambda: outputs)
            return callback(outputs, user_data, error)

        return method(self, output_names, input_feed, finish if call else callback, *more, **named)

    return run


def _run_with_iobinding(method: Any) -> Any:
    def run(self: Any, iobinding: Any, *more: Any, **named: Any) -> Any:
        call = _begin(self, getattr(iobinding, "_onnxq_inputs", None))
        result = method(self, iobinding, *more, **named)
        if call:
            call.end(iobinding._onnxq_outputs, iobinding.get_outputs)
        return result

    return run


def _then(note: Callable[..., object], method: Any) -> Any:
    def noted(*given: Any, **named: Any) -> Any:
        result = method(*given, **named)
        try:  # noqa: SIM105, since a program may bind its inputs for every call.
            note(*given, **named)
        except Exception:
            pass
        return result

    return noted


def _opened(folder: str, session: Any, path_or_bytes: Any, *_: Any, **__: Any) -> None:
    """The file is read now, since it may be gone by the first call. Its folder is not noted."""
    name = IN_MEMORY if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).name
    inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
    session._onnxq_types = {x.name: x.type for x in inputs}
    session._onnxq_outputs = [x.name for x in session.get_outputs()]
    session._onnxq_model = folder, identity_of(path_or_bytes), name


def _made_binding(binding: Any, *_: Any, **__: Any) -> None:
    binding._onnxq_inputs, binding._onnxq_outputs = {}, {}


def _bound_array(binding: Any, name: str, arr_on_cpu: Any) -> None:
    """The runtime reads a contiguous array where it lies, as it runs, and copies another now."""
    is_copied = hasattr(arr_on_cpu, "flags") and not arr_on_cpu.flags.c_contiguous
    binding._onnxq_inputs[name] = arr_on_cpu.copy() if is_copied else arr_on_cpu


def _bound_address(
    binding: Any,
    name: str,
    device_type: str,
    device_id: int,
    element_type: Any,
    shape: Any,
    buffer_ptr: int,
) -> None:
    binding._onnxq_inputs[name] = Pointer(device_type, tuple(map(int, shape)), buffer_ptr)


def _bound_value(binding: Any, name: str, ortvalue: Any) -> None:
    binding._onnxq_inputs[name] = ortvalue


def _bound_output(binding: Any, name: str, *_: Any, **__: Any) -> None:
    binding._onnxq_outputs[name] = None
