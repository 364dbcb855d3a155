"""Copies of what a session takes and gives, as plain bytes."""

from __future__ import annotations

import ctypes
import json
import math
import zlib
from collections.abc import Iterable, Mapping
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
    import numpy as np

    *kinds, element = onnx_type.rstrip(")").split("(")
    if kinds[-1] != "tensor" or element.startswith(("bfloat", "float8", "float4")):
        raise TypeError(f"an input is a {onnx_type}, for which NumPy has no type")
    name = _NUMPY_NAMES.get(element, element)
    dtype = np.dtype(object if name == TEXT else name)
    if isinstance(given, Pointer):
        if given.device != "cpu":
            raise TypeError(f"an input is bound by its address on {given.device}")
        held = ctypes.string_at(given.address, math.prod(given.shape) * dtype.itemsize)
        return Value(name, [given.shape], held, zlib.crc32(held))
    items = given if "seq" in kinds else [given]
    arrays = [np.asarray(x.numpy() if _is_ort_value(x) else x, dtype) for x in items]
    if name == TEXT:
        texts = (x for array in arrays for x in array.flat)
        content = json.dumps(
            [x.decode() if isinstance(x, bytes) else str(x) for x in texts]
        ).encode()
    else:
        content = b"".join([array.tobytes() for array in arrays])
    return Value(name, [array.shape for array in arrays], content, zlib.crc32(content))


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
