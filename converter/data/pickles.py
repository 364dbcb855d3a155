"""Pickles of NumPy arrays and plain containers, read without running any of them.

Every name in a pickle must be on an allow-list, and becomes an inert record. Arrays are then built
from checked parts: NumPy's own unpickling functions can be made to read bytes as pointers.
"""

import math
import re
from typing import IO, Any

import numpy as np

from onnxq.data.unpickler import Call, unpickle
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

MAX_NESTING = 32
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**30
TORCH_ADVICE = (
    "onnxq does not load torch tensors, as that can run code. Convert each with "
    "tensor.detach().cpu().numpy(), and save them with np.savez or pickle.dump."
)

_OBJECT_BYTES = 64
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
_ALLOWED = {
    "numpy": {"dtype", "ndarray", "memmap", "matrix"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"bytearray", "bytes", "dict", "frozenset", "list", "set"},
    "__builtin__": {"bytearray", "bytes", "dict", "frozenset", "list", "set"},
    "_codecs": {"encode"},  # How protocols 0 to 2 spell bytes.
}


def read_pickle(file: IO[bytes], end: int, where: str) -> Any:
    """Return what lies between the file's position and `end`; several pickles make a list."""

    def find(module: str, name: str) -> Call:
        if module.partition(".")[0] == "torch":
            raise OnnxqError(f"{where} holds torch tensors. {TORCH_ADVICE}")
        if name not in _ALLOWED.get(module, ()):
            raise OnnxqError(
                f"{where} is refused: it names {f'{module}.{name}'[:100]}, and a pickle may hold "
                "only NumPy arrays and plain containers. None of it was run. Save a dict of "
                "{input name: NumPy array} instead."
            )
        return Call(name)

    size = end - file.tell()
    try:
        parsed = []
        while file.tell() < end:
            parsed.append(unpickle(file, end, find))
        return _Builder(size, where).build(parsed if len(parsed) > 1 else parsed[0], 0)[0]
    except _MALFORMED as error:
        raise OnnxqError(
            f"{where} is truncated, or is not a pickle of NumPy arrays and plain containers "
            f"({error!s:.100}). Copy it again, or save it with pickle.dump or np.savez."
        ) from error


def check_expansion(expanded: int, stored: int, where: str) -> None:
    """Refuse a small file that stands for a vast amount of data."""
    if expanded > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * stored):
        raise OnnxqError(
            f"{where} would expand from {stored:,} to {expanded:,} bytes, past the limit of 1 GiB "
            f"or {MAX_EXPANSION} times its size. If it is real, save it with np.savez, unpacked."
        )


class _Builder:
    """Turns parsed records into values. A shared part is built once but counted each time."""

    def __init__(self, stored: int, where: str) -> None:
        self._stored = stored
        self._where = where
        self._built: dict[int, tuple[Any, int]] = {}

    def build(self, item: Any, depth: int) -> tuple[Any, int]:
        """Return the value, and its size in bytes if nothing in it were shared."""
        if isinstance(item, str | bytes):
            return item, _OBJECT_BYTES + len(item)
        if not isinstance(item, list | tuple | dict | Call):
            return item, _OBJECT_BYTES
        if depth > MAX_NESTING:
            raise OnnxqError(
                f"{self._where} contains itself, or is nested past the limit of {MAX_NESTING} "
                "levels. Save a plain dict of {input name: NumPy array}."
            )
        if id(item) not in self._built:
            self._built[id(item)] = self._build_container(item, depth + 1)
        return self._built[id(item)]

    def _build_container(self, item: Any, depth: int) -> tuple[Any, int]:
        if isinstance(item, Call):
            parts = [item.arguments, item.state, item.entries]
        else:
            parts = list(item.values() if isinstance(item, dict) else item)
        built = [self.build(part, depth) for part in parts]
        values, size = [value for value, _ in built], sum(size for _, size in built)
        check_expansion(size, self._stored, self._where)
        if isinstance(item, Call):
            return _result_of(item.name, *values), size
        if isinstance(item, dict):
            keys = [self.build(key, depth)[0] for key in item]
            return dict(zip(keys, values, strict=True)), size + _OBJECT_BYTES
        return type(item)(values), size + _OBJECT_BYTES


def _result_of(name: str, arguments: tuple[Any, ...] | None, state: Any, entries: Any) -> Any:
    match name, arguments:
        case _, None:
            return Call(name)
        case "dtype", (str(code), *_):
            return _dtype(code, state)
        case "_reconstruct", _:
            shape, dtype, is_fortran, content = state[-4:]
            return _array(content, dtype, shape, "F" if is_fortran else "C")
        case "_frombuffer", (content, dtype, shape, "K", axes):
            return _array(content, dtype, shape, "C").transpose(axes)
        case "_frombuffer", (content, dtype, shape, order, *_):
            return _array(content, dtype, shape, order)
        case "scalar", (dtype, content):
            return _array(content, dtype, (), "C")[()] if content else ""
        case "encode", (str(text), "latin1"):
            return text.encode("latin-1")
        case (("bytes" | "bytearray"), (() | (bytes(),))):
            return b"".join(arguments)
        case (("set" | "frozenset"), (list(members),)):
            return members
        case ("OrderedDict", ()) | ("defaultdict", _):
            return entries
    raise ValueError(f"it calls {name} as no array or container does")


def _dtype(code: str, state: tuple[Any, ...]) -> np.dtype[Any]:
    if not re.fullmatch(r"[biufcSUO]\d{1,9}", code) or state[1] not in ("<", ">", "|", "="):
        raise ValueError(f"an array has the type {code[:20]!r}, which is no number or text")
    return np.dtype(object if code[0] == "O" else state[1] + code)


def _array(content: Any, dtype: Any, shape: Any, order: Any) -> Array:
    if not isinstance(dtype, np.dtype) or not all(type(size) is int for size in shape):
        raise ValueError("an array has no valid type or shape")
    if dtype.hasobject:
        if not isinstance(content, list):
            raise ValueError("an array of objects is given as raw bytes")
        flat, order = np.fromiter(content, object, len(content)), "C"
    else:
        # Python 2 wrote bytes as strings.
        raw = content.encode("latin-1") if isinstance(content, str) else content
        if not isinstance(raw, bytes):
            raise ValueError("an array's content is not bytes")
        flat = np.frombuffer(raw, dtype)
    if len(shape) > MAX_NESTING or flat.size != math.prod(shape):
        raise ValueError(f"an array claims the shape {list(shape[:8])} but has {flat.size} values")
    return flat.reshape(shape, order=order)
