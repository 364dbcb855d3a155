"""Python's unpickler, made to give containers and inert records. It imports and calls nothing."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import IO, Any, ClassVar

_MOST_ARGUMENTS = 5
_TUPLES = (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)


@dataclass(eq=False)
class Call:
    """Stands in for a class or function, and notes what the pickle does with it."""

    name: str
    arguments: tuple[Any, ...] | None = None
    """None where it is only named."""
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)

    def __call__(self, *arguments: Any) -> "Call":
        if self.arguments is not None or len(arguments) > _MOST_ARGUMENTS:
            raise ValueError(f"it calls {self.name} as no array or container does")
        return Call(self.name, arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value


class NestedTuple(tuple[Any, ...]):
    """It can be no key: hashing one can take exponential time, or overflow the C stack."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]


def _marking_nested(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def load_tuple(unpickler: Any) -> None:
        load(unpickler)
        if any(isinstance(part, tuple) for part in unpickler.stack[-1]):
            unpickler.stack[-1] = NestedTuple(unpickler.stack[-1])

    return load_tuple


_LOAD: dict[bytes, Any] = {bytes([code]): f for code, f in pickle._Unpickler.dispatch.items()}
_LOAD |= {
    **{code: _marking_nested(_LOAD[code]) for code in _TUPLES},
    # Protocol 5 stores arrays as bytearrays. Reading them as bytes spares a copy of all the data.
    pickle.BYTEARRAY8: _LOAD[pickle.BINBYTES8],
    pickle.EMPTY_SET: _LOAD[pickle.EMPTY_LIST],
    pickle.ADDITEMS: _LOAD[pickle.APPENDS],
    pickle.FROZENSET: _LOAD[pickle.LIST],
}


class InertUnpickler(pickle._Unpickler):
    """The C version has no hook for tuples, and one damaged byte can make it fill gigabytes."""

    dispatch: ClassVar = {code[0]: load for code, load in _LOAD.items()}

    def __init__(self, file: IO[bytes], end: int, check_name: Callable[[str, str], None]) -> None:
        # A read allocates the length that an opcode merely claims.
        bounded = SimpleNamespace(read=lambda n: file.read(min(n, end)), readline=file.readline)
        super().__init__(bounded, encoding="latin-1")
        self._check_name = check_name

    def find_class(self, module: str, name: str) -> Call:
        self._check_name(module, name)
        return Call(name)

    def get_extension(self, code: int) -> None:
        """This way to a function can bypass `find_class`."""
        raise ValueError("it names a function by a number")
