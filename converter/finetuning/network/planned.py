"""A plan's fake quantization: which operands and results of which nodes it touches, and how."""

from collections.abc import Iterator

import onnx_ir as ir
import torch

from onnxq.conversion.candidate import Candidate
from onnxq.conversion.fitting.saturation import Neighbours
from onnxq.finetuning.network.fake_quant import (
    Converted,
    FakeQuantActivation,
    FakeQuantWeight,
    Scale,
    as_tensor,
)
from onnxq.finetuning.running.library import Tensor
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import (
    array_of,
    input_at,
    is_constant,
    is_op,
    name_of,
    nodes_by_name,
    operand,
    shape_of,
    values_by_name,
)
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.operands import quantized_operands, read_format
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.quantization import FittedWeight, QuantSpec
from onnxq.passes.quantize.quantize_activations import quantized_reads
from onnxq.passes.quantize.quantize_embeddings import quantize_table

Slot = tuple[ir.Node, int]
FakeQuant = FakeQuantActivation | QuantSpec
"""A spec stands for dynamic quantization."""


class FakeQuantization:
    def __init__(self, model: ir.Model, start: Candidate | None, device: torch.device) -> None:
        """With no `start`, nothing is quantized."""
        self.weights: dict[Slot, FakeQuantWeight] = {}
        self.biases: dict[Slot, tuple[FakeQuantActivation | Converted, FakeQuantWeight]] = {}
        """Those stored as int32, each with the two whose scales make its own."""
        self.tables: dict[Slot, Tensor] = {}
        self.reads: dict[Slot, FakeQuant] = {}
        self.conversions: dict[Slot, Converted] = {}
        self.results: dict[ir.Value, FakeQuant] = {}
        self.activations: dict[str, FakeQuantActivation] = {}
        """Those with a static scale, by tensor. Tensors that share a scale share the entry."""
        self.has_fixed_scales = bool(start and start.scheme.weight_scale is not None)
        self._layers, self._start, self._device = layers_of(model), start, device
        if start:
            self._add_weights(start)
            self._add_activations(model, start)
            self._add_conversions(model, start.plan)
            self._add_tables(model, start.plan)
        if start and start.scheme.is_integer and start.scheme.target.kernels.has_int32_biases:
            self._add_biases()

    @property
    def decisions(self) -> str:
        """What calibration chose for the graph, other than numbers that are learned."""
        if self._start is None:
            return ""
        plan = self._start.plan
        return repr([plan.layers, plan.channel_factors, plan.channel_offsets])

    def named_weights(self) -> Iterator[tuple[str, FakeQuantWeight]]:
        """Yield each weight once, with the first layer that has it."""
        first = {weight: name_of(node) for (node, _), weight in reversed(self.weights.items())}
        return ((name, weight) for weight, name in first.items())

    def named_activations(self) -> Iterator[tuple[str, FakeQuantActivation]]:
        first = {fake_quant: name for name, fake_quant in reversed(self.activations.items())}
        return ((name, fake_quant) for fake_quant, name in first.items())

    def limit_pairs(self) -> None:
        """Keep integer kernels clear of saturation, as calibration does."""
        if self._start and self._start.scheme.may_saturate:
            within_taps = self._start.scheme.target.kernels.pairs_within_taps
            for name, weight in self.named_weights():
                layer = self._layers[name]
                if self._start.plan.layers[name].quantizes_inputs:
                    weight.limit_pairs(layer, Neighbours(layer, within_taps=within_taps))

    def fitted_weights(self) -> dict[str, FittedWeight]:
        fitted = {weight: weight.fitted() for _, weight in self.named_weights()}
        return {name_of(node): fitted[weight] for (node, _), weight in self.weights.items()}

    def _add_weights(self, start: Candidate) -> None:
        plan, half_nodes = start.plan, set(start.plan.half_nodes)
        in_half = {id(x) for name, x in start.fitted.weights.items() if name in half_nodes}
        shared: dict[int, FakeQuantWeight] = {}
        for name, layer in self._layers.items():
            fitted = start.fitted.weights.get(name)
            if fitted and (grid := plan.layers[name].weight_format):
                if id(fitted) not in shared:
                    is_half = id(fitted) in in_half and fitted.outer is None
                    scale = Scale(fitted.scale, self._device, is_half=is_half)
                    shared[id(fitted)] = FakeQuantWeight(fitted, FORMATS[grid], scale)
                self.weights[layer.node, 1] = shared[id(fitted)]

    def _add_activations(self, model: ir.Model, start: Candidate) -> None:
        plan, values, half_nodes = start.plan, values_by_name(model), set(start.plan.half_nodes)
        other_readers = {*plan.integer_nodes, *plan.residual_adds}
        for name, planned in plan.activations.items():
            grid, value = FORMATS[planned.format], values[name]
            source = self.activations.get(planned.shares_scale_with or "")
            if source and float(source.scale.base) == planned.scale:
                self.activations[name] = source
            elif not (planned.is_dynamic or grid.block_size):
                is_half = start.scheme.has_half_scale(grid, value, half_nodes)
                scale = Scale(planned.scale, self._device, is_half=is_half)
                self.activations[name] = FakeQuantActivation(
                    grid, scale, planned.zero_point, is_fixed=planned.is_fixed
                )
            in_blocks = grid.block_size and QuantSpec.dynamic_blocks(grid, planned.scale)
            fake_quant = self.activations.get(name) or in_blocks or QuantSpec(grid, None)
            if planned.is_kernel_output:
                self.results[value] = fake_quant
            else:
                self.reads |= dict.fromkeys(quantized_reads(value, plan, other_readers), fake_quant)

    def _add_conversions(self, model: ir.Model, plan: Plan) -> None:
        for node in model.graph:
            for slot, value in quantized_operands(node).items():
                grid, source = read_format(plan, node, slot), self.activations.get(name_of(value))
                if grid and source and grid != source.grid.name:
                    self.conversions[node, slot] = Converted(source, FORMATS[grid])

    def _add_biases(self) -> None:
        for (node, _), weight in self.weights.items():
            source = self.reads.get((node, 0)) or self.results.get(operand(node, 0))
            is_vector = is_constant(bias := input_at(node, 2)) and len(shape_of(bias)) == 1
            has_bias = is_op(node, "Conv", "Gemm") and is_vector
            if has_bias and isinstance(source, FakeQuantActivation):
                self.biases[node, 2] = self.conversions.get((node, 0), source), weight

    def _add_tables(self, model: ir.Model, plan: Plan) -> None:
        nodes, tables = nodes_by_name(model), {}
        for node in (nodes[name] for name in plan.embeddings):
            if (table := operand(node, 0)) not in tables:
                rows = quantize_table(array_of(table)).dequantize()
                tables[table] = as_tensor(rows, self._device)
            self.tables[node, 0] = tables[table]
