"""Giving users' values an input's type, where that keeps their meaning."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxq.data.inputs import InputSpec
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed

_FILL_IN = "Remove the sample, or fill in finite values."


def as_array(value: Any, spec: InputSpec, where: str) -> Array:
    """Return `value` as an array, without copying one."""
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OnnxqError(
            f"{where}: input {spec.name!r} got a {type(value).__name__} that makes no array "
            f"({error}). The model takes {spec}: pass a NumPy array."
        ) from error


def typed_feed(arrays: Feed, inputs: Sequence[InputSpec], where: str) -> tuple[Feed, str]:
    """NaN may stand for a missing value. Also return the error for a model that passes it on."""
    feed = {x.name: typed(arrays[x.name], x, where, may_be_nan=True) for x in inputs}
    with_nan = (x for x in inputs if x.dtype.kind == "f" and np.isnan(feed[x.name]).any())
    errors = (
        f"{where}: input {spec.name!r} got NaN, which reaches the original's outputs. {_FILL_IN}"
        for spec in with_nan
    )
    return feed, next(errors, "")


def typed(array: Array, spec: InputSpec, where: str, *, may_be_nan: bool = False) -> Array:
    """Return a contiguous copy of `array` in the input's type, or refuse values that misfit."""

    def refusal(what: str, fix: str) -> OnnxqError:
        return OnnxqError(f"{where}: input {spec.name!r} got {what}, but takes {spec}. {fix}")

    if array.dtype.kind == "O":
        if not all(isinstance(item, str | bytes | int | float | np.generic) for item in array.flat):
            raise refusal("Python objects or missing values", "Pass an array of that type.")
        array = np.array(array.tolist()).reshape(array.shape)
    if spec.dtype.kind == "O":
        if array.dtype.kind not in "SUT" and array.size:
            raise refusal(f"{array.dtype.name} values", "Pass text.")
        try:
            text = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
        except UnicodeDecodeError as error:
            raise refusal("bytes that are not UTF-8", "Decode them first.") from error
        return np.array(text, dtype=object, order="C")
    if not np.can_cast(array.dtype, np.result_type(np.longdouble, spec.dtype)):
        what = "text" if array.dtype.kind in "SUT" else f"{array.dtype.name} values"
        raise refusal(what, "Pass real numbers; text must be tokenized first.")
    with np.errstate(all="ignore"):
        result = np.array(array, dtype=spec.dtype, order="C")
    if array.dtype.kind not in "biu":
        if not (may_be_nan and spec.dtype.kind == "f") and np.isnan(array).any():
            raise refusal("NaN", _FILL_IN)
        if (array == np.inf).any():  # Minus infinity passes, as additive attention masks hold it.
            raise refusal("infinity", _FILL_IN)
    if array.dtype == spec.dtype:
        return result
    is_whole = spec.dtype.kind in "biu"
    if (result != array if is_whole else np.isinf(result) & np.isfinite(array)).any():
        span = f"{array.dtype.name} values from {np.nanmin(array):.6g} to {np.nanmax(array):.6g}"
        raise refusal(span, _range_fix(array, spec))
    return result


def _range_fix(array: Array, spec: InputSpec) -> str:
    if spec.dtype.kind == "b":
        return "Pass only 0 and 1."
    if spec.dtype.kind not in "iu":
        return "They would overflow: scale or clip them."
    if spec.dtype == np.uint8 and array.dtype.kind == "f":
        if array.min() >= 0 and array.max() <= 1:
            return "These look like 0–1 floats: multiply by 255, round and save them as uint8."
        return "Pass raw pixels, whole numbers from 0 to 255, with no normalization."
    limits = np.iinfo(spec.dtype)
    return f"Pass whole numbers from {limits.min} to {limits.max}; none is rounded or wrapped."
