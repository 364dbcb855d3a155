"""Layers that read NaN, which the model imputes only after them. A quantizer would make it 0."""

from dataclasses import dataclass, replace

import numpy as np

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import Range
from onnxq.conversion.draft import Draft
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Array, name_of
from onnxq.passes.core.layers import layers_of


@dataclass
class _NanRange(Range):
    """It is seen only if the tensor holds NaN."""

    def add(self, values: Array) -> None:
        super().add(np.ones(int(np.isnan(values).any())))


def exclude_readers_of_nan(draft: Draft) -> None:
    if not len(batches := Spool(x for x in draft.observer.batches if x.nan_error)):
        return
    layers = layers_of(draft.model)
    seen = Statistics({name_of(x): _NanRange() for layer in layers.values() for x in layer.inputs})
    replace(draft.observer, batches=batches).profile(draft.model, seen)
    for name, layer in layers.items():
        if any(seen.ranges[name_of(value)].is_seen for value in layer.inputs):
            draft.excluded[name] = "it reads NaN, which a quantizer would turn into a number"
