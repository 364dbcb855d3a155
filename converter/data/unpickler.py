"""Following a pickle's opcodes to containers and inert records. It imports and calls nothing.

`pickle.Unpickler` has no hook for keys or lengths: a crafted key can crash it, and one damaged byte
can make it fill gigabytes.
"""

import pickle
import pickletools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import IO, Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
# The endings of the opcodes whose argument is their value, such as BININT2 and SHORT_BINBYTES.
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTES")
# What an opcode takes off the stack: all since the last mark, or so many.
_TO_MARK = ("TUPLE", "LIST", "DICT", "FROZENSET", "APPENDS", "ADDITEMS", "SETITEMS")
_TAKEN = {"APPEND": 1, "BUILD": 1, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_TAKEN |= {"REDUCE": 2, "SETITEM": 2, "STACK_GLOBAL": 2}


@dataclass(eq=False)
class Call:
    """Stands in for a class or function, and notes what the pickle does with it."""

    name: str
    arguments: tuple[Any, ...] | None = None
    """None where it is only named."""
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)


def unpickle(file: IO[bytes], end: int, find: Callable[[str, str], Call]) -> Any:
    """Read one pickle. `find` gives the record for a module's name. Sets become lists."""
    stack, outer, memo = list[Any](), list[list[Any]](), dict[int, Any]()
    for opcode, argument in _instructions(file, end):
        if opcode in _TO_MARK:
            taken, stack = stack, outer.pop()
        else:
            taken = [stack.pop() for _ in range(_TAKEN.get(opcode, 0))][::-1]
        match opcode:
            case "MARK":
                outer.append(stack)
                stack = []
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "APPEND" | "APPENDS" | "ADDITEMS":
                stack[-1].extend(taken)
            case "SETITEM" | "SETITEMS":
                getattr(stack[-1], "entries", stack[-1]).update(_dict_of(taken))
            case "BUILD":
                stack[-1].state = taken[0]
            case "GLOBAL" | "STACK_GLOBAL" if all(isinstance(name, str) for name in taken):
                stack.append(find(*(taken or argument.split(" "))))
            case _ if opcode not in ("PROTO", "FRAME"):
                stack.append(_value_of(opcode, argument, taken))
    return stack.pop()


def _value_of(opcode: str, argument: Any, taken: list[Any]) -> Any:
    match opcode.removeprefix("EMPTY_").rstrip("12348"), taken:
        case kind, _ if kind.endswith(_LITERALS) or kind in _CONSTANTS:
            return _CONSTANTS.get(kind, argument)
        case "TUPLE", _:
            return tuple(taken)
        case (("LIST" | "SET" | "FROZENSET"), _):
            return taken
        case "DICT", _:
            return _dict_of(taken)
        case "REDUCE", [Call(name, None), tuple(arguments)]:
            return Call(name, arguments)
        case "EXT", _:
            raise ValueError("it names a function by a number")
    raise ValueError(f"it uses {opcode} as no array or container does")


def _dict_of(items: list[Any]) -> dict[Any, Any]:
    # Hashing one can take exponential time, or overflow the C stack.
    if any(isinstance(x, tuple) for key in items[::2] if isinstance(key, tuple) for x in key):
        raise ValueError("a key is a nested tuple")
    return dict(zip(items[::2], items[1::2], strict=True))


def _instructions(file: IO[bytes], end: int) -> Iterator[tuple[str, Any]]:
    def read(size: int) -> bytes:
        # A read allocates the length that an opcode merely claims.
        if size > end or len(content := file.read(size)) < size:
            raise ValueError("it claims more bytes than it has")
        return content

    bounded: Any = SimpleNamespace(read=read, readline=file.readline)
    decoded = pickletools.genops(bounded)
    while (code := read(1)) != pickle.STOP:
        if code == pickle.BYTEARRAY8:  # Protocol 5's arrays, which pickletools would copy.
            yield "BYTES", read(int.from_bytes(read(8), "little"))
        elif code == pickle.STRING:  # Python 2's bytes, which pickletools takes for ASCII.
            yield "STRING", file.readline()[1:-2].decode("unicode_escape")
        else:
            file.seek(-1, 1)
            opcode, argument, _ = next(decoded)
            yield opcode.name, argument
