"""Parsing one pickle into containers and inert records. Nothing is imported or called."""

import pickle
import pickletools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, cast

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
# Protocol 5 stores arrays as bytearrays. Reading them as bytes spares a copy of all the data.
_OPCODES[pickle.BYTEARRAY8] = _OPCODES[pickle.BINBYTES8]


@dataclass(frozen=True)
class Name:
    """A class or function that a pickle mentions."""

    module: str
    name: str


@dataclass(eq=False)
class Call:
    """A call that a pickle asks for, with what it then stores in the result."""

    function: Name
    arguments: tuple[Any, ...]
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)


class _Bounded:
    """A file that never allocates the length that an opcode merely claims."""

    def __init__(self, file: IO[bytes], end: int) -> None:
        self._file = file
        self._end = end
        self.readline = file.readline

    def read(self, size: int) -> bytes:
        if size > 2**16 and size > self._end - self._file.tell():
            raise ValueError(f"it claims {size:,} more bytes than it has")
        return self._file.read(size)


def _instructions(file: IO[bytes]) -> Iterator[tuple[pickletools.OpcodeInfo, Any]]:
    while (code := file.read(1)) != pickle.STOP:
        if code not in _OPCODES:
            raise ValueError(f"{code!r} is no opcode" if code else "it ends early")
        opcode = _OPCODES[code]
        yield opcode, opcode.arg.reader(file) if opcode.arg else None


def parse_opcodes(file: IO[bytes], end: int, check_name: Callable[[str, str], None]) -> Any:
    """Return the structure of the next pickle, after `check_name` has seen each name in it."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    for opcode, argument in _instructions(cast(IO[bytes], _Bounded(file, end))):
        match opcode.name:
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                marks.append(len(stack))
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL" | "STACK_GLOBAL" | "INST":
                module, name = argument.split(" ", 1) if argument else pop_from(-2)
                if not isinstance(module, str) or not isinstance(name, str):
                    raise ValueError("it computes a name")
                check_name(module, name)
                stack.append(Name(module, name))
            case "REDUCE":
                function, arguments = pop_from(-2)
                if not isinstance(function, Name) or not isinstance(arguments, tuple):
                    raise ValueError("it calls the result of a call")
                stack.append(Call(function, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "LIST" | "FROZENSET":
                stack.append(pop_from(marks.pop()))
            case "TUPLE":
                stack.append(tuple(pop_from(marks.pop())))
            case "DICT":
                stack.append(_entries(pop_from(marks.pop())))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = pop_from(-1 if opcode.name == "APPEND" else marks.pop())
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                entries = _entries(pop_from(-2 if opcode.name == "SETITEM" else marks.pop()))
                (stack[-1].entries if isinstance(stack[-1], Call) else stack[-1]).update(entries)
            case name if name in _TUPLE_SIZES:
                stack.append(tuple(pop_from(-_TUPLE_SIZES[name])))
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if opcode.arg and opcode.stack_after != [pickletools.anyobject]:
                stack.append(argument)  # A number, a string or bytes.
            case name:
                raise ValueError(f"it uses the opcode {name}")
    return stack.pop()


def _entries(items: list[Any]) -> dict[Any, Any]:
    keys = items[::2]
    # Hashing nested tuples can take exponential time, or overflow the C stack.
    if any(isinstance(part, tuple) for key in keys if isinstance(key, tuple) for part in key):
        raise ValueError("a key is a nested tuple")
    return dict(zip(keys, items[1::2], strict=True))
