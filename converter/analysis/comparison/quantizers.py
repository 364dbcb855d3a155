"""The isolated error of each quantized activation, also of those that belong to no layer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.analysis.comparison.grids import Spread
from onnxq.analysis.comparison.pairing import Pairing
from onnxq.analysis.comparison.probes import ReferenceTensors
from onnxq.analysis.comparison.views import View, as_they_count, holds_mask, softmax_axis
from onnxq.analysis.kernels import is_fixed, operands_of
from onnxq.analysis.precisions import dequantizer_of, is_cast
from onnxq.passes.core.gates import GATE_SUFFIX
from onnxq.passes.core.graph import (
    Array,
    array_of,
    inputs_of,
    is_constant,
    is_op,
    name_of,
    operand,
    rectifier_ceiling,
    sole_consumer,
)
from onnxq.passes.core.quantization import QUANTIZING_OPS, QuantSpec
from onnxq.runtime.support import HALF_TYPES
from onnxq.tasks.metrics import Error, ErrorMeter

_CHANGES: dict[str, np.ufunc] = {"Mul": np.multiply, "Sub": np.subtract}


@dataclass(frozen=True)
class QuantizationError:
    """What quantization alone does to the original's tensor."""

    name: str
    format: str
    isolated: Error
    clipped_percent: float
    zeroed_percent: float
    """The share of the values other than zero that round to zero."""
    holds_mask: bool


@dataclass(frozen=True)
class _Change:
    """What smoothing or centering does to a tensor before it is quantized."""

    operator: np.ufunc
    constant: Array


class Quantizer:
    """Quantizes the original's tensor `name`, after its `changes`, as the converted model would."""

    def __init__(
        self,
        name: str,
        changes: list[_Change],
        spec: QuantSpec,
        axis: int | None,
        view: View | None,
    ) -> None:
        self.name, self.names, self.spec, self.spread = name, [name], spec, Spread(spec.format)
        self._changes, self._softmax_axis, self._view = changes, axis, view
        self._meter = ErrorMeter()
        self._other_than_zero = self._zeroed = 0
        self._holds_mask = False

    def watch(self, reference: ReferenceTensors) -> None:
        for turn in range(len(reference.turns[self.name])):
            values = reference.rescaled(self.name, turn).astype(np.float32, copy=False)
            for change in self._changes:
                values = change.operator(values, change.constant)
            scale, zero_point = self.spec.parameters_for(values)
            quantized = self.spec.format.fake_quantize(values, scale, zero_point)
            if self._view:
                judged = self._view(*reference.beside(self.name, turn, quantized))
            else:
                judged = as_they_count(values, quantized, self._softmax_axis)
            self._meter.add(*reference.real(*judged))
            self._holds_mask |= self._softmax_axis is not None and holds_mask(values)
            steps = values / scale + zero_point
            steps, values, quantized = reference.real(steps, values, quantized)
            self.spread.add(steps)
            self._other_than_zero += (count := int(np.count_nonzero(values)))
            self._zeroed += count - int(np.count_nonzero(quantized))

    def result(self) -> QuantizationError | None:
        if (error := self._meter.result_if_any()) is None:
            return None
        return QuantizationError(
            name=self.name,
            format=self.spec.format.name,
            isolated=error,
            clipped_percent=self.spread.clipped_percent,
            zeroed_percent=100 * self._zeroed / max(self._other_than_zero, 1),
            holds_mask=self._holds_mask,
        )


class Quantizers:
    """Every QuantizeLinear on a computed tensor, and the 16-bit inputs of `layers`."""

    def __init__(self, converted: ir.Model, pairing: Pairing, layers: Iterable[ir.Node]) -> None:
        self._pairing = pairing
        self._by_result: dict[ir.Value, Quantizer] = {}
        self._distinct: dict[object, Quantizer] = {}
        self.untraced: list[str] = []
        """Nodes that quantize a tensor which the original does not have."""
        for node in converted.graph.all_nodes():
            if node.op_type in QUANTIZING_OPS and not is_fixed(source := operand(node, 0)):
                spec = QuantSpec.of(node)
                is_inner = pairing.is_ours and GATE_SUFFIX in name_of(source)
                if not (is_inner or (spec and self._add(source, node.outputs[0], spec))):
                    self.untraced.append(name_of(node))
        for value in (value for layer in layers for value in operands_of(layer)):
            if value.dtype in HALF_TYPES and not is_fixed(value) and not dequantizer_of(value):
                self._add(value, value, QuantSpec.unscaled(value.dtype))

    def __iter__(self) -> Iterator[Quantizer]:
        return iter(self._distinct.values())

    def of_input(self, value: ir.Value) -> Quantizer | None:
        """Return the quantizer that a layer's operand has been through."""
        maker = value.producer() if is_op(value.producer(), "Slice") else dequantizer_of(value)
        return self._by_result.get(operand(maker, 0) if maker else value)

    def among(self, nodes: Iterable[ir.Node]) -> list[Quantizer]:
        found = (self._by_result.get(node.outputs[0]) for node in nodes)
        return list(dict.fromkeys(filter(None, found)))

    def _add(self, source: ir.Value, result: ir.Value, spec: QuantSpec) -> bool:
        name, changes = self._trace(source, spec)
        if name is None or is_constant(self._pairing.known[name]):
            return False
        # A grid that starts at zero does the work of the rectifier that follows.
        is_clipping = spec.format.lowest == 0 and not (spec.has_offset or changes)
        reader = sole_consumer(self._pairing.known[name])
        if is_clipping and reader and rectifier_ceiling(reader) and source.name == name:
            name = name_of(reader.outputs[0])
        # Each reader of a tensor may have a copy of the same quantizer.
        arrays = (*(x.constant for x in changes), spec.scale, spec.zero_point, spec.outer)
        key = (name, spec.format, *(array is not None and array.tobytes() for array in arrays))
        if key not in self._distinct:
            axis = softmax_axis(self._pairing.known[name])
            view = None if changes else self._pairing.view_of(name)
            self._distinct[key] = Quantizer(name, changes, spec, axis, view)
        self._by_result[result] = self._distinct[key]
        return True

    def _trace(self, value: ir.Value, spec: QuantSpec) -> tuple[str | None, list[_Change]]:
        """Return the original's tensor that `value` is, and what was done to it."""
        changes, ignores_shape = list[_Change](), spec.scale is None or spec.scale.size == 1
        while not (name := self._pairing.name_before_quantizing(value)):
            maker = value.producer()
            # onnxq slices off the rows that no output reads.
            moves = is_op(maker, "Reshape") or (self._pairing.is_ours and is_op(maker, "Slice"))
            if maker and (is_cast(maker) or (moves and ignores_shape)):
                value = operand(maker, 0)
            elif is_op(maker, *_CHANGES) and len(changes) < len(_CHANGES):
                value, stored = sorted(inputs_of(maker), key=is_constant)
                if not is_constant(stored) or (is_op(maker, "Sub") and stored is maker.inputs[0]):
                    break
                constant = array_of(stored).astype(np.float32)
                changes.insert(0, _Change(_CHANGES[maker.op_type], constant))
                ignores_shape = False
            else:
                break
        return name, changes
