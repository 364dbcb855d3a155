"""Copies of what a session takes and gives, as plain bytes."""

from __future__ import annotations

import ctypes
import json
import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

TEXT = "string"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Value(NamedTuple):
    dtype: str
    """NumPy's name for it, or `TEXT`, whose content is a JSON list."""
    shapes: list[tuple[int, ...]]
    """One, unless it is a sequence."""
    content: bytes
    crc: int


class Pointer(NamedTuple):
    """An input that was bound by its address."""

    device: str
    shape: tuple[int, ...]
    address: int


def copied(given: Any, onnx_type: str) -> Value:
    """`onnx_type` is as onnxruntime writes it, such as `seq(tensor(float))`."""
    name, is_sequence, as_array = _reader(onnx_type)
    if isinstance(given, Pointer):
        if given.device != "cpu":
            raise TypeError(f"an input is bound by its address on {given.device}")
        size = math.prod(given.shape) * as_array(0).itemsize
        shapes, content = [given.shape], ctypes.string_at(given.address, size)
    elif is_sequence or name == TEXT:
        arrays = [*map(as_array, given if is_sequence else [given])]
        shapes = [array.shape for array in arrays]
        content = _as_json(arrays) if name == TEXT else b"".join(x.tobytes() for x in arrays)
    else:
        array = as_array(given)
        shapes, content = [array.shape], array.tobytes()
    return Value(name, shapes, content, zlib.crc32(content))


@lru_cache(None)
def _reader(onnx_type: str) -> tuple[str, bool, Callable[[Any], Any]]:
    import numpy as np

    *kinds, element = onnx_type.rstrip(")").split("(")
    if kinds[-1] != "tensor" or element.startswith(("bfloat", "float8", "float4")):
        raise TypeError(f"an input is a {onnx_type}, for which NumPy has no type")
    name = _NUMPY_NAMES.get(element, element)
    dtype = np.dtype(object if name == TEXT else name)
    return name, "seq" in kinds, lambda x: np.asarray(x.numpy() if _is_ort_value(x) else x, dtype)


def _as_json(arrays: list[Any]) -> bytes:
    texts = (x.decode() if isinstance(x, bytes) else str(x) for one in arrays for x in one.flat)
    return json.dumps([*texts]).encode()


def possible_states(
    outputs: Iterable[tuple[str, Any]], feed: Mapping[str, Value]
) -> dict[str, int]:
    """Return the checksum of each output that could come back as one of these inputs.

    Integers do not count. They are exact in any format, and are often equal by chance.
    """
    shapes = [x.shapes[0] for x in feed.values() if x.dtype.startswith("float") and x.shapes]
    found = {}
    for name, output in outputs:
        if _is_ort_value(output) and output.is_tensor() and tuple(output.shape()) in shapes:
            output = output.numpy() if output.data_type() != "tensor(bfloat16)" else None
        if getattr(output, "shape", None) in shapes and output.dtype.kind == "f":
            found[name] = zlib.crc32(output.tobytes())
    return found


def _is_ort_value(value: Any) -> bool:
    return hasattr(value, "device_name")
