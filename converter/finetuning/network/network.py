"""A prepared ONNX model as a PyTorch module, with or without a plan's fake quantization."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx_ir as ir
import torch

from onnxq.conversion.candidate import Candidate
from onnxq.finetuning.network import norms
from onnxq.finetuning.network.fake_quant import (
    FakeQuantActivation,
    FakeQuantWeight,
    as_array,
    as_tensor,
    fake_quantize_bias,
    fake_quantize_blocks,
    fake_quantize_dynamic,
)
from onnxq.finetuning.network.planned import FakeQuant, FakeQuantization
from onnxq.finetuning.network.trainable import trainable_constants
from onnxq.finetuning.ranks import Ranks
from onnxq.finetuning.running.graph import Apply, TorchGraph
from onnxq.finetuning.running.library import Kernel, Tensor
from onnxq.finetuning.schedule import Phase
from onnxq.passes.core.graph import (
    Array,
    all_values,
    array_of,
    is_constant,
    name_of,
    operand,
    opset_of,
)


@dataclass(frozen=True)
class Run:
    """The inputs of one pass through the graph: one sample, or several stacked."""

    feed: dict[str, Tensor]
    samples: int = 1
    labels: Array | None = None
    is_whole_batch: bool = False
    """Whether every rank is sure to make exactly one run at each step."""


@dataclass
class _Step:
    """What the runs of one step share."""

    phase: Phase
    weights: dict[FakeQuantWeight, Tensor] = field(default_factory=dict)
    ranges: dict[FakeQuantActivation, list[Tensor]] = field(default_factory=dict)
    sums: dict[ir.Node, Tensor] = field(default_factory=dict)


class Network(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: ir.Model, ranks: Ranks, start: Candidate | None = None) -> None:
        super().__init__()
        self.model, self.ranks, device = model, ranks, ranks.device
        self._graph = TorchGraph(model.graph, opset_of(model), device)
        self.quantization = FakeQuantization(model, start, device)
        self._norms = dict.fromkeys(norms.norms_of(model))
        replaced = self.quantization.weights.keys() | self.quantization.tables.keys()
        trainable = set(trainable_constants(model))
        self._constants: dict[ir.Value, Tensor] = {}
        for value in filter(is_constant, all_values(model)):
            uses = {(use.node, use.idx) for use in value.uses()}
            is_read = not uses or uses - replaced or value.is_graph_output()
            tensor = as_tensor(array_of(value), device) if is_read else None
            is_learned = is_read and value in trainable
            self._constants[value] = torch.nn.Parameter(tensor) if is_learned else tensor
        self._step = _Step(Phase())
        self.learned_tensors = torch.nn.ParameterList(
            [x for x in self.tensors().values() if isinstance(x, torch.nn.Parameter)]
        )

    def forward(self, runs: Sequence[Run], phase: Phase) -> list[list[Tensor]]:
        """Return the outputs of each run. Weights are quantized once for all of them."""
        self._step = _Step(phase)
        outputs = [self.run(run, partial(self._apply, run, {})) for run in runs]
        self._step.weights.clear()
        return outputs

    def run(self, run: Run, apply: Apply) -> list[Tensor]:
        inputs = [run.feed[name_of(value)] for value in self.model.graph.inputs]
        device = self.ranks.device
        # The library makes some tensors without naming a device.
        with nullcontext() if device.type == "cpu" else device:
            return self._graph.run(self._constants, apply, inputs)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def finish_step(self) -> None:
        """Follow what the step observed, on all ranks alike."""
        step, fake_quants = self._step, [x for _, x in self.quantization.named_activations()]
        for _, weight in self.quantization.named_weights():
            weight.keep_on_grid()
        if step.phase.observes and fake_quants and not self.quantization.has_fixed_scales:
            unseen = torch.full((2,), -torch.inf, device=self.ranks.device)
            peaks = [torch.stack([unseen, *step.ranges.get(x, ())]).amax(0) for x in fake_quants]
            found = self.ranks.largest(torch.stack(peaks)).tolist()
            for fake_quant, (depth, height) in zip(fake_quants, found, strict=True):
                if np.isfinite([depth, height]).all() and max(depth, height) > 0:
                    fake_quant.follow(-depth, height)
        for node in self._norms if step.phase.updates_norms else ():
            stored = [self._constants[operand(node, index)] for index in (3, 4)]
            unseen = stored[0].new_zeros((3, len(stored[0])), dtype=torch.float64)
            norms.follow(node, step.sums.get(node, unseen), stored, self.ranks)

    def tensors(self) -> dict[str, Tensor]:
        """Return everything that training changes, under names that a checkpoint keeps."""
        found = {f"constant/{name}": tensor for name, tensor in self._changing_constants()}
        for name, weight in self.quantization.named_weights():
            found |= {
                f"weight/points/{name}": weight.points,
                f"weight/zero_point/{name}": weight.zero_point,
                f"weight/base/{name}": weight.scale.base,
                f"weight/growth/{name}": weight.scale.growth,
            }
        for name, fake_quant in self.quantization.named_activations():
            found |= {
                f"activation/offset/{name}": fake_quant.offset,
                f"activation/base/{name}": fake_quant.scale.base,
                f"activation/growth/{name}": fake_quant.scale.growth,
            }
        return found

    def layout(self) -> str:
        """Return a digest of all that a snapshot leaves out and calibration may have changed."""
        changing = self.tensors()
        digest = hashlib.sha256(repr([(k, tuple(x.shape)) for k, x in changing.items()]).encode())
        digest.update(self.quantization.decisions.encode())
        return digest.hexdigest()

    def snapshot(self) -> dict[str, Array]:
        return {name: as_array(tensor) for name, tensor in self.tensors().items()}

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        for name, tensor in self.tensors().items():
            tensor.data.copy_(as_tensor(snapshot[name], tensor.device))
        for _, weight in self.quantization.named_weights():
            weight.keep_restored_scales()

    def learned_constants(self) -> dict[str, Array]:
        """Return the float weights, the biases and the parameters of norms, by tensor."""
        return {name: as_array(tensor) for name, tensor in self._changing_constants()}

    def _changing_constants(self) -> Iterator[tuple[str, Tensor]]:
        statistics = {operand(node, index) for node in self._norms for index in (3, 4)}
        for value, tensor in self._constants.items():
            if isinstance(tensor, torch.nn.Parameter) or value in statistics:
                yield name_of(value), tensor

    def _apply(
        self,
        run: Run,
        quantized: dict[ir.Value | None, tuple[Tensor, Tensor]],
        node: ir.Node,
        kernel: Kernel,
        operands: list[Tensor],
    ) -> list[Tensor]:
        """Run one node. `quantized` keeps each tensor's quantized form for its further readers."""
        plan = self.quantization
        for index, (value, x) in enumerate(zip(node.inputs, operands, strict=True)):
            if weight := plan.weights.get((node, index)):
                operands[index] = self._weight(weight)
            elif factors := plan.biases.get((node, index)):
                operands[index] = fake_quantize_bias(x, *factors)
            elif (node, index) in plan.tables:
                operands[index] = plan.tables[node, index]
            elif fake_quant := plan.reads.get((node, index)):
                if value not in quantized or quantized[value][0] is not x:
                    quantized[value] = x, self._quantize(x, fake_quant, run)
                operands[index] = quantized[value][1]
            if convert := plan.conversions.get((node, index)):
                operands[index] = convert(operands[index])
        if self._step.phase.updates_norms and node in self._norms:
            self._watch_norm(node, operands, run)
        return [
            self._quantize(x, plan.results[value], run) if value in plan.results else x
            for value, x in zip(node.outputs, kernel(*operands), strict=False)
        ]

    def _weight(self, weight: FakeQuantWeight) -> Tensor:
        step = self._step
        if weight not in step.weights:
            learns = step.phase.learns_scales and not self.quantization.has_fixed_scales
            step.weights[weight] = weight.value(learns_scale=learns)
        return step.weights[weight]

    def _quantize(self, x: Tensor, fake_quant: FakeQuant, run: Run) -> Tensor:
        if not isinstance(fake_quant, FakeQuantActivation):
            if fake_quant.block_size:
                return fake_quantize_blocks(x, fake_quant)
            return fake_quantize_dynamic(x, fake_quant.format, run.samples)
        phase = self._step.phase
        if phase.observes and x.numel():
            low, high = x.detach().float().aminmax()
            self._step.ranges.setdefault(fake_quant, []).append(torch.stack([-low, high]))
        is_free = not (phase.observes or self.quantization.has_fixed_scales)
        return fake_quant(x, learns=phase.learns_scales and is_free)

    def _watch_norm(self, node: ir.Node, operands: list[Tensor], run: Run) -> None:
        sums = norms.sums_of(operands[0])
        self._step.sums[node] = self._step.sums.get(node, 0) + sums.detach()
        # A part of a batch, or a branch that some ranks skip, keeps to the stored statistics.
        if run.is_whole_batch and node.graph is self.model.graph:
            operands[3:5] = norms.statistics_of(self.ranks.sum(sums))
