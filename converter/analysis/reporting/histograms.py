"""The values of each layer and tensor, beside the grids that they are quantized to."""

import base64
import json
import math
import zlib
from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx_ir as ir

from onnxq.analysis.comparison.grids import Spread
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.quantizers import Quantizer
from onnxq.analysis.comparison.suspects import Suspect
from onnxq.analysis.comparison.weights import codes_of, stored_weight
from onnxq.analysis.kernels import operands_of
from onnxq.analysis.precisions import dequantizer_of
from onnxq.analysis.reporting.plots import histogram_plot
from onnxq.passes.core.formats import format_of
from onnxq.passes.core.graph import array_of, nodes_by_name
from onnxq.passes.core.quantization import QuantSpec

_PACKED_TYPES = {2: ir.DataType.UINT2, 4: ir.DataType.UINT4}
# Weights that are this far from the original's were rescaled or folded, not only quantized.
_MOST_RELATIVE_ERROR = 0.25
# So that a large model does not take minutes to draw.
_MOST_WEIGHTS = 2**20


@dataclass(frozen=True)
class Histogram:
    title: str
    spread: Spread
    note: str


class Histograms:
    """Layers share their activations' histograms, so each has only their places in `all`."""

    def __init__(self, comparer: ModelComparer) -> None:
        places = {quantizer: place for place, quantizer in enumerate(comparer.quantizers)}
        self.all = [*map(_of_activation, places)]
        self.of_tensor: dict[str, list[int]] = {}
        self.of_layer: dict[str, list[int]] = {}
        for quantizer, place in places.items():
            self.of_tensor.setdefault(quantizer.name, []).append(place)
        originals = nodes_by_name(comparer.origin.model)
        for name in comparer.layers.matches:
            self.of_layer[name] = [places[quantizer] for quantizer in comparer.quantizers_of(name)]
            weight = stored_weight(layer := comparer.layers.pairing.nodes[name])
            if weight and weight.dtype and weight.dtype != ir.DataType.FLOAT:
                self.of_layer[name].append(len(self.all))
                with np.errstate(all="ignore"):
                    original = stored_weight(originals[name])
                    self.all.append(_of_weights(layer, weight, weight.dtype, original))

    def of_suspect(self, suspect: Suspect) -> list[int]:
        if suspect.is_layer and suspect.node:
            return self.of_layer[suspect.node]
        return self.of_tensor.get(suspect.tensor, [])

    def packed(self) -> str:
        """Return the counts, and an empty plot for each format, as deflated JSON in base64."""
        spreads = {one.spread.format.name: one.spread for one in self.all}
        content = {
            "plots": {name: histogram_plot(spread) for name, spread in spreads.items()},
            "histograms": [
                [one.title, one.spread.format.name, one.note, one.spread.counts.tolist()]
                for one in self.all
            ],
        }
        text = json.dumps(content, separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode())).decode()


def _of_activation(quantizer: Quantizer) -> Histogram:
    scale = quantizer.spec.scale
    if scale is None:
        step = f"a scale for each {'block' if quantizer.spec.block_size else 'sample'}"
    else:
        step = f"scale {scale.item():.3g}" if scale.size == 1 else "a scale for each channel"
    return Histogram(quantizer.name, quantizer.spread, f"{_clipped(quantizer.spread)}, {step}")


def _of_weights(
    layer: ir.Node, weight: ir.Value, dtype: ir.DataType, original: ir.Value | None
) -> Histogram:
    stored = codes_of(layer, weight)
    picks, title = slice(None), "Weights"
    if stored.size > _MOST_WEIGHTS:
        picks, title = slice(None, None, _stride_over(stored.size)), "A sample of the weights"
    codes = stored.flat[picks].astype(np.float32)
    spread = Spread(format_of(_PACKED_TYPES.get(layer.attributes.get_int("bits", 0), dtype)))
    dequantizer = dequantizer_of(operands_of(layer)[1])
    spec = QuantSpec.of(dequantizer) if dequantizer else QuantSpec.unscaled(dtype)
    if spec and original and (weights := array_of(original)).shape == stored.shape:
        parts = np.broadcast_arrays(weights, *spec.parameters_for(weights))
        values, scale, zero_point = (part.flat[picks].astype(np.float32) for part in parts)
        steps = values / scale + zero_point
        error, size = np.abs(spec.format.round(steps) - codes), np.abs(codes - zero_point)
        if error.sum() <= _MOST_RELATIVE_ERROR * size.sum():
            spread.add(steps)
            return Histogram(title, spread, _clipped(spread))
    spread.add(codes)
    ends = np.isin(codes, (spread.format.lowest, spread.format.highest))
    return Histogram(f"{title}, as stored", spread, f"{_percent(100 * ends.mean())} at the ends")


def _stride_over(size: int) -> int:
    """One that divides no axis, so that it meets every row and column."""
    return next(n for n in count(size // _MOST_WEIGHTS + 1) if math.gcd(n, size) == 1)


def _clipped(spread: Spread) -> str:
    return f"{_percent(spread.clipped_percent)} clipped"


def _percent(share: float) -> str:
    return f"{np.format_float_positional(share, 2, fractional=False, trim='-')}%"
