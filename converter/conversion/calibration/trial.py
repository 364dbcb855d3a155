"""What storing some weights narrow does to a float model's outputs."""

from collections.abc import Mapping
from functools import cached_property, reduce

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Observer
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import Array
from onnxq.passes.quantize.narrow_constants import Narrow, NarrowConstants
from onnxq.tasks.metrics import flattened

_SAMPLES = 8
_LEAST_NOISE = 1e-20


class WeightTrial:
    """Each value of an output counts against its own change from sample to sample.

    So a fixed pattern, such as a detector's anchors, cannot pass for signal.
    """

    def __init__(self, model: ir.Model, observer: Observer) -> None:
        self._model, self._observer = model, observer

    def sqnr_db(self, forms: Mapping[str, Narrow]) -> float:
        rounded = self._model.clone()
        run_passes(rounded, NarrowConstants(forms))
        with np.errstate(all="ignore"):
            noise = max(map(_noise, self._expected, self._outputs(rounded)))
        return float(-10 * np.log10(max(noise, _LEAST_NOISE)))

    @cached_property
    def _expected(self) -> list[tuple[Array, ...]]:
        return self._outputs(self._model)

    def _outputs(self, model: ir.Model) -> list[tuple[Array, ...]]:
        session = self._observer.runtime.open_part(model, self._observer.label)
        runs = (session.run(batch.feed) for batch in self._observer.batches.spread(_SAMPLES))
        return list(zip(*([flattened(output) for output in run] for run in runs), strict=True))


def _noise(expected: tuple[Array, ...], actual: tuple[Array, ...]) -> float:
    if any(want.shape != got.shape for want, got in zip(expected, actual, strict=True)):
        return 1.0
    want, got = _as_rows(expected), _as_rows(actual)
    if want.dtype.kind != "f" or not want.size:
        return float(np.sum(want != got) / max(want.size, 1))
    errors = np.where(want == got, 0, np.square(got - want, dtype=np.float64)).mean(0)
    shares = np.where(errors == 0, 0, errors / _spread(want))
    return float(np.minimum(np.nan_to_num(shares, nan=1), 1).mean())


def _spread(rows: Array) -> Array:
    """Return each value's variance, or at least that of the quietest channel that it lies in.

    A Relu or a Tanh holds scattered values still, which makes them no fixed pattern.
    """
    own = rows.var(0, dtype=np.float64)
    axes = set(range(own.ndim))
    channels = (own.mean(tuple(axes - {axis}), keepdims=True) for axis in axes)
    return np.asarray(np.maximum(own, reduce(np.minimum, channels)) if axes else own)


def _as_rows(outputs: tuple[Array, ...]) -> Array:
    """Return a row for each sample; where their shapes differ, for each token or value."""
    shapes = {output.shape for output in outputs}
    if len(shapes) == 1 and len(outputs) > 1:
        return np.stack(outputs)
    widths = {shape[-1] if len(shape) > 1 else 1 for shape in shapes}
    width = max(widths.pop(), 1) if len(widths) == 1 else 1
    return np.concatenate([output.reshape(-1, width) for output in outputs])
